"""A program that fails in a process of its own fails its test."""

import os
import sys

import pytest

from interop.testing.suite.isolation import run_forked, run_isolated

pytestmark = pytest.mark.parametrize("run", [run_isolated, run_forked])


def test_a_program_gets_its_arguments_environment_and_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "import os, sys; print(__name__, sys.argv[1:], os.environ['COLOUR'], os.getcwd(), end='')"
    assert run(code, "naïve", env={"COLOUR": "red"}) == f"__main__ ['naïve'] red {os.getcwd()}"


def test_programs_start_apart_and_end_as_python_does(run):
    code = """
        import atexit, os, sys
        atexit.register(print, "interop" in sys.modules, "MARK" in os.environ, hasattr(sys, "mark"))
        os.environ["MARK"] = sys.mark = "left behind"
    """
    assert [run(code), run(code)] == ["False False False\n"] * 2


@pytest.mark.parametrize(
    ("code", "symptom"),
    [
        ("raise KeyError('lost')", "(?s)exit status 1.*KeyError: 'lost'"),
        ("raise SystemExit(3)", "exit status 3"),
        ("import atexit, os; atexit.register(os.abort)", "exit status" + " -6" * (sys.platform != "win32")),
    ],
)
def test_a_failure_is_reported(run, code, symptom):
    with pytest.raises(AssertionError, match=symptom):
        run(code)
