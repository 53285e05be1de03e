"""`interop convert`: a checkpoint, or a part of it, under other names and in another format."""

import argparse
import sys
from typing import Any

from interop._base.aliases import Tree
from interop._base.dtypes import read_dtype
from interop._base.errors import InteropTypeError
from interop._base.memory import format_bytes
from interop._base.opaque import Opaque
from interop._cli.output import CHECKPOINT, Progress, counted, printable, report
from interop._storage.api import label
from interop._storage.failures import explained, shown
from interop._storage.formats.catalog import WRITERS, format_to_write, read_given
from interop._storage.io.destinations import open_destination
from interop._storage.io.reading import Reading
from interop._storage.io.urls import name_of
from interop._storage.records.capture import recapture
from interop._storage.records.casting import cast_tree
from interop._storage.records.keys import Selection
from interop._storage.records.omissions import omissions
from interop._storage.records.paths import branches, records_in
from interop._storage.records.renaming import Rule, flattened, renamed


def _rename(text: str) -> Rule:
    old, is_pair, new = text.partition("=")
    if not (old and is_pair) or new.count("*") > old.count("*"):
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW, with at most as many * in NEW as in OLD")
    return Rule(old, new)


def _prefix(text: str) -> Rule:
    if not text.strip("."):
        raise argparse.ArgumentTypeError("the prefix is empty")
    return Rule(text, "")


def add_commands(commands: Any) -> None:
    parser = commands.add_parser(
        "convert",
        help="write a checkpoint, or a part of it, in another format",
        epilog="The options apply in this order, to the dotted names that inspect shows. "
        "The first three repeat.",
    )
    parser.add_argument("input", metavar="IN", help=CHECKPOINT)
    parser.add_argument("output", metavar="OUT", help="the file to write")
    many = {"action": "append", "default": []}
    parser.add_argument(
        "--keys", metavar="PATTERN", help="keep only what this fnmatch pattern matches", **many
    )
    parser.add_argument(
        "--strip-prefix",
        metavar="PREFIX",
        type=_prefix,
        help="take this off the names that start with it",
        **many,
    )
    parser.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_rename,
        help="replace OLD at the start of names; a * in OLD matches any text, which a * in NEW repeats",
        **many,
    )
    parser.add_argument("--dtype", help="cast the tensors of this dtype's kind, as to bfloat16")
    parser.add_argument("--format", choices=list(WRITERS), help="default: by OUT's suffix, else safetensors")
    parser.set_defaults(run=run)


def _require_tensors(tree: Tree) -> None:
    """As a record, such a tensor would turn into bytes under another name."""
    for name, item in (branches(tree) or {}).items():
        if isinstance(item, Opaque) and item.name.startswith("safetensors."):
            raise InteropTypeError(
                f"{shown(name)} has the dtype {item.name.partition('.')[2]}, which interop does not write.",
                "Leave it out with --keys.",
            )


def _changed(tree: Tree, args: argparse.Namespace, format: str) -> Tree:
    _require_tensors(tree)
    tree = recapture(tree)
    for prefix in args.strip_prefix:
        tree = renamed(tree, [prefix])
    tree = renamed(tree, args.rename) if args.rename else tree
    tree = flattened(tree) if format == "npz" else tree
    return cast_tree(tree, args.dtype) if args.dtype else tree


def run(args: argparse.Namespace) -> int:
    format = format_to_write(args.format, output := name_of(args.output))
    args.dtype = None if args.dtype is None else read_dtype(args.dtype)
    reading = Reading(selection=Selection(args.keys) if args.keys else None, streaming=True)
    action = f"convert {label(args.input)} to {label(args.output)}"
    # The input's data is read as it is written, so either side can fail here.
    with explained(action, reading=True), reading.stack as stack:
        tree = read_given(args.input, reading)
        tree = reading.selection.apply(tree) if reading.selection else tree
        report(omissions(tree, reading.notes))
        records = records_in(tree := _changed(tree, args, format))
        progress = Progress(sum(record.nbytes for record in records), logged=True)
        stack.callback(progress.close)
        with open_destination(args.output) as write:

            def write_and_show(data: Any) -> None:
                write(data)
                progress.advance(len(data))

            WRITERS[format](tree, write_and_show, reading.metadata)
            progress.advance(progress.total)
            stack.close()  # the output may be the input, which Windows cannot replace while it is open
    size = format_bytes(progress.total)
    print(f"Wrote {counted(len(records), 'tensor')}, {size}, to {printable(str(output))}", file=sys.stderr)
    return 0
