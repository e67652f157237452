"""Builds the C client's frame codec as the cffi module `firmware_bridge._codec`."""

import os
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

DECLARATIONS = """
size_t encode(const uint8_t *message, size_t size, uint8_t *frame, size_t capacity);
long decode(const uint8_t *stuffed, size_t size, uint8_t *message);
"""
# The codec processes one byte per call; these wrappers process one frame per FFI call.
WRAPPERS = """
#include "vfy_codec.c"

static size_t encode(const uint8_t *message, size_t size, uint8_t *frame, size_t capacity) {
    vfy_writer writer = {frame, capacity, NULL, 0, 0, 0};
    vfy_frame_start(&writer);
    while (size--) vfy_frame_put(&writer, *message++);
    vfy_frame_finish(&writer);
    return writer.size;
}

static long decode(const uint8_t *stuffed, size_t size, uint8_t *message) {
    vfy_reader reader = {message, size, 0, 0, 0, 0};
    while (size--) vfy_frame_take(&reader, *stuffed++);
    return vfy_frame_take(&reader, 0);
}
"""


def build_codec(package: Path, output_directory: Path) -> Path:
    ffi = FFI()
    ffi.cdef(DECLARATIONS)
    ffi.set_source(
        "firmware_bridge._codec",
        WRAPPERS,
        include_dirs=[str(package / "c")],
        extra_compile_args=["-O2", "-fno-semantic-interposition"],
    )
    return Path(ffi.compile(tmpdir=str(output_directory), target="_codec.abi3.so"))


class CodecHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "firmware_bridge")
        self._build_directory = tempfile.TemporaryDirectory()
        library = build_codec(package, Path(self._build_directory.name))
        if version == "editable":
            # Replace atomically, since a running process may have the old library mapped.
            os.replace(shutil.copy(library, package / "_codec.new.so"), package / library.name)
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-{platform}"
        build_data["force_include"][str(library)] = f"firmware_bridge/{library.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._build_directory.cleanup()
