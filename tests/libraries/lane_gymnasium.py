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


# These expect a Python float to be rounded to torch's default float32. interop keeps its 64 bits, in every
# framework that has them.
ROUNDING = {
    f"tests/wrappers/test_numpy_to_torch.py::test_roundtripping[{value}-expected_value{case}]"
    for case, value in ((0, "1.0"), (2, "value2"), (3, "value3"), (4, "value4"))
}


def test_whatever_passes_with_their_converter_passes_with_ours_unless_it_expects_rounding():
    checkout = os.environ["GYMNASIUM_CHECKOUT"]
    theirs, ours = (
        run_their_tests(checkout, *FILES, *options) for options in ((), ("-p", "swap_array_conversion"))
    )
    assert failures(ours) - failures(theirs) == ROUNDING, ours[-5000:]
    assert int(re.search(r"served (\d+) calls", ours)[1]) > 500
    before, after = (int(re.search(r"(\d+) passed", report)[1]) for report in (theirs, ours))
    assert after >= before - len(ROUNDING) > 150
