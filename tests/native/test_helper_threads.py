"""The threads that large copies share, which stay alive between calls."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interop import to
from interop.testing.samples import assert_same, random_bits
from interop.testing.suite.isolation import run_isolated

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2,
    reason="it counts threads in /proc, on two cores",
)
START = """
import os, sys
os.environ.pop("CUSTOM_DEVICE_ROOT", None)
import numpy as np
X = np.arange(1 << 22, dtype=np.float32)
def threads():
    return set(os.listdir("/proc/self/task"))
def started_by_a_copy():
    import interop
    before = threads()
    assert np.array_equal(interop.to(X, "numpy", copy=True), X)
    return threads() - before
"""


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_they_start_once_and_survive_a_fork():
    checks = """
assert started_by_a_copy()
assert not started_by_a_copy()
for _ in range(3):
    if (child := os.fork()) == 0:
        os._exit(0 if started_by_a_copy() else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert started_by_a_copy()
print("done")
"""
    assert run_isolated(START + checks).split() == ["done"]


SET = 'os.environ["OMP_NUM_THREADS"] = "1"'


@pytest.mark.needs("paddle")
@pytest.mark.parametrize(
    ("steps", "env", "has_helpers"),
    [
        ("import paddle", {}, True),
        ("import interop; interop.to(X[:1], 'paddle')", {}, True),
        ("import interop; interop.to(X[:1], 'numpy'); import paddle", {}, True),
        ("import paddle", {"OMP_NUM_THREADS": "1"}, False),
        (f"{SET}; import paddle", {}, False),
        (f"import interop; interop.to(X[:1], 'paddle'); {SET}", {}, False),
    ],
)
def test_only_the_users_own_limit_counts_beside_paddle(steps, env, has_helpers):
    report = "; print(bool(started_by_a_copy()), os.environ['OMP_NUM_THREADS'])"
    assert run_isolated(START + steps + report, env=env).split()[-2:] == [str(has_helpers), "1"]


def test_several_callers_at_once():
    arrays = [random_bits("uint32", (600 + index, 1031)) for index in range(4)]

    def copy_often(x):
        for _ in range(30):
            assert_same(to(x.T, "numpy", copy=True), x.T)
            assert_same(to(x, "numpy", dtype="float64"), x.astype(np.float64))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(copy_often, arrays))
