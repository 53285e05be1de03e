"""`interop diff`: how two checkpoints differ."""

import argparse
import contextlib
import math
import sys
from typing import Any

from interop._base.aliases import Tree
from interop._cli.output import CHECKPOINT, Progress, counted, print_columns, print_json, report
from interop._storage.api import label
from interop._storage.failures import explained
from interop._storage.formats.catalog import read_given
from interop._storage.io.reading import Reading
from interop._storage.records.capture import recapture
from interop._storage.records.differences import Difference, Tolerance, by_name, compared
from interop._storage.records.omissions import omissions
from interop._storage.records.tensors import Record


def _bound(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a finite number from 0 up")


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "diff",
        help="compare two checkpoints",
        epilog="Two values agree if |a - b| <= ATOL + RTOL * |b|. "
        "The exit status is 0 if the checkpoints agree, "
        "1 if they differ and 2 on an error.",
    )
    parser.add_argument("a", metavar="A", help=CHECKPOINT)
    parser.add_argument("b", metavar="B", help="another, of any format")
    parser.add_argument("--rtol", type=_bound, default=0.0, help="the relative tolerance; default: 0")
    parser.add_argument("--atol", type=_bound, default=0.0, help="the absolute tolerance; default: 0")
    parser.add_argument("--json", action="store_true", help="print JSON, which lists every name")
    parser.set_defaults(run=run, failure=2)


def _read(path: str, stack: contextlib.ExitStack, warnings: list[str]) -> dict[str, Tree]:
    reading = Reading(stack, streaming=True)
    with explained(f"read {label(path)}", reading=True):
        tree = read_given(path, reading)
        if left_out := omissions(tree, reading.notes):
            warnings.append(f"In {label(path)}: {left_out}")
            report(warnings[-1])
        return by_name(recapture(tree))


def _size(leaf: Any) -> int:
    return leaf.nbytes if isinstance(leaf, Record) else 0


def _as_json(name: str, found: Difference) -> dict[str, Any]:
    error = found.error if found.error is not None and math.isfinite(found.error) else None
    return {"name": name, "differences": list(found.kinds), "max_error": error, "a": found.a, "b": found.b}


def _print_table(results: dict[str, Difference]) -> None:
    rows = [
        (name, ", ".join(found.kinds) or "within tolerance", *found.cells())
        for name, found in results.items()
        if found.kinds or found.error
    ]
    if rows:
        print_columns([("name", "difference", "A", "B", "largest error"), *rows])
    differing = sum(bool(found.kinds) for found in results.values())
    print(f"{counted(len(results), 'name')}, {counted(differing, 'difference')}")


def run(args: argparse.Namespace) -> int:
    results, tolerance, warnings = {}, Tolerance(args.rtol, args.atol), list[str]()
    with contextlib.ExitStack() as stack:
        first, second = _read(args.a, stack, warnings), _read(args.b, stack, warnings)
        progress = Progress(sum(map(_size, first.values())), logged=False)
        stack.callback(progress.close)
        with explained(f"compare {label(args.a)} with {label(args.b)}", reading=True):
            for name in first | second:
                results[name] = compared(first.get(name, ...), second.get(name, ...), tolerance)
                progress.advance(_size(first.get(name)))
            stack.close()  # which finds out whether a remote file was replaced
    args.verdict = int(any(found.kinds for found in results.values()))
    if args.json:
        entries = [_as_json(name, found) for name, found in results.items()]
        print_json({"equal": not args.verdict, "entries": entries, "warnings": warnings})
    else:
        _print_table(results)
    sys.stdout.flush()
    return int(args.verdict)
