"""Any pickle that is a file by itself, such as Paddle's .pdparams and .pdopt."""

import re
from dataclasses import replace
from typing import Any

from interop._base.aliases import Tree
from interop._storage.failures import corrupt, shown
from interop._storage.formats import annex, torch
from interop._storage.formats.detect import PADDLE_PIECE
from interop._storage.io.contents import Contents
from interop._storage.limits import read_extents
from interop._storage.pickle.common_globals import PickledArray
from interop._storage.pickle.stand_ins import Global, NotRebuilt, Pending
from interop._storage.pickle.unpickler import Unpickler
from interop._storage.records.paths import records_in
from interop._storage.records.rebuilding import map_records
from interop._storage.records.tensors import DenseRecord, Record, concatenated, relabelled

NAME_TABLE = "StructuredToParameterName@@"
SPLIT_TABLE = "UnpackBigParamInfor@@"
ANNEX_MARK = b"interop:"  # of a string that the pickle starts with and drops
_ANNEX = re.compile(rb"\x80\x04X(....)%b" % ANNEX_MARK, re.DOTALL)
_PADDLE_NAME = re.compile(r"\.pd(?:params|opt|ema|states|tensor)?(?!\w)", re.IGNORECASE)


def _widened(record: Record) -> Record:
    """Paddle writes bfloat16 as uint16, and reads every uint16 back as bfloat16."""
    if isinstance(record, DenseRecord) and record.dtype == "uint16" and record.backend in ("numpy", None):
        return relabelled(record, "bfloat16")
    return record


def _as_paddle(record: Any) -> Any:
    return replace(_widened(record), backend="paddle") if isinstance(record, DenseRecord) else record


class _NamedTensor(Pending):
    """Outside a state dict, Paddle pickles a tensor as the call tuple((name, array))."""

    def __init__(self, pair: Any) -> None:
        match pair:
            case str(), PickledArray() as array:
                self.array = array
            case _:
                raise NotRebuilt

    def finish(self) -> Any:
        return _as_paddle(self.array.finish())


_GLOBALS = {**torch.IN_BARE_PICKLES, "builtins.tuple": Global("builtins.tuple", _NamedTensor)}


def _state_dict(tree: dict[Any, Any]) -> dict[Any, Any]:
    for name, entry in tree.pop(SPLIT_TABLE, {}).items():
        slices = [tree.pop(part, None) for part in entry["slices"]]
        tree[name] = concatenated(shown(name), slices, read_extents(entry["OriginShape"], "a shape"))
    tree.pop(NAME_TABLE, None)
    made = {id(item): _as_paddle(item) for item in tree.values()}  # one for each, so that ties hold
    return {name: made[id(item)] for name, item in tree.items()}


def read(contents: Contents) -> Tree:
    unpickler = Unpickler(contents.source, _GLOBALS, contents.reading.notes)
    tree = unpickler.finish(unpickler.load())
    if unpickler.reader.tell() < contents.source.size:
        raise corrupt("other data follows the pickle")
    if isinstance(tree, dict) and (NAME_TABLE in tree or SPLIT_TABLE in tree):
        if re.fullmatch(r"\d+_\d+\.distcp", contents.name):
            raise PADDLE_PIECE.error()
        tree = _state_dict(tree)
    # Bare arrays look the same from Paddle as from NumPy, so there the name or the caller decides.
    # Beside tensors, Paddle too leaves them as they are.
    wanted = contents.reading.format
    is_paddles = wanted == "paddle" if wanted else _PADDLE_NAME.search(contents.name)
    if is_paddles and all(record.backend != "paddle" for record in records_in(tree)):
        tree = map_records(tree, _widened)
    if found := _ANNEX.match(contents.head):
        size = int.from_bytes(found[1], "little") - len(ANNEX_MARK)
        tree = annex.with_annex(tree, contents.source.read(found.end(), size), contents.reading)
    return tree
