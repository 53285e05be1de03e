"""A program that imports the modules in its arguments once, and then forks a process for each request.

The frameworks are imported but never started here, so on Linux forking is safe. It does not import interop.
"""

import gc
import importlib
import json
import os
import signal
import sys
from typing import Any


def wait_for_request() -> Any:
    """Returns only in a child. The server answers with the child's exit status."""
    with os.fdopen(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)  # an import may print
        gc.disable()
        for name in sys.argv[1:]:
            importlib.import_module(name)
        gc.freeze()  # or each child's collector would touch, and so copy, the whole heap
        gc.enable()
        for line in sys.stdin:
            sys.stdout.flush()
            if not (child := os.fork()):
                return json.loads(line)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers)
    os._exit(0)


if __name__ == "__main__":
    request = wait_for_request()
    signal.alarm(request["seconds"])
    for number, path in enumerate(request["streams"]):
        os.dup2(os.open(path, os.O_RDWR), number)
    os.chdir(request["folder"])
    os.environ.update(request["env"])
    sys.argv = ["-c", *request["arguments"]]
    exec(request["code"])  # and the interpreter then exits as any other does
