"""Every operation of the sweep."""

import pytest
from sweep import cases, check


@pytest.mark.parametrize(("backend", "expression"), cases())
def test_each_derivative_is_right_or_refused(backend, expression):
    check(backend, expression)
