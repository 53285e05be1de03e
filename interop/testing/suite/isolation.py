"""Runs code that could abort or hang in a process of its own."""

import os
import subprocess
import sys
import textwrap
from collections.abc import Mapping

TIME_LIMIT = 240.0  # a hang detector, not a speed test


def run_isolated(
    code: str, *arguments: str, env: Mapping[str, str] | None = None, timeout: float = TIME_LIMIT
) -> str:
    """The program's standard output. Fails, with its last words, if it exits abnormally or overruns."""
    watchdog = (
        f"import faulthandler; faulthandler.enable(); faulthandler.dump_traceback_later({timeout}, exit=True)"
    )
    # -P keeps an unbuilt checkout in the current folder from shadowing the installed package.
    command = [sys.executable, "-P", "-c", f"{watchdog}\n{textwrap.dedent(code)}", *arguments]
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONIOENCODING": "utf-8", **(env or {})}
    done = subprocess.run(
        command,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment,
        timeout=timeout + 30,
    )
    if done.returncode:
        raise AssertionError(f"exit status {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr[-6000:]}")
    return done.stdout
