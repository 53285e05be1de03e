"""A seeded sample of the sweep. The `sweep` lane runs all of it."""

import random

import pytest
from sweep import cases, check
from sweep_operations import OPERATIONS


def test_each_framework_has_a_hundred_operations():
    assert {name for name, found in OPERATIONS.items() if len(set(found)) >= 100} == {
        *("torch", "jax", "tensorflow", "paddle")
    }


@pytest.mark.parametrize(("backend", "expression"), cases(lambda found: random.Random(0).sample(found, 3)))
def test_each_derivative_is_right_or_refused(backend, expression):
    check(backend, expression)


@pytest.mark.needs("torch", "jax")
@pytest.mark.parametrize("expression", ["F.layer_norm(x, [4], c[0], c[1])", "F.instance_norm(image(x))"])
def test_torchs_norms_whose_own_third_derivatives_are_wrong(expression):
    check("torch", expression)


@pytest.mark.needs("torch", "jax")
def test_a_norm_that_cannot_be_unfused_is_refused_only_where_it_would_be_wrong():
    with pytest.raises(AssertionError, match="refused") as raised:
        check("torch", "m.layer_norm(x, [4])")
    assert "'forward over reverse'" not in str(raised.value)
