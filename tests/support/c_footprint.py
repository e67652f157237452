"""Code size and RAM use of the C client's core on a Cortex-M0+, without the resend buffer."""

import re
import subprocess
from collections import defaultdict

from support.bridge_harness import C_CORE_SOURCES, STRICT_C_FLAGS, compile_c

TARGET_FLAGS = ["-mcpu=cortex-m0plus", "-mthumb", "-Os", "-ffreestanding", "-nostdlib"]
STATE_SOURCE = """#include "verifier.h"
vfy_link link; vfy_channel channel; vfy_hypothesis hypothesis; vfy_verdict verdict;
"""


def measure_c_footprint(build_directory):
    """Return sizes in bytes. No C library is linked, so every dependency is counted."""
    state_path = build_directory / "state.c"
    state_path.write_text(STATE_SOURCE)
    flags = [*TARGET_FLAGS, *STRICT_C_FLAGS, "-fcallgraph-info=su", "-Wl,-e,vfy_verify"]
    image_path = build_directory / "core.elf"
    compile_c([*C_CORE_SOURCES, state_path], image_path, *flags, compiler="arm-none-eabi-gcc")
    sizes = subprocess.check_output(["arm-none-eabi-size", image_path], text=True)
    text, data, bss = map(int, sizes.splitlines()[1].split()[:3])
    call_graph = "".join(path.read_text() for path in build_directory.glob("*.ci"))
    return {"code": text, "state": data + bss, "stack": compute_max_stack_bytes(call_graph)}


def compute_max_stack_bytes(call_graph):
    """Find the deepest path in GCC's call graph, excluding the port's callbacks."""
    frames = re.findall(r'title: "(.*?)".*\\n(\d+) bytes', call_graph)
    frame_bytes = {name: int(size) for name, size in frames}
    callees = defaultdict(set)
    for caller, callee in re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', call_graph):
        callees[caller].add(callee)
    # The call graph omits this indirect call.
    callees["vfy_frame_put"].add(next(name for name in frame_bytes if ":flush" in name))

    def compute_depth(name):
        return frame_bytes.get(name, 0) + max(map(compute_depth, callees[name]), default=0)

    return max(map(compute_depth, frame_bytes))
