import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import interop
from interop import InteropError
from interop.backend import Backend, Capabilities
from interop.testing.suite.expectations import among, dense
from interop.testing.suite.isolation import run_isolated


def backend(name, **attributes):
    return type(
        "Custom", (Backend,), {"name": name, "import_dense": lambda self, buffer: buffer, **attributes}
    )


def test_importing_and_asking_load_no_framework():
    run_isolated("""
        import sys
        import numpy, interop

        before = set(sys.modules)
        assert interop.backend_of(numpy.ones(1)) == "numpy" and interop.backend_of("text") is None
        assert set(sys.modules) == before
        assert "numpy" in interop.available()
        interop.to({"x": numpy.ones(1)}, "numpy", copy=True)
        heavy = {"torch", "tensorflow", "paddle", "jax", "scipy", "ml_dtypes", "mlx", "sparse", "pytest"}
        assert not heavy & set(sys.modules)
    """)


def test_missing_packages_are_named():
    run_isolated("""
        import sys
        sys.modules.update(paddle=None, scipy=None, ml_dtypes=None)
        import numpy, interop, pytest

        assert "paddle" not in interop.available()
        for target, options, package in (
            ("paddle", {}, "paddlepaddle"),
            ("numpy", {"layout": "coo"}, "scipy"),
            ("numpy", {"dtype": "bfloat16"}, "ml_dtypes"),
        ):
            with pytest.raises(ImportError, match=f"pip install {package}") as caught:
                interop.to({"x": numpy.ones(1)}, target, **options)
            assert isinstance(caught.value, interop.InteropError)
    """)


def test_importing_without_the_compiled_core_says_how_to_build_it(tmp_path):
    shutil.copytree(
        Path(interop.__file__).parent, tmp_path / "interop", ignore=shutil.ignore_patterns("*.so", "*.pyd")
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", "import interop"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "pip install -e ." in done.stderr


def test_every_public_name_resolves():
    assert all(callable(getattr(interop, name)) for name in interop.__all__)
    assert set(interop.__all__) <= set(dir(interop))


def test_a_registered_subclass_wins_even_after_a_lookup():
    class Special(np.ndarray):
        pass

    x = np.ones(2).view(Special)
    assert interop.backend_of(x) == "numpy"
    assert interop.to(x, "numpy") is x
    interop.register(backend("special", aliases=("Sp",), types=(Special,)))
    assert interop.backend_of(x) == "special"
    assert type(interop.to(x, "numpy")) is np.ndarray
    assert interop.to([1], "SP").shape == (1,)
    assert "special" in interop.available()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (backend("torch"), "already registered"),
        (backend("mine", aliases=("TF",)), "already registered"),
        (backend("mine", types=(np.ndarray,)), "already registered"),
        (backend("Mine"), "lower-case"),
        (backend("mine", types=list), "tuple of classes"),
        (backend("mine", capabilities=Capabilities(alignment=3)), "alignment"),
        (backend("mine", capabilities=Capabilities(dtypes=frozenset({"real"}))), "capabilities"),
        (object(), "not a backend"),
    ],
)
def test_bad_registrations_change_nothing(given, message):
    with pytest.raises(InteropError, match=message):
        interop.register(given)
    assert "mine" not in interop.available()


def test_of_racing_registrations_one_wins():
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(interop.register, backend("contested")) for _ in range(32)]
    assert sum(future.exception() is None for future in futures) == 1


def test_entry_points_load_on_demand_and_fail_alone(plugins):
    code = """
        import sys
        import numpy, interop, pytest

        assert {"grid", "raising", "absent"} <= set(interop.available()) and "grid" not in sys.modules
        import grid
        assert interop.backend_of(grid.Grid(numpy.ones(1))) == "grid"
        for name in ("raising", "absent"):
            with pytest.raises(interop.InteropError, match=f"{name} backend failed to load") as caught:
                interop.to([1], name)
            assert caught.value.__cause__ is not None
        assert type(interop.to([1], "numpy")) is numpy.ndarray
        assert interop.to(interop.to([1], "grid"), "numpy").tolist() == [1]
    """
    folder = plugins(grid="grid:GridBackend", raising="raising:X", absent="absent:X", numpy="raising:X")
    (folder / "raising.py").write_text("raise RuntimeError('broken')")
    run_isolated(code)


@among(dense)
def test_a_framework_that_a_passing_thread_loads_still_works(target):
    code = """
        import gc, sys
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import interop

        def convert():
            return interop.to(np.arange(3, dtype="float32"), sys.argv[1])

        def on_a_new_thread(work):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(work).result()

        first = on_a_new_thread(convert)
        gc.collect()
        for x in (first, convert(), on_a_new_thread(convert)):
            print(interop.to(x + x, "numpy").tolist())
    """
    assert run_isolated(code, target.name).splitlines() == ["[0.0, 2.0, 4.0]"] * 3
