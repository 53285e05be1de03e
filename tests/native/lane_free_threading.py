"""Needs a free-threaded Python."""

from interop.testing.suite.isolation import run_isolated


def test_the_gil_stays_off(kits):
    code = """
        import sys
        import numpy as np
        import interop

        for name in sys.argv[1:]:
            interop.loads(interop.dumps(interop.to(np.ones(2, np.float32), name)))
            print(name, sys._is_gil_enabled())
    """
    names = [kit.name for kit in kits]
    assert run_isolated(code, *names).splitlines() == [f"{name} False" for name in names]
