"""Builds the compiled core; everything else is in pyproject.toml."""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

NATIVE = Path("interop/_native")
# The kernels need -O3 to vectorise, and some Pythons are built with less.
OPTIMISATION = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3"]

core = Extension(
    "interop._core",
    sources=["interop/_core.pyx", *sorted(map(str, NATIVE.glob("*.c")))],
    depends=sorted(map(str, NATIVE.glob("*.h"))),
    include_dirs=[str(NATIVE), numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=[*OPTIMISATION, "-g0", "-pthread", "-fvisibility=hidden", "-Wno-unused-function"],
    extra_link_args=["-pthread"],
)

shortcuts = Extension("interop.backends._shortcuts", ["backends/_shortcuts.py"], extra_compile_args=["-g0"])

setup(ext_modules=cythonize([core, shortcuts], build_dir="build/cython"))
