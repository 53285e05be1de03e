"""scikit-learn's installed Array API tests, run with our converter. This file has a lane of its own."""

import re

from their_tests import failures, run_their_tests

SELECTION = "--pyargs", "sklearn", "-k", "array_api or mixed_namespace or move_to"


def test_whatever_passes_with_their_converter_passes_with_ours(tmp_path, monkeypatch):
    """No test is excused: none of them asserts a message or an internal that the swap changes."""
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    report = run_their_tests(tmp_path, *SELECTION, "-p", "swap_move_to")
    assert int(re.search(r"served (\d+) calls", report)[1]) > 10_000
    assert int(re.search(r"(\d+) passed", report)[1]) > 2_000
    if failed := failures(report):
        assert failed <= failures(run_their_tests(tmp_path, *SELECTION, "--last-failed")), report[-5000:]
