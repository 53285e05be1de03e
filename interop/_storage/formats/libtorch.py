"""Writes the archives that libtorch's InputArchive, torch::load and torch.jit.load read."""

import math
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, type_name
from interop._storage.failures import OWN_FORMAT
from interop._storage.formats import annex, torch
from interop._storage.formats.torch_writer import NO_HOOKS, dense_code, scalar_entries, write_archive
from interop._storage.pickle.pickler import (
    call_code,
    float_code,
    global_code,
    int_code,
    ints_code,
    text_code,
    tuple_code,
)
from interop._storage.pickle.torch_globals import LAYOUT_NUMBERS, STORAGE_NAMES
from interop._storage.records.paths import dotted, key_text, leaves, to_branches
from interop._storage.records.rebuilding import untied
from interop._storage.records.tagged import CONTEXT
from interop._storage.records.tensors import DenseRecord, RaggedRecord, Record, SparseRecord, Write
from interop._trees.attributes import METADATA
from interop._trees.containers import step_name

Pickled = tuple[bytes, str]  # a value's opcodes, and its TorchScript type
_str = partial(text_code, errors="strict")


def _int(value: int) -> bytes:
    if not -(2**63) <= value < 2**63:
        raise InteropValueError("libtorch's integers have 64 bits, and this one has more.", OWN_FORMAT)
    return int_code(value)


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
        made = global_code(_namespace(number), "Module") + pickle.EMPTY_TUPLE + pickle.NEWOBJ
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
            return float_code(x), "float"
        if isinstance(x, complex):
            return call_code("builtins", "complex", self.value(x.real)[0], self.value(x.imag)[0]), "complex"
        if isinstance(x, str):
            return _str(x), "str"
        if isinstance(x, Record):
            return self.tensor(x), "Tensor"
        if isinstance(x, list | tuple | dict):
            return self.container(x)
        raise InteropTypeError(f"A libtorch archive cannot hold a {type_name(x)}.", OWN_FORMAT)

    def container(self, x: Any) -> Pickled:
        items = self.items(x, x.items() if isinstance(x, dict) else enumerate(x))
        codes, types = [code for code, _ in items], [kind for _, kind in items]
        if isinstance(x, tuple):
            return tuple_code(*codes), f"Tuple[{', '.join(types) or '()'}]"
        if isinstance(x, list):
            code = pickle.EMPTY_LIST + pickle.MARK + b"".join(codes) + pickle.APPENDS
            kind = f"List[{_common(types, 'Tensor')}]"
        else:
            keys = [self.value(key) for key in x]
            key_type = _common([kind for _, kind in keys], "str")
            if key_type not in ("str", "int", "float", "bool"):
                raise InteropTypeError("A libtorch dict has keys of one type, str or a number.", OWN_FORMAT)
            pairs = b"".join(key + code for (key, _), code in zip(keys, codes, strict=True))
            code = pickle.EMPTY_DICT + pickle.MARK + pairs + pickle.SETITEMS
            kind = f"Dict[{key_type}, {_common(types, 'Tensor')}]"
        return call_code("torch.jit._pickle", "restore_type_tag", code, _str(kind)), kind

    def tensor(self, record: Record) -> bytes:
        if record in self.memo:
            return pickle.LONG_BINGET + self.memo[record].to_bytes(4, "little")
        if isinstance(record, RaggedRecord):
            raise InteropTypeError(
                "A libtorch archive cannot hold a ragged tensor.", f"Pad it first. {OWN_FORMAT}"
            )
        if record.dtype not in STORAGE_NAMES:
            raise InteropTypeError(f"libtorch has no dtype {record.dtype}.", f"Cast the tensor. {OWN_FORMAT}")
        self.memo[record] = len(self.memo)
        code = dense_code(self.storages, record) if isinstance(record, DenseRecord) else self.sparse(record)
        return code + pickle.LONG_BINPUT + self.memo[record].to_bytes(4, "little")

    def sparse(self, record: SparseRecord) -> bytes:
        if math.prod(record.shape) >= 2**63:
            raise InteropValueError(
                f"Shape {record.shape} has more elements than libtorch can count.", OWN_FORMAT
            )
        layout, parts = scalar_entries(record, "int64")
        head = int_code(LAYOUT_NUMBERS[layout]), ints_code(record.shape), pickle.NEWFALSE
        tensors = [dense_code(self.storages, part) for part in parts]
        return call_code("torch._utils", "_rebuild_sparse_tensor", *head, *tensors, NO_HOOKS)


def _is_module(x: Any) -> bool:
    return isinstance(x, dict) and all(type(key) is str for key in x)


def _namespace(number: int) -> str:
    return f"__torch__.___torch_mangle_{number - 1}" if number else "__torch__"


def _write_module(
    attributes: dict[str, Any], extra: dict[str, bytes], annex_text: bytes, write: Write
) -> None:
    pickler = _Pickler()
    files = {"data.pkl": pickle.PROTO + b"\2" + pickler.module(attributes)[0] + pickle.STOP}
    for number, text in enumerate(pickler.classes):
        files[f"code/{_namespace(number).replace('.', '/')}.py"] = text.encode()
    write_archive(
        pickler.storages, {**files, "constants.pkl": pickle.dumps((), 2), **extra}, annex_text, write
    )


read = partial(torch.read_archive, dotted_names=False)
read_ot = partial(torch.read_archive, dotted_names=True)


def write(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
    text = annex.to_annex(annex.tags_of(tree := untied(tree)), metadata)
    tree = annex.untagged(tree)
    if isinstance(tree, Record | list | tuple):  # numbered, as by torch::save
        tree = {str(i): item for i, item in enumerate([tree] if isinstance(tree, Record) else tree)}
    if not _is_module(tree):
        raise InteropTypeError(
            "A libtorch archive holds a dict with string keys, a list or a tensor.", OWN_FORMAT
        )
    _write_module(tree, {torch.LITERAL_NAMES: b"1"} if any("|" in name for name in tree) else {}, text, write)


def _are_versions(path: Sequence[Any], node: Any) -> bool:
    return bool(path) and path[-1] == METADATA and type(node) is dict


def write_ot(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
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
                f"An .ot file holds only dense tensors, and {name!r} is a {what}.", OWN_FORMAT
            )
        if "|" in name or name.replace(".", "|") in flat:
            raise InteropValueError(
                f'An .ot file joins nested names with "." and writes that as "|", so {name!r} would be read '
                "as another name or clash with one.",
                "Rename it.",
            )
        flat[name.replace(".", "|")] = leaf
    tags = annex.tags_of({METADATA: versions} if versions else {})
    _write_module(flat, {}, annex.to_annex(tags, metadata), write)
