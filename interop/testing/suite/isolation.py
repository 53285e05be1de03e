"""Runs code that could abort or hang in a process of its own."""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import IO, cast

TIME_LIMIT = 240  # a hang detector, not a speed test
_FRAMEWORKS = ("torch", "torch._dynamo", "tensorflow", "paddle", "jax")
_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONIOENCODING": "utf-8"}
_PYTHON = (sys.executable, "-P")  # -P keeps an unbuilt checkout in this folder from shadowing the package


def _watched(code: str, timeout: float) -> str:
    watchdog = f"faulthandler.enable(); faulthandler.dump_traceback_later({timeout}, exit=True)"
    return f"import faulthandler; {watchdog}\n{textwrap.dedent(code)}"


def _output(status: int, *streams: bytes) -> str:
    output, errors = (stream.decode(errors="replace").replace("\r\n", "\n") for stream in streams)
    if status:
        raise AssertionError(f"exit status {status}\n{output[-2000:]}\n{errors[-6000:]}")
    return output


def run_isolated(
    code: str, *arguments: str, env: Mapping[str, str] | None = None, timeout: float = TIME_LIMIT
) -> str:
    """The program's standard output. Fails, with its last words, if it exits abnormally or overruns."""
    command = [*_PYTHON, "-c", _watched(code, timeout), *arguments]
    environment = {**os.environ, **_SETTINGS, **(env or {})}
    done = subprocess.run(command, capture_output=True, env=environment, timeout=timeout + 30)
    return _output(done.returncode, done.stdout, done.stderr)


@functools.cache
def _fork_server() -> subprocess.Popen[bytes]:
    names = [name for name in _FRAMEWORKS if sys.modules.get(name.partition(".")[0])]
    command = [*_PYTHON, str(Path(__file__).with_name("fork_server.py")), *names]
    pipe = subprocess.PIPE
    server = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, env=os.environ | _SETTINGS)
    atexit.register(server.__exit__, None, None, None)
    atexit.register(server.kill)  # a child of ours may still hold its pipe open
    return server


def run_forked(code: str, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """As `run_isolated`, but seconds sooner, since the frameworks in use are imported already.

    None has started, and interop is not imported. It does not suit a test of what is imported or in which
    order, or of a variable that is read on import.
    """
    if sys.platform != "linux":
        return run_isolated(code, *arguments, env=env)
    server = _fork_server()
    requests, answers = cast(IO[bytes], server.stdin), cast(IO[bytes], server.stdout)
    with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as errors:
        request = {
            "code": _watched(code, TIME_LIMIT),
            "arguments": arguments,
            "env": {**os.environ, **_SETTINGS, **(env or {})},
            "folder": os.getcwd(),
            "streams": [os.devnull, output.name, errors.name],
            "seconds": TIME_LIMIT + 30,
        }
        requests.write(json.dumps(request).encode() + b"\n")
        status = answers.readline()
        assert status, f"the fork server ended with the status {server.wait()}"
        return _output(int(status), output.read(), errors.read())
