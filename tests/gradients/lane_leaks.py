"""10,000 steps of every pair. Too slow for each commit: run `pytest tests/gradients/lane_leaks.py`."""

import sys

import pytest
from leak_check import growth_per_step

from interop.testing.suite.expectations import differentiates


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.among(lambda source, target: source.name < target.name and differentiates(source, target))
def test_nothing_leaks_over_ten_thousand_steps(source, target):
    growth = growth_per_step(10_000, 1024, [source.name, target.name], timeout=1800)
    assert len(growth) >= 4
    assert {case: rate for case, rate in growth.items() if rate[0] > 256 or rate[1] > 0.2} == {}
