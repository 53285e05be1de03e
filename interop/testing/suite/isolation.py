"""Runs code that could abort or hang in a process of its own."""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

TIME_LIMIT = 240  # a hang detector, not a speed test
_MODULES = ("torch", "torch._dynamo", "tensorflow", "paddle", "jax", "jax.experimental.sparse")
_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONIOENCODING": "utf-8"}
_PYTHON = (sys.executable, "-P")  # -P keeps an unbuilt checkout in this folder from shadowing the package


def _watched(code: str, timeout: float) -> str:
    watchdog = f"faulthandler.enable(); faulthandler.dump_traceback_later({timeout}, exit=True)"
    # A sixth of a framework's import would go to full collections. A test that needs one asks for it.
    return f"import faulthandler, gc; gc.set_threshold(700, 10, 1000); {watchdog}\n{textwrap.dedent(code)}"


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


@contextmanager
def forking(*frameworks: str) -> Iterator[Callable[..., str]]:
    """Gives a function like `run_isolated` whose processes begin with these frameworks imported.

    None has started, and interop is not imported. It does not suit a test of what is imported or in which
    order, or of a variable that is read on import.
    """
    if sys.platform != "linux":
        yield run_isolated
        return
    modules = [name for name in _MODULES if name.partition(".")[0] in frameworks]
    command = [*_PYTHON, str(Path(__file__).with_name("fork_server.py")), "pytest", *modules]
    with subprocess.Popen(command, 0, stdin=PIPE, stdout=PIPE, env=os.environ | _SETTINGS) as server:
        try:
            yield functools.partial(_request, server)
        finally:
            server.kill()  # a child of ours may still hold its pipe open


def _request(server: Any, code: str, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    with tempfile.NamedTemporaryFile() as output, tempfile.NamedTemporaryFile() as errors:
        request = {
            "code": _watched(code, TIME_LIMIT),
            "arguments": arguments,
            "env": {**os.environ, **_SETTINGS, **(env or {})},
            "folder": os.getcwd(),
            "streams": [os.devnull, output.name, errors.name],
            "seconds": TIME_LIMIT + 30,
        }
        server.stdin.write(json.dumps(request).encode() + b"\n")
        status = server.stdout.readline()
        assert status, f"the fork server ended with the status {server.wait()}"
        return _output(int(status), output.read(), errors.read())


@functools.cache
def _with_every_framework() -> Callable[..., str]:
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(forking(*filter(sys.modules.get, _MODULES)))


def run_forked(code: str, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """As `run_isolated`, but seconds sooner, by `forking` with every framework that this process uses."""
    return _with_every_framework()(code, *arguments, env=env)
