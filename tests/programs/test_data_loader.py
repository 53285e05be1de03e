import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

from interop.testing.suite.isolation import TIME_LIMIT

CONTEXTS = [name for name in ("fork", "spawn") if name in multiprocessing.get_all_start_methods()]


@pytest.mark.needs("torch", "jax")
@pytest.mark.parametrize("context", CONTEXTS)
def test_workers_feed_a_jitted_step(context):
    command = [sys.executable, Path(__file__).with_name("feed_from_workers.py"), context]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIME_LIMIT)
    assert (done.returncode, done.stdout) == (0, "the same\n"), done.stderr
