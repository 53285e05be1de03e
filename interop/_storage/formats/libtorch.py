"""Writes the archives that libtorch's InputArchive, torch::load and torch.jit.load read."""

import math
import pickle
import struct
import zipfile
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import itemsize
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, type_name
from interop._core import Buffer
from interop._storage.formats import torch
from interop._storage.formats.annex import set_tags_aside
from interop._storage.pickle.torch_globals import LAYOUT_NUMBERS, STORAGE_NAMES
from interop._storage.records.capture import canonical_entries
from interop._storage.records.paths import dotted, key_text, leaves, to_branches
from interop._storage.records.rebuilding import untied
from interop._storage.records.tagged import CONTEXT
from interop._storage.records.tensors import (
    ALIGNMENT,
    DenseRecord,
    RaggedRecord,
    Record,
    SparseRecord,
    Write,
    record_of,
    write_values,
)
from interop._trees.attributes import METADATA
from interop._trees.containers import step_name

_ROOT = "archive/"
_ZIP64_FROM = 1 << 30
_OWN_FORMAT = "Leave format out to store it in interop's own format."
_NO_HOOKS = b"ccollections\nOrderedDict\n" + pickle.EMPTY_TUPLE + pickle.REDUCE

Pickled = tuple[bytes, str]  # a value's opcodes, and its TorchScript type


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _call(module: str, name: str, *arguments: bytes) -> bytes:
    return _global(module, name) + _tuple(*arguments) + pickle.REDUCE


def _int(value: int) -> bytes:
    if -(2**31) <= value < 2**31:
        return pickle.BININT + struct.pack("<i", value)
    if not -(2**63) <= value < 2**63:
        raise InteropValueError("libtorch's integers have 64 bits, and this one has more.", _OWN_FORMAT)
    return pickle.LONG1 + b"\x08" + struct.pack("<q", value)


def _ints(values: Any) -> bytes:
    return _tuple(*map(_int, values))


def _str(text: str) -> bytes:
    data = text.encode()
    return pickle.BINUNICODE + struct.pack("<I", len(data)) + data


def _literal(name: str) -> str:
    """An attribute's name in TorchScript source."""
    if not name or not name.isprintable():
        raise InteropValueError(
            f"The key {name!r} is empty or unprintable, which libtorch cannot read.", "Rename it."
        )
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _common(types: list[str], if_none: str) -> str:
    return "Any" if len(set(types)) > 1 else types[0] if types else if_none


class _Pickler:
    """Produces data.pkl, and gathers the storages and the class of each module."""

    def __init__(self) -> None:
        self.storages: list[DenseRecord] = []
        self.classes: list[str] = []
        self.memo: dict[Record, int] = {}

    def module(self, attributes: dict[str, Any]) -> Pickled:
        number = len(self.classes)
        self.classes.append("")
        names = list(map(_literal, attributes))
        items = self.items(attributes, attributes.items(), in_module=True)
        types = [kind for _, kind in items]
        # Every tensor is a parameter: InputArchive finds buffers there too, and tch-rs nowhere else.
        parameters = "".join(f"{name}, " for name, kind in zip(names, types, strict=True) if kind == "Tensor")
        lines = [f"__parameters__ = [{parameters}]", "__buffers__ = []", "__annotations__ = []"]
        lines += [f"__annotations__[{name}] = {kind}" for name, kind in zip(names, types, strict=True)]
        self.classes[number] = "class Module(Module):\n" + "".join(f"  {line}\n" for line in lines)
        state = b"".join(_str(name) + code for name, (code, _) in zip(attributes, items, strict=True))
        made = _global(_namespace(number), "Module") + pickle.EMPTY_TUPLE + pickle.NEWOBJ
        filled = pickle.EMPTY_DICT + pickle.MARK + state + pickle.SETITEMS + pickle.BUILD
        return made + filled, f"{_namespace(number)}.Module"

    def items(self, parent: Any, pairs: Any, *, in_module: bool = False) -> list[Pickled]:
        found = []
        for key, item in pairs:
            try:
                found.append(self.module(item) if in_module and _is_module(item) else self.value(item))
            except InteropError as error:
                error.path = step_name(parent, key) + error.path
                raise
        return found

    def value(self, x: Any) -> Pickled:
        x = x.item() if isinstance(x, np.generic) else x
        if x is None:
            return pickle.NONE, "NoneType"
        if isinstance(x, bool):
            return pickle.NEWTRUE if x else pickle.NEWFALSE, "bool"
        if isinstance(x, int):
            return _int(x), "int"
        if isinstance(x, float):
            return pickle.BINFLOAT + struct.pack(">d", x), "float"
        if isinstance(x, complex):
            return _call("builtins", "complex", self.value(x.real)[0], self.value(x.imag)[0]), "complex"
        if isinstance(x, str):
            return _str(x), "str"
        if isinstance(x, Record):
            return self.tensor(x), "Tensor"
        if isinstance(x, list | tuple | dict):
            return self.container(x)
        raise InteropTypeError(f"A libtorch archive cannot hold a {type_name(x)}.", _OWN_FORMAT)

    def container(self, x: Any) -> Pickled:
        items = self.items(x, x.items() if isinstance(x, dict) else enumerate(x))
        codes, types = [code for code, _ in items], [kind for _, kind in items]
        if isinstance(x, tuple):
            return _tuple(*codes), f"Tuple[{', '.join(types) or '()'}]"
        if isinstance(x, list):
            code = pickle.EMPTY_LIST + pickle.MARK + b"".join(codes) + pickle.APPENDS
            kind = f"List[{_common(types, 'Tensor')}]"
        else:
            keys = [self.value(key) for key in x]
            key_type = _common([kind for _, kind in keys], "str")
            if key_type not in ("str", "int", "float", "bool"):
                raise InteropTypeError("A libtorch dict has keys of one type, str or a number.", _OWN_FORMAT)
            pairs = b"".join(key + code for (key, _), code in zip(keys, codes, strict=True))
            code = pickle.EMPTY_DICT + pickle.MARK + pairs + pickle.SETITEMS
            kind = f"Dict[{key_type}, {_common(types, 'Tensor')}]"
        return _call("torch.jit._pickle", "restore_type_tag", code, _str(kind)), kind

    def tensor(self, record: Record) -> bytes:
        if record in self.memo:
            return pickle.LONG_BINGET + struct.pack("<I", self.memo[record])
        if isinstance(record, RaggedRecord):
            raise InteropTypeError(
                "A libtorch archive cannot hold a ragged tensor.", f"Pad it first. {_OWN_FORMAT}"
            )
        if record.dtype not in STORAGE_NAMES:
            raise InteropTypeError(
                f"libtorch has no dtype {record.dtype}.", f"Cast the tensor. {_OWN_FORMAT}"
            )
        self.memo[record] = len(self.memo)
        code = self.dense(record) if isinstance(record, DenseRecord) else self.sparse(record)
        return code + pickle.LONG_BINPUT + struct.pack("<I", self.memo[record])

    def dense(self, record: DenseRecord) -> bytes:
        shape, kind = record.shape, _global("torch", f"{STORAGE_NAMES[record.dtype]}Storage")
        count = _int(record.nbytes // itemsize(record.dtype))
        storage = _tuple(_str("storage"), kind, _str(str(len(self.storages))), _str("cpu"), count)
        self.storages.append(record)
        strides = [math.prod(extent or 1 for extent in shape[axis + 1 :]) for axis in range(len(shape))]
        view = storage + pickle.BINPERSID, _int(0), _ints(shape), _ints(strides)
        return _call("torch._utils", "_rebuild_tensor_v2", *view, pickle.NEWFALSE, _NO_HOOKS)

    def sparse(self, record: SparseRecord) -> bytes:
        if math.prod(record.shape) >= 2**63:
            raise InteropValueError(
                f"Shape {record.shape} has more elements than libtorch can count.", _OWN_FORMAT
            )
        axes, values = canonical_entries(record)
        if record.layout == "csr" and record.pointers is not None and len(axes) == 2:
            layout, indices = "csr", [axes[0].searchsorted(np.arange(record.shape[0] + 1)), axes[1]]
        else:
            layout, indices = "coo", [np.stack(axes)]
        parts = [record_of(Buffer.from_numpy(part.astype(np.int64, copy=False))) for part in indices]
        head = _int(LAYOUT_NUMBERS[layout]), _ints(record.shape), pickle.NEWFALSE
        return _call(
            "torch._utils", "_rebuild_sparse_tensor", *head, *map(self.dense, [*parts, values]), _NO_HOOKS
        )


def _is_module(x: Any) -> bool:
    return isinstance(x, dict) and all(type(key) is str for key in x)


def _namespace(number: int) -> str:
    return f"__torch__.___torch_mangle_{number - 1}" if number else "__torch__"


class _Output:
    """What zipfile needs of a file that cannot seek."""

    def __init__(self, write: Write) -> None:
        self.output, self.position = write, 0

    def write(self, data: Any) -> int:
        self.output(data)
        self.position += len(data)
        return len(data)

    def tell(self) -> int:
        return self.position

    def flush(self) -> None:
        """The destination is flushed by whoever opened it."""


def _write_archive(attributes: dict[str, Any], write: Write, extra: dict[str, bytes]) -> None:
    pickler = _Pickler()
    members = {"data.pkl": pickle.PROTO + b"\2" + pickler.module(attributes)[0] + pickle.STOP}
    for number, text in enumerate(pickler.classes):
        members[f"code/{_namespace(number).replace('.', '/')}.py"] = text.encode()
    members |= {"constants.pkl": pickle.dumps((), 2), "version": b"3\n", "byteorder": b"little", **extra}
    output: Any = _Output(write)
    with zipfile.ZipFile(output, "w") as archive:
        for number, record in enumerate(pickler.storages):
            info, is_large = zipfile.ZipInfo(f"{_ROOT}data/{number}"), record.nbytes >= _ZIP64_FROM
            # The local header has 30 bytes, the name, 4 to introduce the padding, and 20 for Zip64.
            padding = -(output.position + 34 + len(info.filename) + 20 * is_large) % ALIGNMENT
            info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
            with archive.open(info, "w", force_zip64=is_large) as member:
                write_values(record, member.write)
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(_ROOT + name), data)


read = partial(torch.read_archive, dotted_names=False)
read_ot = partial(torch.read_archive, dotted_names=True)


def write(tree: Tree, write: Write) -> None:
    tree, extra = set_tags_aside(untied(tree), _OWN_FORMAT)
    if isinstance(tree, Record | list | tuple):  # numbered, as by torch::save
        tree = {str(i): item for i, item in enumerate([tree] if isinstance(tree, Record) else tree)}
    if not _is_module(tree):
        raise InteropTypeError(
            "A libtorch archive holds a dict with string keys, a list or a tensor.", _OWN_FORMAT
        )
    if any("|" in name for name in tree):
        extra[torch.LITERAL_NAMES] = b"1"
    _write_archive(tree, write, extra)


def _are_versions(path: Sequence[Any], node: Any) -> bool:
    return bool(path) and path[-1] == METADATA and type(node) is dict


def write_ot(tree: Tree, write: Write) -> None:
    flat: dict[str, Any] = {}
    versions: dict[str, Any] = {}
    for path, leaf in leaves(untied(tree), lambda *at: None if _are_versions(*at) else to_branches(*at)):
        if _are_versions(path, leaf):  # gathered as torch does for a module that holds all the state dicts
            for name, version in leaf.items():
                versions[".".join(filter(None, map(key_text, (*path[:-1], name))))] = version
            continue
        if leaf is None and path[-1:] == (CONTEXT,):
            continue
        name = dotted(path or ("0",))
        if not isinstance(leaf, DenseRecord):
            what = type_name(leaf)
            if isinstance(leaf, SparseRecord | RaggedRecord):
                what = "sparse tensor" if isinstance(leaf, SparseRecord) else "ragged tensor"
            raise InteropTypeError(
                f"An .ot file holds only dense tensors, and {name!r} is a {what}.", _OWN_FORMAT
            )
        if "|" in name or name.replace(".", "|") in flat:
            raise InteropValueError(
                f'An .ot file joins nested names with "." and writes that as "|", so {name!r} would be read '
                "as another name or clash with one.",
                "Rename it.",
            )
        flat[name.replace(".", "|")] = leaf
    _write_archive(flat, write, set_tags_aside({METADATA: versions} if versions else {}, _OWN_FORMAT)[1])
