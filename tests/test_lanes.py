"""Every lane is run by something."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.needs("nox")


def lanes(*options):
    command = [sys.executable, "-m", "nox", "-f", ROOT / "ci/noxfile.py", "--list", "--json", *options]
    return {lane["session"] for lane in json.loads(subprocess.check_output(command))}


def test_the_workflow_runs_every_lane_that_needs_no_gpu():
    workflow = (ROOT / ".github/workflows/ci.yml").read_text()
    listed = re.findall(r"^ {10}- (\S+)$", workflow, re.M) + re.findall(r'ARGS="-s (\w+)"', workflow)
    assert set(listed) == lanes() | lanes("-t", "slow")


def test_each_commit_runs_every_lane_that_is_not_slow():
    listed = " ".join(re.findall(r"^\w+_LANES := (.*)", (ROOT / "ci/jobs.mk").read_text(), re.M))
    assert set(re.sub(r"framework-(\w+)", r"framework(\1)", listed).split()) == lanes()
