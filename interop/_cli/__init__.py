"""The `interop` command."""

import argparse
import sys
from collections.abc import Sequence

from interop import InteropError, __version__
from interop._cli import check, doctor, files


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="interop", description="Move tensors between frameworks.")
    parser.add_argument("--version", action="version", version=f"interop {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (doctor, check, files):
        module.add_commands(commands)
    arguments = parser.parse_args(argv)
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:  # the reader, such as `head`, has what it wanted
        sys.stdout = None
        return 0
    except (InteropError, OSError) as error:
        print(f"interop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
