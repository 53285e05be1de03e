"""Every operation of the sweep."""

import pytest
from sweep import CASES, check


@pytest.mark.parametrize(("backend", "expression"), CASES)
def test_each_derivative_is_right_or_refused(backend, expression):
    check(backend, expression)
