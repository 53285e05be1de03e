"""The lanes for other processors, systems and compilers, and for Python without the GIL."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nox

from lanes import cross
from lanes.common import PINS, ROOT, SCRATCH, TOOLS, built, conda_environment, outside, slow

NATIVE = ROOT / "interop/_native"
KERNELS = NATIVE / "kernels"
KERNEL_CHECK = [*map(str, (ROOT / "ci/kernel_check.c", *sorted(KERNELS.glob("*.c"))))]
ARM64_MACH_O = bytes.fromhex("cffaedfe0c000001")
# Installed by name, since pip would take torch's list for Linux.
TORCH_NEEDS = ("filelock", "typing-extensions", "sympy", "networkx", "jinja2", "fsspec", "setuptools")
# A race on memory that the core allocated or declared itself. The interpreter is not instrumented, so the
# sanitizer misses the locks on Python's own objects, and its reports about those mean nothing.
OWN_MEMORY = re.compile(r"Location is (global .*|heap block .*\n.*\n.*)\(_core\.")


def check_kernels(session: nox.Session, compiler: list[str], emulator: list[str]) -> None:
    program = str(SCRATCH / "kernel_check")
    flags = ("-O3", "-Wall", "-Werror", "-pthread", f"-I{KERNELS}")
    session.run(*compiler, *flags, *KERNEL_CHECK, "-lm", "-o", program)
    session.run(*emulator, program)


@nox.session(venv_backend="none")
def portable(session: nox.Session) -> None:
    """The kernels with no vector or x86 extension."""
    check_kernels(session, ["cc", "-DINTEROP_NO_SIMD"], [])


@slow(venv_backend="none")
def arm(session: nox.Session) -> None:
    """The kernels for 64-bit Arm, emulated. Needs Debian's gcc-aarch64-linux-gnu and qemu-user."""
    check_kernels(session, ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"])


@slow(venv_backend="none")
def macos(session: nox.Session) -> None:
    """A wheel for macOS on Arm, cross-compiled with warnings as errors. Nothing in it is run."""
    session.run(sys.executable, "-m", "pip", "install", "-q", *PINS, "ziglang")
    with zipfile.ZipFile(cross.build_wheel(cross.MACOS, cross.install_python(cross.MACOS))) as wheel:
        if not wheel.read(f"interop/_core{cross.MACOS.suffix}").startswith(ARM64_MACH_O):
            session.error("The core is not a Mach-O file for arm64.")


def check_with_clang_cl(session: nox.Session, python: Path, wine: dict[str, str]) -> None:
    """Against Wine's copy of Microsoft's headers. Posing as MSVC, it takes the branches written for that."""
    headers = [python / "include", *(f"/usr/include/wine/wine/{name}" for name in ("msvcrt", "windows"))]
    flags = ["/nologo", "/O2", "/W3", "/WX", "/std:c11", "/utf-8", "/Zl", "/GS-", f"/I{KERNELS}"]
    flags += ["-Wvla", "-Wpointer-arith", "-Wgnu", *(f"-imsvc{folder}" for folder in headers)]
    compiler = shutil.which("clang-cl") or "clang-cl-16"
    with session.chdir(SCRATCH):
        Path("floats.c").write_text("int _fltused;\n")  # which Microsoft's C library would define
        for posing in ([], ["/U__clang__", "/arch:AVX2", "-Wno-unknown-pragmas"]):
            session.run(compiler, *flags, *posing, "/Zs", "--", str(NATIVE / "release.c"))
            session.run(compiler, *flags, *posing, "/c", "--", *KERNEL_CHECK)
            link = (sys.executable, "-m", "ziglang", "cc", "-target", cross.WINDOWS.zig_target)
            session.run(*link, "floats.c", *map(str, SCRATCH.glob("*.obj")), "-o", "kernel_check.exe")
            cross.run_in_wine(wine, "kernel_check.exe")


@slow(venv_backend="none")
def windows(session: nox.Session) -> None:
    """A cross-compiled wheel with NumPy and torch, under Wine. Needs Debian's wine, wine64, libwine-dev and
    clang-tools-16."""
    session.run(sys.executable, "-m", "pip", "install", "-q", *PINS, "ziglang")
    python = cross.install_python(cross.WINDOWS)
    wine = cross.start_wine(python)
    check_with_clang_cl(session, python, wine)
    # The safetensors package calls a system library that Wine 8 lacks.
    extras = ("scipy", "ml_dtypes", "zstandard", "protobuf", "colorama")
    cross.install(cross.WINDOWS, python, *TOOLS, *extras, *TORCH_NEEDS)
    cross.install(cross.WINDOWS, python, "--no-deps", "torch", cross.build_wheel(cross.WINDOWS, python))
    suite = ("-m", "pytest", "-q", "--pyargs", "interop.testing.suite", "tests", "--backend=numpy,torch")
    with outside(session):
        cross.run_in_wine(wine, python / "python.exe", *suite, *session.posargs)


def free_threaded_python(session: nox.Session, *packages: str, env: dict[str, str] | None = None) -> str:
    """In a new environment with interop. The pins are for Python 3.11, so the packages are the newest."""
    base = shutil.which("python3.14t") or conda_environment("python-freethreading=3.14") / "bin/python"
    python = SCRATCH / session.name / "bin/python"
    session.run(str(base), "-m", "venv", str(python.parent.parent))
    session.run(str(python), "-m", "pip", "install", "-q", "numpy", *TOOLS, *packages)
    session.run(str(python), "-m", "pip", "install", "-q", "--no-cache-dir", built("sdist"), env=env)
    return str(python)


@slow(venv_backend="none")
def free_threaded(session: nox.Session) -> None:
    """Python 3.14 without the GIL: every test and the soak, with each framework that has a wheel for it."""
    python = free_threaded_python(
        session, "torch", "jax", "mlx[cpu]", "sparse", "scipy", "ml_dtypes", "protobuf"
    )
    # An optimiser imports it if it is there, and that turns the GIL back on.
    session.run(python, "-m", "pip", "uninstall", "-q", "-y", "triton")
    tests = ("--pyargs", "interop.testing.suite", "tests", "tests/native/lane_free_threading.py")
    with outside(session):
        session.run(python, "-m", "pytest", "-q", *tests, "--backend=numpy,torch,jax,mlx,sparse")
        session.run(python, "-m", "benchmarks.soak", "--hops", "200000")


@slow(venv_backend="none")
def thread_sanitizer(session: nox.Session) -> None:
    """The kernels, and the core on Python without the GIL, under ThreadSanitizer."""
    check_kernels(session, ["cc", "-fsanitize=thread"], [])
    flags = {"CC": "cc", "LDSHARED": "cc -shared", "CFLAGS": "-O1 -fsanitize=thread"}
    python = free_threaded_python(session, env=flags)
    env = {
        "LD_PRELOAD": subprocess.check_output(["cc", "-print-file-name=libtsan.so"], text=True).strip(),
        "TSAN_OPTIONS": f"log_path={SCRATCH / 'races'} exitcode=0",
    }
    tests = (
        "tests/native/test_threads.py",
        "tests/native/test_helper_threads.py::test_several_callers_at_once",
    )
    with outside(session):
        session.run(python, "-m", "pytest", "-q", *tests, env=env)
    reports = [part for log in SCRATCH.glob("races.*") for part in log.read_text().split("WARNING: ")[1:]]
    if own := list(filter(OWN_MEMORY.search, reports)):
        session.error("\n".join(own))
    session.log(f"None of {len(reports)} reports is about the core's own memory.")
