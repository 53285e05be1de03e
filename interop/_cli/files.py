"""The commands `inspect` and `convert`. Only a TensorFlow checkpoint makes them import a framework."""

import argparse
import os
import sys
from typing import Any

from interop._base.errors import InteropValueError
from interop._base.memory import format_bytes
from interop._storage.api import label
from interop._storage.failures import explained
from interop._storage.formats.catalog import FORMATS, WRITTEN, read_given, writer_for
from interop._storage.io.destinations import open_destination
from interop._storage.io.reading import Reading
from interop._storage.io.remote import without_secrets
from interop._storage.records.capture import recapture
from interop._storage.records.omissions import omissions
from interop._storage.records.paths import dotted, leaves, records_in
from interop._storage.records.tensors import DenseRecord, Record
from interop._trees.attributes import METADATA

_OTHER_SUFFIXES = (".onnx", ".gguf")
_CHECKPOINT = "a checkpoint's file, folder or URL"
_PROGRESS_FROM = 1 << 25


def add_commands(subparsers: Any) -> None:
    inspect = subparsers.add_parser("inspect", help="list a file's tensors without loading their data")
    inspect.add_argument("file", metavar="FILE", help=_CHECKPOINT)
    inspect.set_defaults(run=_inspect)
    convert = subparsers.add_parser("convert", help="write a checkpoint again in another format")
    convert.add_argument("input", metavar="IN", help=_CHECKPOINT)
    convert.add_argument("output", metavar="OUT", help="the file to write")
    convert.add_argument(
        "--format", choices=list(WRITTEN), help="default: ot for .ot, protobuf for .pb, else safetensors"
    )
    convert.set_defaults(run=_convert)


def _printable(text: str) -> str:
    """Keeps a name from a file from sending control codes to the terminal."""
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding) if text.isprintable() else ascii(text)


def _report(message: str) -> None:
    if message:
        print(f"warning: {_printable(message)}", file=sys.stderr)


def _inspect(args: argparse.Namespace) -> int:
    rows = [("name", "shape", "dtype", "layout", "framework", "size")]
    names: dict[Record, str] = {}
    others, reading = 0, Reading()
    with explained(f"inspect {label(args.file)}", reading=True), reading.stack:
        tree = read_given(args.file, reading)
        _report(omissions(tree, reading.notes))
        for path, leaf in leaves(tree):
            if not isinstance(leaf, Record):
                others += METADATA not in path
                continue
            size = f"tied to {names[leaf]}" if leaf in names else format_bytes(leaf.nbytes)
            layout = "dense" if isinstance(leaf, DenseRecord) else leaf.layout
            rows.append((dotted(path), str(list(leaf.shape)), leaf.dtype, layout, leaf.backend or "-", size))
            names.setdefault(leaf, dotted(path))
    table = [list(map(_printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 100) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    total = format_bytes(sum(record.nbytes for record in names))
    print(
        f"{_counted(len(names), 'tensor')}, {total}" + f"; {_counted(others, 'other value')}" * bool(others)
    )
    return 0


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class _Progress:
    """Redraws one line on a terminal, and elsewhere prints a line for each tenth."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.shown = total, 0, -1
        self.live = sys.stderr.isatty()

    def advance(self, count: int) -> None:
        self.done = min(self.done + count, self.total)
        if self.total < _PROGRESS_FROM:
            return
        percent = 100 * self.done // self.total
        step = percent if self.live else percent // 10
        if step > self.shown:
            self.shown = step
            line = f"{percent:3d}% of {format_bytes(self.total)}"
            print(
                f"\r{line}" if self.live else line, end="" if self.live else "\n", file=sys.stderr, flush=True
            )

    def close(self) -> None:
        if self.live and self.shown >= 0:
            print(file=sys.stderr)


def _format_for(output: str) -> str | None:
    suffix = os.path.splitext(output)[1].lower()
    found = next((row for row in FORMATS if suffix in row.suffixes), None)
    # Whoever opens a file with such a name would expect another tool's format.
    if suffix in _OTHER_SUFFIXES or (found and not found.write):
        raise InteropValueError(
            f"{suffix} does not tell which format to write.",
            f"Name the output .safetensors, or pass --format with one of {', '.join(WRITTEN)}.",
        )
    return found.name if found else None


def _convert(args: argparse.Namespace) -> int:
    writer = writer_for(args.format or _format_for(args.output))
    reading = Reading()
    with reading.stack as stack:
        with explained(f"read {label(args.input)}", reading=True):
            tree = read_given(args.input, reading)
            _report(omissions(tree, reading.notes))
            tree = recapture(tree)
            records = records_in(tree)
        progress = _Progress(sum(record.nbytes for record in records))
        stack.callback(progress.close)
        # The input's data is read as it is written, so either side can fail here.
        with (
            explained(f"convert {label(args.input)} to {label(args.output)}", reading=True),
            open_destination(args.output) as write,
        ):

            def write_and_show(data: Any) -> None:
                write(data)
                progress.advance(len(data))

            writer(tree, write_and_show)
            progress.advance(progress.total)
            stack.close()  # the output may be the input, which Windows cannot replace while it is open
    print(
        f"Wrote {_counted(len(records), 'tensor')}, {format_bytes(progress.total)}, to "
        f"{without_secrets(args.output)}",
        file=sys.stderr,
    )
    return 0
