"""Runs another project's tests in a process of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path


def run_their_tests(folder, *options):
    """Returns the report. A plug-in beside this file can be named with `-p`."""
    # An environment may lie inside our checkout, whose conftest.py is not for them.
    apart = "-c", os.devnull, "--rootdir", folder, "--confcutdir", sys.prefix
    return subprocess.run(
        [sys.executable, "-m", "pytest", *apart, "-q", "-rfE", *options],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
        check=False,
    ).stdout


def failures(report):
    return set(re.findall(r"^(?:FAILED|ERROR) (\S+)", report, re.MULTILINE))
