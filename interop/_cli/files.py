"""The commands `inspect` and `convert`. Neither imports a framework."""

import argparse
import contextlib
import os
import sys
from typing import Any

from interop._errors import InteropValueError
from interop._memory import format_bytes

_FORMATS = ("safetensors", "libtorch", "ot", "protobuf")
_FORMATS_BY_SUFFIX = {".ot": "ot", ".pb": "protobuf"}
# Whoever opens a file with one of these would expect another tool's format.
_MISLEADING_SUFFIXES = (".pt", ".pth", ".npy", ".npz", ".pdparams", ".pdopt", ".h5", ".onnx", ".gguf")
_PROGRESS_FROM = 1 << 25


def add_commands(subparsers: Any) -> None:
    inspect = subparsers.add_parser("inspect", help="list a file's tensors without loading their data")
    inspect.add_argument("file", metavar="FILE", help="a checkpoint, or an index of shards")
    inspect.set_defaults(run=_inspect)
    convert = subparsers.add_parser("convert", help="write a checkpoint again in another format")
    convert.add_argument("input", metavar="IN", help="a checkpoint, or an index of shards")
    convert.add_argument("output", metavar="OUT", help="the file to write")
    convert.add_argument(
        "--format", choices=_FORMATS, help="default: ot for .ot, protobuf for .pb, else safetensors"
    )
    convert.set_defaults(run=_convert)


def _printable(text: str) -> str:
    """Keeps a name from a file from sending control codes to the terminal."""
    encoding = sys.stdout.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding) if text.isprintable() else ascii(text)


def _inspect(args: argparse.Namespace) -> int:
    from interop._storage.errors import explained
    from interop._storage.formats import read_file
    from interop._storage.records import Record, SparseRecord
    from interop._storage.trees import dotted, leaves

    rows = [("name", "shape", "dtype", "layout", "framework", "size")]
    names: dict[Record, str] = {}
    others = 0
    with explained(f"inspect {args.file!r}", reading=True), contextlib.ExitStack() as stack:
        for path, leaf in leaves(read_file(args.file, stack, mapped=False)):
            if not isinstance(leaf, Record):
                others += 1
                continue
            size = f"tied to {names[leaf]}" if leaf in names else format_bytes(leaf.nbytes)
            layout = leaf.layout if isinstance(leaf, SparseRecord) else "dense"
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
    if suffix in _MISLEADING_SUFFIXES:
        raise InteropValueError(
            f"{suffix} does not tell which format to write. Name the output .safetensors, or pass --format "
            f"with one of {', '.join(_FORMATS)}."
        )
    return _FORMATS_BY_SUFFIX.get(suffix)


def _convert(args: argparse.Namespace) -> int:
    from interop._storage.destinations import open_destination
    from interop._storage.errors import explained
    from interop._storage.formats import read_file, writer_for
    from interop._storage.trees import records_in

    writer = writer_for(args.format or _format_for(args.output))
    with contextlib.ExitStack() as stack:
        with explained(f"read {args.input!r}", reading=True):
            tree = read_file(args.input, stack, mapped=False)
            records = records_in(tree)
        progress = _Progress(sum(record.nbytes for record in records))
        stack.callback(progress.close)
        # The input's data is read as it is written, so either side can fail here.
        with (
            explained(f"convert {args.input!r} to {args.output!r}", reading=True),
            open_destination(args.output) as write,
        ):

            def write_and_show(data: Any) -> None:
                write(data)
                progress.advance(len(data))

            writer(tree, write_and_show)
        progress.advance(progress.total)
    print(
        f"Wrote {_counted(len(records), 'tensor')}, {format_bytes(progress.total)}, to {args.output}",
        file=sys.stderr,
    )
    return 0
