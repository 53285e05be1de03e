"""Any pickle that is a file by itself, such as Paddle's .pdparams and .pdopt."""

from typing import Any

from interop._base.aliases import Tree
from interop._storage.failures import corrupt, shown
from interop._storage.formats import torch
from interop._storage.io.contents import Contents
from interop._storage.limits import read_extents
from interop._storage.pickle.common_globals import PickledArray
from interop._storage.pickle.stand_ins import Global, NotRebuilt, Pending
from interop._storage.pickle.unpickler import Unpickler
from interop._storage.records.tensors import DenseRecord, concatenated

_NAME_TABLE = "StructuredToParameterName@@"
_SPLIT_TABLE = "UnpackBigParamInfor@@"


def _as_paddle(record: Any) -> Any:
    """Paddle writes bfloat16 as uint16, and reads every uint16 back as bfloat16."""
    if not isinstance(record, DenseRecord):
        return record
    dtype = "bfloat16" if record.dtype == "uint16" else record.dtype
    return DenseRecord(dtype, record.shape, lambda: record.fetch().view(dtype), "paddle")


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


def read(contents: Contents) -> Tree:
    unpickler = Unpickler(contents.source, _GLOBALS, contents.reading.notes)
    tree = unpickler.finish(unpickler.load())
    if unpickler.reader.tell() < contents.source.size:
        raise corrupt("other data follows the pickle")
    if not isinstance(tree, dict):
        return tree
    split = tree.pop(_SPLIT_TABLE, {})
    for name, entry in split.items():
        slices = [tree.pop(part, None) for part in entry["slices"]]
        tree[name] = concatenated(shown(name), slices, read_extents(entry["OriginShape"], "a shape"))
    if _NAME_TABLE in tree or split:
        tree.pop(_NAME_TABLE, None)
        tree = {name: _as_paddle(item) for name, item in tree.items()}
    return tree
