"""Runs another project's tests in a process of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path


def run_their_tests(folder, *options):
    """Returns the report. A plug-in beside this file can be named with `-p`."""
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-c", os.devnull, "--rootdir", folder, "-q", "-rfE", *options],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
        check=False,
    ).stdout


def failures(report):
    return set(re.findall(r"^(?:FAILED|ERROR) (\S+)", report, re.MULTILINE))
