"""`interop inspect`: a checkpoint's tensors, without their data."""

import argparse
from typing import Any

from interop._base.memory import format_bytes
from interop._cli.output import CHECKPOINT, counted, print_columns, print_json, printable, report
from interop._storage.api import label
from interop._storage.failures import explained
from interop._storage.formats.catalog import read_given
from interop._storage.io.reading import Reading
from interop._storage.records.omissions import omissions
from interop._storage.records.paths import dotted, leaves
from interop._storage.records.tensors import DenseRecord, Record
from interop._trees.attributes import METADATA


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="list a file's tensors without loading their data")
    parser.add_argument("file", metavar="FILE", help=CHECKPOINT)
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.set_defaults(run=run)


def _survey(file: str) -> dict[str, Any]:
    tensors, names, others, reading = [], dict[Record, str](), 0, Reading()
    with explained(f"inspect {label(file)}", reading=True), reading.stack:
        tree = read_given(file, reading)
        for path, leaf in leaves(tree):
            if not isinstance(leaf, Record):
                others += METADATA not in path
                continue
            layout = "dense" if isinstance(leaf, DenseRecord) else leaf.layout
            about = {"name": dotted(path), "shape": list(leaf.shape), "dtype": leaf.dtype, "layout": layout}
            tensors.append(
                about | {"framework": leaf.backend, "bytes": leaf.nbytes, "tied_to": names.get(leaf)}
            )
            names.setdefault(leaf, dotted(path))
        left_out = omissions(tree, reading.notes)
    return {
        "tensors": tensors,
        "bytes": sum(record.nbytes for record in names),
        "other_values": others,
        "metadata": reading.metadata,
        "warning": left_out or None,
    }


def _row(tensor: dict[str, Any]) -> list[str]:
    size = format_bytes(tensor["bytes"]) if tensor["tied_to"] is None else f"tied to {tensor['tied_to']}"
    return [
        tensor["name"],
        str(tensor["shape"]),
        tensor["dtype"],
        tensor["layout"],
        tensor["framework"] or "-",
        size,
    ]


def run(args: argparse.Namespace) -> int:
    found = _survey(args.file)
    report(found["warning"])
    if args.json:
        print_json(found)
        return 0
    print_columns([("name", "shape", "dtype", "layout", "framework", "size"), *map(_row, found["tensors"])])
    for key, text in found["metadata"].items():
        if key != "format":  # which the column of frameworks shows
            print(f"metadata {printable(key)}: {printable(text[:200])}{'...' * (len(text) > 200)}")
    count, others = sum(tensor["tied_to"] is None for tensor in found["tensors"]), found["other_values"]
    total = f"{counted(count, 'tensor')}, {format_bytes(found['bytes'])}"
    print(f"{total}; {counted(others, 'other value')}" if others else total)
    return 0
