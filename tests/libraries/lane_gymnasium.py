"""Gymnasium's tests of array conversion, run with our converter. This file has a lane of its own."""

import os
import re

from their_tests import failures, run_their_tests

FILES = [
    f"tests/wrappers/{name}.py"
    for name in (
        *("test_array_conversion", "test_jax_to_numpy", "test_jax_to_torch", "test_numpy_to_torch"),
        "vector/test_array_conversion",
    )
]


def test_whatever_passes_with_their_converter_passes_with_ours():
    checkout = os.environ["GYMNASIUM_CHECKOUT"]
    theirs, ours = (
        run_their_tests(checkout, *FILES, *options) for options in ((), ("-p", "swap_array_conversion"))
    )
    print(theirs.splitlines()[-1], ours.splitlines()[-1], sep="\n")
    assert int(re.search(r"served (\d+) calls", ours)[1]) > 500
    assert int(re.search(r"(\d+) passed", ours)[1]) >= int(re.search(r"(\d+) passed", theirs)[1]) > 150, ours[
        -5000:
    ]
    assert failures(ours) <= failures(theirs), ours[-5000:]
