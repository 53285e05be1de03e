"""The CI lanes. `make matrix` runs the per-commit ones, and `make matrix ARGS="-t slow"` the others.

A lane with an environment of its own tests an installed wheel from a folder outside the checkout.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

import lanes.platforms  # noqa: F401 (it adds its lanes)
from lanes.common import (
    EXTRAS,
    FRAMEWORKS,
    PINS,
    PIP,
    PYTEST,
    ROOT,
    SCRATCH,
    TOOLS,
    built,
    conda_environment,
    install_pinned,
    outside,
    run_lane_file,
    run_tests,
    slow,
)

NEWEST_PYTHON = "3.15"
FIVE = ("torch", "tensorflow", "paddlepaddle", "jax")
LIBRARIES = (
    *("flax", "optax", "keras", "transformers", "torch-geometric", "tensordict"),
    *("xarray", "dask", "pydantic", "array-api-compat"),
)
READERS = ("h5py", "msgpack", "tensorstore", "fsspec[http]")
# Its packages leave its tests out. The variable can name a local clone.
GYMNASIUM_SOURCE = os.environ.get("GYMNASIUM_SOURCE", "https://github.com/Farama-Foundation/Gymnasium")
GYMNASIUM_COMMIT = "3f0476a8cc224dcce2167cc4b6971ae0f04d5cfc"
QUICK_BUILD = {"CFLAGS": "-O0"}
CONVERTS = "import interop; assert interop.to([[1, 2]], 'numpy', dtype='int8').tolist() == [[1, 2]]"

nox.options.envdir = str(ROOT / ".nox")
nox.options.error_on_missing_interpreters = True


def test_example_library(session: nox.Session, backend: str) -> None:
    with outside(session), session.chdir("examples/library"):
        session.run("python", "-m", "pytest", "-q", f"--interop-backend={backend}")


@nox.session
def numpy(session: nox.Session) -> None:
    """NumPy alone, with no optional dependency."""
    install_pinned(session)
    run_tests(session, "--backend=numpy")
    test_example_library(session, "numpy")


@nox.session
@nox.parametrize("name", list(FRAMEWORKS), ids=list(FRAMEWORKS))
def framework(session: nox.Session, name: str) -> None:
    """NumPy and one framework."""
    install_pinned(session, *EXTRAS, FRAMEWORKS[name])
    # The tests that ask for no framework are the same in each of these lanes, so the shortest runs them.
    run_tests(session, f"--backend=numpy,{name}", *([] if name == "mlx" else [f"--involving={name}"]))
    test_example_library(session, name)


@nox.session
def packaging(session: nox.Session) -> None:
    """Each way to install, and the example plug-in."""
    session.install("-q", *PINS, "numpy", *TOOLS)
    with outside(session):
        for source in (built("sdist"), f"git+{ROOT.as_uri()}", built("wheel")):
            session.install("-q", "--force-reinstall", "--no-deps", source, env=QUICK_BUILD)
            session.run("python", "-c", CONVERTS)
        shipped = "{file.name for file in importlib.metadata.files('tensor-interop')}"
        session.run(
            "python", "-c", f"import importlib.metadata; assert {{'py.typed', 'LICENSE'}} <= {shipped}"
        )
        session.install("-q", "--no-deps", "./examples/plugin")
        session.run("interop", "check", "--backend", "grid")


@nox.session
def sanitizers(session: nox.Session) -> None:
    """The compiled core under AddressSanitizer and UBSan."""
    flags = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -fno-wrapv"
    session.install("-q", *PINS, "numpy", "scipy", "ml_dtypes", *TOOLS)
    session.install(
        "-q", "--no-cache-dir", "--no-deps", built("sdist"), env={"CFLAGS": flags, "LDFLAGS": flags}
    )
    libraries = (
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True)
        for name in ("libasan.so", "libstdc++.so")
    )
    env = {
        "LD_PRELOAD": " ".join(path.strip() for path in libraries),
        "ASAN_OPTIONS": "detect_leaks=0",  # CPython itself keeps memory until exit
        "PYTHONMALLOC": "malloc",
    }
    core = ("native", "convert", "trees", "backends/test_numpy.py", "batching/test_stacking.py")
    with outside(session):
        session.run(
            "pytest",
            "-q",
            "--pyargs",
            "interop.testing.suite",
            *(f"tests/{name}" for name in core),
            env=env,
        )


@nox.session
def dask(session: nox.Session) -> None:
    """pack and unpack on a local cluster."""
    run_lane_file(session, "tests/storage/lane_dask.py", "dask", "distributed", "torch", "jax", *EXTRAS)


@nox.session(venv_backend="none")
def newest_python(session: nox.Session) -> None:
    """The storage tests on the newest Python, whose zipfile and pickle differ. NumPy is the only backend."""
    base = (
        shutil.which(f"python{NEWEST_PYTHON}") or conda_environment(f"python={NEWEST_PYTHON}") / "bin/python"
    )
    python = str(SCRATCH / session.name / "bin/python")
    session.run(str(base), "-m", "venv", str(SCRATCH / session.name))
    install = (python, "-m", "pip", "install", "-q", "--no-compile")
    session.run(*install, built("sdist"), *TOOLS, *EXTRAS, env=QUICK_BUILD)
    with outside(session):
        tests = ("tests/storage", "tests/cli/test_file_commands.py")
        session.run(python, "-m", "pytest", "-q", "--backend=numpy", *tests)


@nox.session(venv_backend="none")
def simulated_cuda(session: nox.Session) -> None:
    """The real adapters on a simulated CUDA machine, with CuPy's real wheel."""
    # The development environment has the frameworks already. CuPy is kept apart, as it has no GPU there.
    site = SCRATCH / "cupy"
    session.run(*PIP, "--target", str(site), "--no-deps", "cupy-cuda13x", "cuda-pathfinder")
    env = {"PYTHONPATH": f"{ROOT / 'tests/cuda'}:{site}"}
    simulate = (sys.executable, "-m", "pytest", "-q", "-p", "simulator", "-p", "no:cacheprovider")
    topics = ("dense", "lifetime", "errors", "over_time", "kits", "ragged", "small_dtypes")
    suite = [f"interop/testing/suite/test_{name}.py" for name in topics]
    lanes = ["interop/testing/suite/test_streams.py", *map(str, ROOT.glob("tests/cuda/lane_*.py"))]
    with session.chdir(ROOT):
        everything = "--backend=numpy,torch,jax,cupy,tensorflow,paddle"
        session.run(*simulate, everything, "--device=cuda:0,cuda:1", *lanes, env=env)
        # The models of TensorFlow and Paddle lack views, empty tensors and float8.
        session.run(
            *simulate, "--backend=numpy,torch,jax,cupy", "--device=cuda:1", "-k", "cuda", *suite, env=env
        )
        options = ("--backend=numpy,torch,jax", "--device=cuda:1", "--no-jax-cpu")
        session.run(*simulate, *options, "tests/cuda/without_jax_cpu.py", env=env)


@slow(python="3.11", venv_backend="uv|virtualenv")
def oldest(session: nox.Session) -> None:
    """The oldest versions that we declare."""
    session.install("-q", "-r", str(ROOT / "ci/oldest.txt"), built("sdist"))
    # Paddle cannot be imported after this TensorFlow, and tests' child processes import in any order.
    # Some fast paths are newer than these versions, too.
    options = ("-k", "not test_every_fast_path_is_in_use")
    run_tests(session, "--backend=numpy,torch,tensorflow,jax,sparse", *options)
    run_tests(session, "--backend=numpy,torch,paddle,jax", *options, "--involving=paddle")


@slow(python="3.13", venv_backend="uv|virtualenv")
def newest(session: nox.Session) -> None:
    """Whatever is newest today, but for Flax, whose releases trail JAX's and may not import with it."""
    session.install(
        "-q",
        built("sdist"),
        *TOOLS,
        *EXTRAS,
        *FRAMEWORKS.values(),
        *READERS,
        "sparse",
        "array-api-strict",
        "pyarrow",
        "optax",
    )
    run_tests(session, "--backend=numpy,torch,tensorflow,paddle,jax,sparse,mlx")


@slow(venv_backend="none")
def recipe(session: nox.Session) -> None:
    """The example library, tested by its own noxfile as any project's would be."""
    env = {"PIP_FIND_LINKS": str(Path(built("wheel")).parent), "PIP_CONSTRAINT": PINS[1]}
    with outside(session), session.chdir("examples/library"):
        session.run(sys.executable, "-m", "nox", "--", "-q", env=env)


@slow(venv_backend="none")
def workflows(session: nox.Session) -> None:
    """The GitHub workflows, and their shell commands, under actionlint."""
    tools = conda_environment("actionlint", "shellcheck") / "bin"
    with session.chdir(ROOT):
        session.run(str(tools / "actionlint"), "-shellcheck", str(tools / "shellcheck"))


@slow
def libtorch(session: nox.Session) -> None:
    """Our archives, read by a C++ program."""
    run_lane_file(session, "tests/storage/lane_libtorch_cpp.py", "torch", *EXTRAS)


@slow
def real_model(session: nox.Session) -> None:
    """A published model's weights into all five frameworks."""
    run_lane_file(session, "tests/storage/lane_real_model.py", "huggingface_hub", *FIVE, *EXTRAS)


@slow
def libraries(session: nox.Session) -> None:
    """The containers, tables and arrays of other libraries."""
    run_lane_file(session, "tests/libraries/lane_tables.py", "pandas", "polars", "pyarrow", "torch", *EXTRAS)
    run_lane_file(session, "tests/libraries/lane_ragged.py", "awkward", "pillow")
    run_lane_file(session, "tests/libraries/lane_libraries.py", *LIBRARIES, "tensorflow", "jax")
    run_lane_file(session, "tests/gradients/test_functional.py")
    run_lane_file(session, "tests/gradients/test_functional_libraries.py")


@slow
def models(session: nox.Session) -> None:
    """Real models, trained from every other framework."""
    run_lane_file(session, "tests/gradients/lane_models.py", *FIVE, *EXTRAS, "flax", "optax", "transformers")
    for backend in ("jax", "torch"):
        with outside(session):
            options = ("-q", "-k", "keras", "tests/gradients/lane_models.py")
            session.run(*PYTEST, *options, env={"KERAS_BACKEND": backend})


@slow
def ports(session: nox.Session) -> None:
    """transfer on real architectures and published models, and with Keras on its other backends."""
    run_lane_file(session, "tests/models/lane_architectures.py", *FIVE, *EXTRAS, "flax", "transformers")
    for backend in ("jax", "torch"):
        with outside(session):
            session.run(*PYTEST, "-q", "-k", "keras", "tests/models", env={"KERAS_BACKEND": backend})


@slow
def sweep(session: nox.Session) -> None:
    """Each framework's common operations, in every mode, against finite differences."""
    run_lane_file(session, "tests/gradients/lane_sweep.py", *FIVE, *EXTRAS)


@slow
def checkpoints(session: nox.Session) -> None:
    """The checkpoints that training libraries write."""
    tools = ("lightning", "keras", "flax", "optax", "orbax-checkpoint", "equinox", "transformers")
    run_lane_file(session, "tests/storage/lane_checkpoints.py", *tools, "torch", "tensorflow", "jax", *EXTRAS)


@slow
def s3(session: nox.Session) -> None:
    """S3, as moto serves it on this machine."""
    packages = ("moto[server]", "s3fs", "tensorstore", "msgpack", "ml_dtypes")
    run_lane_file(session, "tests/storage/lane_s3.py", *packages)


@slow
def large_files(session: nox.Session) -> None:
    """Files of over 4 GiB, read by their owners. It needs 10 GiB of memory and 5 of disk."""
    run_lane_file(session, "tests/storage/lane_large_files.py", "torch", "paddlepaddle", *EXTRAS)


@slow
def shards(session: nox.Session) -> None:
    """Sharded tensors on two and four real processes."""
    run_lane_file(session, "tests/shards/lane_processes.py", "torch", "jax", "paddlepaddle", *EXTRAS)


@slow
def scikit_learn(session: nox.Session) -> None:
    """scikit-learn's own Array API tests, with `to` in place of its converter."""
    packages = ("scikit-learn", "array-api-strict", "torch", "pandas", "polars")
    run_lane_file(session, "tests/libraries/lane_scikit_learn.py", *packages)


@slow
def gymnasium(session: nox.Session) -> None:
    """Gymnasium's own tests of array conversion, with `to` in place of its converter."""
    checkout = str(SCRATCH / session.name)
    session.run("git", "clone", "-q", "--no-checkout", GYMNASIUM_SOURCE, checkout, external=True)
    session.run(
        "git", "-C", checkout, "checkout", "-q", GYMNASIUM_COMMIT, "gymnasium", "tests", external=True
    )
    session.env["GYMNASIUM_CHECKOUT"] = checkout
    arrays = ("array-api-compat", "array-api-extra", "array-api-strict", "torch", "jax", "flax")
    run_lane_file(session, "tests/libraries/lane_gymnasium.py", "gymnasium", *arrays, *EXTRAS)


@slow
def leaks(session: nox.Session) -> None:
    """10,000 wrapped steps for every pair."""
    run_lane_file(session, "tests/gradients/lane_leaks.py", *FIVE, *EXTRAS)


@nox.session(default=False)
def cuda(session: nox.Session) -> None:
    """CuPy and the others on a GPU. Fails without one."""
    session.install("-q", built("sdist"), *TOOLS, *EXTRAS, "torch", "jax[cuda13]", "cupy-cuda13x[ctk]")
    session.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with outside(session):
        session.run("interop", "check", "--backend", "torch,jax,cupy", "--device", "cpu,cuda")
