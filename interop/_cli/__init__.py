"""The `interop` command."""

import argparse
import errno
import sys
from collections.abc import Sequence

from interop import InteropError, __version__
from interop._cli import check, convert, diff, doctor, inspect
from interop._cli.output import report


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and type(error) is OSError:
        return error.errno == errno.EINVAL and error.filename is None  # as Windows reports one
    return isinstance(error, BrokenPipeError)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="interop", description="Move tensors between frameworks.")
    parser.add_argument("--version", action="version", version=f"interop {__version__}")
    parser.set_defaults(failure=1, verdict=0)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (doctor, check, inspect, convert, diff):
        module.add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except (InteropError, OSError) as error:
        if _is_closed_pipe(error):  # the reader, such as `head`, has what it wanted
            sys.stdout = None
            return int(arguments.verdict)
        report(str(error), "interop")
        return int(arguments.failure)
    except KeyboardInterrupt:
        return 130
