"""What the lanes share: the pins, the built packages, and a folder outside the checkout."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nox

from lanes.linking import link_installed

ROOT = Path(__file__).resolve().parents[2]
PINS = ("-c", str(ROOT / "ci/constraints.txt"))
PIP = (sys.executable, "-m", "pip", "install", "-q", *PINS)
PYTEST = ("python", "-P", "-m", "pytest")
TOOLS = ("pytest", "hypothesis")
EXTRAS = ("scipy", "ml_dtypes", "safetensors", "zstandard", "protobuf")
FRAMEWORKS = {
    "torch": "torch",
    "tensorflow": "tensorflow",
    "paddle": "paddlepaddle",
    "jax": "jax",
    "mlx": "mlx[cpu]" if sys.platform == "linux" else "mlx",
}

slow = functools.partial(nox.session, default=False, tags=["slow"])
_scratch = tempfile.TemporaryDirectory(prefix="interop-ci-")
SCRATCH = Path(_scratch.name)


@functools.cache
def built(kind: str) -> str:
    """The sdist, or a wheel that is built from it."""
    folder = Path(os.environ.get("INTEROP_DIST", SCRATCH / "dist"))  # where ci/jobs.mk has built them
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "build", "-q", "--no-isolation", "-o", folder, ROOT], check=True
        )
    return str(next(folder.glob({"sdist": "*.tar.gz", "wheel": "*.whl"}[kind])))


@contextmanager
def outside(session: nox.Session) -> Iterator[None]:
    """Moves to a copy of the checkout that lacks the library's source."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("tests", "docs", "examples", "benchmarks", ".github"):
            shutil.copytree(ROOT / name, Path(folder, name))
        for name in ("conftest.py", "pyproject.toml", "README.md", "CHANGELOG.md", "LICENSE"):
            shutil.copy(ROOT / name, folder)
        with session.chdir(folder):
            yield


def install_pinned(session: nox.Session, *packages: str) -> None:
    """Installs the wheel, the test tools and `packages`, at the pinned versions."""
    link_installed(session, "numpy", *TOOLS, *packages)
    session.install("-q", *PINS, built("wheel"), *TOOLS, *packages)


def run_tests(session: nox.Session, *options: str, env: dict[str, str] | None = None) -> None:
    with outside(session):
        session.run(*PYTEST, "-q", "--pyargs", "interop.testing.suite", "tests", *options, env=env)


def run_lane_file(session: nox.Session, path: str, *packages: str) -> None:
    install_pinned(session, *packages)
    with outside(session):
        session.run(*PYTEST, "-q", path)


def conda_environment(*packages: str, options: tuple[str, ...] = ()) -> Path:
    """Installs programs from conda-forge with `micromamba`, and returns the prefix."""
    prefix = Path(tempfile.mkdtemp(dir=SCRATCH), "env")
    command = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", *options, *packages]
    subprocess.run(command, check=True)
    return prefix
