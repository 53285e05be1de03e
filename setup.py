"""Builds the compiled core; everything else is in pyproject.toml."""

from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

NATIVE = Path("interop/_native")

core = Extension(
    "interop._core",
    sources=["interop/_core.pyx", *sorted(map(str, NATIVE.glob("*.c")))],
    depends=sorted(map(str, NATIVE.glob("*.h"))),
    include_dirs=[str(NATIVE), numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=["-O3", "-g0", "-pthread", "-fvisibility=hidden", "-Wno-unused-function"],
    extra_link_args=["-pthread"],
)

setup(ext_modules=cythonize([core], build_dir="build/cython"))
