"""Build the armv7 gateway image: a squashfs of Python, the daemon, `en` and what they import.

python deploy/image/build.py SYSROOT IMAGE

SYSROOT is the armhf output of .ci/sysroots. Exits 1 if the image exceeds MAX_IMAGE_BYTES.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
TRIPLET = "arm-linux-gnueabihf"
MAX_IMAGE_BYTES = 24_000_000
REQUIRED_PROGRAMS = (f"{TRIPLET}-gcc", f"{TRIPLET}-readelf", "mksquashfs", "qemu-arm")
# Pure Python. Compiled libraries come from the sysroot.
PYPI_REQUIREMENTS = ("click>=8.2", "prometheus-client>=0.20", "pyserial>=3.5")
# With the modules that the interpreter, extension modules or importlib import.
ROOT_MODULES = """
    verifier_tools.__main__ verifier_tools.cli.commands.serve verifier_tools.cli.commands.status
    verifier_models _cffi_backend _strptime encodings runpy site
""".split()  # noqa: SIM905
# Imported somewhere, but never on a path that a gateway runs.
EXCLUDED_MODULES = {
    *("_pyrepl", "asyncio", "bcrypt", "cffi", "concurrent", "curses", "doctest"),
    *("multiprocessing", "onnxruntime", "pdb", "pydoc", "readline", "rlcompleter"),
    *("sitecustomize", "sqlite3", "test", "tkinter", "unittest", "webbrowser"),
}
EXCLUDED_DIRECTORIES = {
    *("__pyinstaller", "_examples", "_pyinstaller", "distutils", "f2py", "polynomial", "random"),
    *("testing", "tests", "tools"),
}
IMPORT_PATTERN = re.compile(r"^[ \t]*(?:from ([\w.]+) )?import \(?([\w., ]*)", re.MULTILINE)
# Bytecode replaces the sources. Libraries lose their docstrings, which would stay in memory.
COMPILE_PROGRAM = """
import os, py_compile, sys
for path in sys.stdin.read().splitlines():
    optimize = 0 if path.startswith(("verifier", "firmware_bridge")) else 2
    py_compile.compile(path, path + "c", doraise=True, optimize=optimize)
    os.remove(path)
"""


def install_project(sysroot: Path, python_name: str, output_directory: Path) -> None:
    """Install the project, with its codec cross-compiled, and PYPI_REQUIREMENTS."""
    include = sysroot / "usr/include"
    environment = os.environ | {
        "CC": f"{TRIPLET}-gcc",
        "LDSHARED": f"{TRIPLET}-gcc -shared -s",
        "CFLAGS": f"-I{include / python_name} -idirafter {include}",
    }
    command = [sys.executable, "-m", "pip", "install", "-q", "--root-user-action", "ignore"]
    command += ["--no-deps", "--no-compile", "--target", str(output_directory)]
    subprocess.run([*command, REPOSITORY_ROOT, *PYPI_REQUIREMENTS], env=environment, check=True)


def find_module_files(name: str, search_path: list[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield (search directory, file). A package is whole, except that of the commands."""
    package, *submodules = name.split(".")
    for directory in search_path:
        if package == "verifier_tools":
            module = directory.joinpath(package, *submodules)
            files = [module.with_suffix(".py"), module / "__init__.py"]
        else:
            files = [directory / f"{package}.py", *directory.glob(f"{package}.*.so")]
            files += [*directory.glob(f"{package}/**/*.py"), *directory.glob(f"{package}/**/*.so")]
        for file in files:
            if file.is_file() and EXCLUDED_DIRECTORIES.isdisjoint(
                file.relative_to(directory).parts
            ):
                yield directory, file


def copy_imported_modules(search_path: list[Path], output_directory: Path) -> None:
    """Follow import statements, not a trace, so that imports on error paths are included."""
    pending_names, seen_names = list(ROOT_MODULES), {"", *EXCLUDED_MODULES}
    while pending_names:
        name = pending_names.pop()
        if name.startswith("verifier_tools."):
            pending_names.append(name.rpartition(".")[0])
        else:
            name = name.partition(".")[0]
        if name in seen_names:
            continue
        seen_names.add(name)
        for directory, file in find_module_files(name, search_path):
            target = output_directory / file.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
            if file.suffix == ".py":
                pending_names += list_imports(file)


def list_imports(file: Path) -> Iterator[str]:
    for parent, names in IMPORT_PATTERN.findall(file.read_text(errors="replace")):
        yield parent
        for name in re.findall(r"(?:^|,) *([\w.]+)", names):
            yield f"{parent}.{name}" if parent else name


def copy_shared_libraries(sysroot: Path, library_directory: Path) -> None:
    pending_files = [library_directory / "python3", *library_directory.rglob("*.so")]
    while pending_files:
        command = [f"{TRIPLET}-readelf", "--dynamic", pending_files.pop()]
        dynamic_section = subprocess.check_output(command, text=True)
        for name in re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic_section):
            if not (target := library_directory / name).exists():
                shutil.copy(sysroot / "usr/lib" / TRIPLET / name, target)
                pending_files.append(target)


def populate_root(sysroot: Path, root: Path, project: Path) -> None:
    python = (sysroot / "usr/bin/python3").resolve()
    standard_library, modules = sysroot / "usr/lib" / python.name, root / "lib" / python.name
    debian_packages = sysroot / "usr/lib/python3/dist-packages"
    install_project(sysroot, python.name, project)
    search_path = [standard_library, standard_library / "lib-dynload", debian_packages, project]
    copy_imported_modules(search_path, modules)
    (modules / "lib-dynload").mkdir()
    shutil.copy(project / "verifier_models/en.uvm", modules / "verifier_models")
    shutil.copytree(project / "verifier_models/grammars", modules / "verifier_models/grammars")
    for metadata in project.glob("utterance_verifier-*/METADATA"):  # for --version
        shutil.copy(metadata, make_directory(modules / metadata.parent.name))
    shutil.copy(python, root / "lib/python3")
    copy_shared_libraries(sysroot, root / "lib")
    for name in ("python3", "verifier"):
        shutil.copy(Path(__file__).with_name(name), make_directory(root / "bin"))
    copy_licences(sysroot, project, make_directory(root / "share/licences"))
    sources = "\n".join(str(path.relative_to(modules)) for path in modules.rglob("*.py"))
    command = ["qemu-arm", "-L", sysroot, python, "-I", "-c", COMPILE_PROGRAM]
    subprocess.run(command, input=sources, text=True, cwd=modules, check=True)


def copy_licences(sysroot: Path, project: Path, output_directory: Path) -> None:
    for file in sysroot.glob("usr/share/doc/*/copyright"):
        shutil.copy(file, output_directory / file.parent.name)
    for file in project.rglob("*LICENSE*"):
        shutil.copy(file, output_directory / "-".join(file.relative_to(project).parts))


def make_directory(path: Path) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    return path


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    if missing_names := [name for name in REQUIRED_PROGRAMS if not shutil.which(name)]:
        sys.exit(f"missing programs: {', '.join(missing_names)}; see docs/deployment.md")
    sysroot, image = (Path(argument).resolve() for argument in sys.argv[1:])
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory, "root")
        populate_root(sysroot, root, Path(directory, "project"))
        # xz is the one compressor that OpenWrt's kernels enable for squashfs.
        options = ["-comp", "xz", "-all-root", "-no-xattrs", "-noappend", "-quiet", "-no-progress"]
        subprocess.run(["mksquashfs", root, image, *options], check=True)
    print(f"{image}: {(size := image.stat().st_size) / 1e6:.1f} MB")
    if size > MAX_IMAGE_BYTES:
        sys.exit(f"the image exceeds {MAX_IMAGE_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
