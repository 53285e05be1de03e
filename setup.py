"""Finds the packages and builds the compiled modules; everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

NATIVE = Path("interop/_native")
MSVC_FLAGS = ["/std:c11", "/experimental:c11atomics", "/utf-8"]  # clang-cl takes them too
# The kernels need -O3 to vectorise, and some Pythons are built with less.
OPTIMISATION = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3"]
GCC_FLAGS = [*OPTIMISATION, "-g0", "-pthread", "-fvisibility=hidden", "-Wno-unused-function"]


class BuildWithFlags(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = MSVC_FLAGS
        elif extension.name == core.name:
            extension.extra_compile_args, extension.extra_link_args = GCC_FLAGS, ["-pthread", "-lm"]
        else:
            extension.extra_compile_args = ["-g0"]
        super().build_extension(extension)


core = Extension(
    "interop._core",
    sources=["interop/_core.pyx", *sorted(path.as_posix() for path in NATIVE.rglob("*.c"))],
    depends=sorted(path.as_posix() for path in NATIVE.rglob("*.h")),
    include_dirs=[str(NATIVE), str(NATIVE / "kernels"), numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
)
shortcuts = [
    Extension(f"interop.backends.{path.parent.name}.shortcut", [path.as_posix()])
    for path in sorted(Path("backends").glob("*/shortcut.py"))
]
# Their annotations are for mypy alone.
SHORTCUT_DIRECTIVES = {"annotation_typing": False, "freethreading_compatible": True}

setup(
    packages=[
        *find_packages(include=["interop*"]),
        *(f"interop.{name}" for name in find_packages(include=["backends*"])),
    ],
    package_dir={"interop": "interop", "interop.backends": "backends"},
    cmdclass={"build_ext": BuildWithFlags},
    ext_modules=[
        *cythonize([core], build_dir="build/cython"),
        *cythonize(shortcuts, build_dir="build/cython", compiler_directives=SHORTCUT_DIRECTIVES),
    ],
)
