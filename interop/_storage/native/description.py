"""The versioned description: a tree as JSON that refers to dense arrays by name."""

import base64
import json
import math
import struct
from dataclasses import replace
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import FOUR_BIT_DTYPES, KNOWN_DTYPES, to_numpy
from interop._base.errors import MAX_DEPTH, InteropValueError, depth_error
from interop._core import Buffer
from interop._storage.failures import corrupt, shown
from interop._storage.limits import is_count, read_extents, read_json
from interop._storage.records import standard_values
from interop._storage.records.paths import Path, dotted
from interop._storage.records.tagged import Tagged, is_loadable, kind_of
from interop._storage.records.tensors import (
    DenseRecord,
    RaggedRecord,
    Record,
    SparseRecord,
    is_value,
    raw_bytes,
    record_of,
)
from interop._storage.records.values import plain_key, plain_value
from interop._trees.attributes import Attribute, split

VERSION = 2
_INLINE_BYTES = 1 << 16  # longer byte strings become arrays, which keeps the header small
_EXACT_BELOW = 2**53  # other JSON readers round larger integers
_VALUE_DEPTH = 8  # such as an offset in a time zone in a time in a slice
_BYTE_TYPES = {"bytes": bytes, "bytearray": bytearray}
_SET_TYPES = {"set": set, "frozenset": frozenset}


def _text(data: Any) -> str:
    return base64.b64encode(data).decode()


def _is_unicode(text: str) -> bool:
    """False if it has a surrogate, which JSON cannot carry faithfully."""
    return text.isascii() or text.encode(errors="replace").decode() == text


class _Encoder:
    def __init__(self, tree: Tree) -> None:
        self.arrays: dict[str, DenseRecord] = {}
        self.tensors: list[dict[str, Any]] = []
        self.numbers: dict[Record, int] = {}
        self.version = 1  # the oldest that can say what has been encoded
        # A top-level tensor's key is its name, so nothing else may take that first.
        items = tree.items() if isinstance(tree, dict) else ()
        self.reserved = {key for key, item in items if type(key) is str and isinstance(item, DenseRecord)}

    def add_array(self, record: DenseRecord, path: Path) -> str:
        name = wanted = dotted(path).encode(errors="backslashreplace").decode()
        while name in self.arrays or name == "__metadata__" or (name in self.reserved and path != (name,)):
            name = f"{wanted}#{len(self.arrays)}" if name == wanted else f"{name}#"
        self.arrays[name] = record
        self.version = 2 if record.dtype in FOUR_BIT_DTYPES else self.version
        return name

    def add_tensor(self, record: Record, path: Path) -> int:
        if record not in self.numbers:
            entry: dict[str, Any] = {"backend": record.backend}
            if isinstance(record, DenseRecord):
                entry["data"] = self.add_array(record, path)
            elif isinstance(record, RaggedRecord):
                self.version, entry["layout"] = 2, record.layout
                entry |= {role: self.add_array(part, (*path, role)) for role, part in record.parts.items()}
            else:
                entry |= {"layout": record.layout, "shape": record.shape}
                entry |= {role: self.add_array(part, (*path, role)) for role, part in record.parts.items()}
                if record.pointers is not None:
                    entry |= {"by_column": record.by_column, "block": record.block}
            self.numbers[record] = len(self.tensors)
            self.tensors.append(entry)
        elif is_value(record) != is_value(replace(record, tied=None)):
            self.tensors[self.numbers[record]]["tied"], self.version = record.tied, 2
        return self.numbers[record]

    def encode(self, node: Any, path: Path | None) -> Any:
        """`path` is None inside a key, which is always written in place."""
        kind = type(node)
        if node is None or kind is bool:
            return node
        if kind is str:
            return node if _is_unicode(node) else {"str": _text(node.encode(errors="surrogatepass"))}
        if kind is int:
            return node if abs(node) < _EXACT_BELOW else {"int": hex(node)}
        if kind is float:
            return node if math.isfinite(node) else {"float": _text(struct.pack("<d", node))}
        if kind is complex:
            return {"complex": _text(struct.pack("<dd", node.real, node.imag))}
        if kind in (list, tuple):
            items = [
                # A sampler's list of indices can be long, so small integers skip the call.
                item
                if type(item) is int and abs(item) < _EXACT_BELOW
                else self.encode(item, None if path is None else (*path, i))
                for i, item in enumerate(node)
            ]
            return items if kind is list else {"tuple": items}
        if kind in (set, frozenset):
            return {kind.__name__: sorted((self.encode(item, None) for item in node), key=json.dumps)}
        if kind in (bytes, bytearray):
            if path is None or len(node) <= _INLINE_BYTES:
                return {kind.__name__: _text(node)}
            data = record_of(Buffer.from_numpy(np.frombuffer(node, np.uint8)))
            return {kind.__name__: {"data": self.add_array(data, path)}}
        if (kind is dict or kind is Tagged) and path is not None:
            return self.encode_keyed(node, path)
        if isinstance(node, Record) and path is not None:
            return {"tensor": self.add_tensor(node, path)}
        if isinstance(node, standard_values.CLASSES):
            name, parts = standard_values.take_apart(node)
            self.version = 2
            return {name: [self.encode(part, None) for part in parts]}
        scalar = plain_value(node)
        self.version = 2 if scalar.dtype.name in FOUR_BIT_DTYPES else self.version
        return {"scalar": [scalar.dtype.name, _text(scalar.tobytes())]}

    def encode_pairs(self, items: dict[Any, Any], path: Path) -> list[Any]:
        return [[self.encode(key, None), self.encode(item, (*path, key))] for key, item in items.items()]

    def encode_keyed(self, node: dict[Any, Any], path: Path) -> Any:
        items, attributes = split(node)
        form = node if type(node) is Tagged else None
        encoded: Any
        if form is None or form.kind == "record":
            encoded = {"dict": self.encode_pairs(items, path)}
        elif form.kind == "Counter":
            encoded = {"Counter": self.encode_pairs(items, path)}
        else:
            encoded = self.encode(list(items.values()), path)
            if form.fields:
                encoded = {"namedtuple": [self.encode(list(form.fields), None), encoded]}
            elif form.kind != "list":
                encoded = {form.kind: [form.maxlen, encoded] if form.kind == "deque" else encoded}
        if attributes or form is not None:
            self.version = 2
        if not attributes:
            return encoded
        tag = "record" if form is not None and form.kind == "record" else "attributes"
        return {tag: [encoded, self.encode_pairs(attributes, path)]}


def describe_tree(tree: Tree) -> tuple[dict[str, Any], dict[str, DenseRecord]]:
    """The description of a tree of records, and the arrays that it names."""
    encoder = _Encoder(tree)
    encoded = encoder.encode(tree, ())
    return {"version": encoder.version, "tree": encoded, "tensors": encoder.tensors}, encoder.arrays


def to_text(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)


def read_description(text: str) -> dict[str, Any]:
    description = read_json(text.encode(errors="surrogatepass"), "the description")
    if not isinstance(description, dict) or not is_count(description.get("version")):
        raise corrupt("the description has no version")
    if not 1 <= description["version"] <= VERSION:
        raise InteropValueError(
            f"It has format version {description['version']}, and this release reads 1 to {VERSION}.",
            "If a newer release wrote it, upgrade: pip install --upgrade tensor-interop",
        )
    if "tree" not in description or not isinstance(description.get("tensors"), list):
        raise corrupt("the description lacks its tree or its tensors")
    return description


class _Decoder:
    def __init__(self, entries: list[Any], arrays: dict[str, DenseRecord]) -> None:
        self.unclaimed = dict(arrays)
        self.tensors = [self.read_tensor(entry) for entry in entries]
        self.unused = set(range(len(entries)))
        self.inside_values = 0

    def claim(self, name: Any) -> DenseRecord:
        if not isinstance(name, str) or name not in self.unclaimed:
            raise corrupt(f"the description needs the array {shown(name)}, which is missing or used twice")
        return self.unclaimed.pop(name)

    def read_tensor(self, entry: Any) -> Record:
        record: Record
        match entry:
            case {"backend": str() | None, "data": name}:
                record = self.claim(name)
            case {"backend": str() | None, "layout": "ragged", "values": values, "offsets": offsets}:
                record = RaggedRecord(self.claim(values), self.claim(offsets))
            case {"backend": str() | None, "layout": str(layout), "shape": shape}:
                parts = self.claim(entry.get("values")), self.claim(entry.get("indices"))
                record = SparseRecord(read_extents(shape, "a sparse shape"), layout, *parts)
                if "pointers" in entry:
                    record.pointers = self.claim(entry["pointers"])
                    record.by_column = entry["by_column"] is True
                    if entry["block"] is not None:
                        height, width = read_extents(entry["block"], "a block's shape")
                        record.block = height, width
            case _:
                raise corrupt(f"the description has the invalid tensor {shown(entry)}")
        record.backend, record.tied = entry["backend"], entry.get("tied")
        if not isinstance(record.tied, bool | None):
            raise corrupt(f"the description has the invalid tensor {shown(entry)}")
        return record

    def decode(self, node: Any, depth: int) -> Any:
        if isinstance(node, list):
            return self.decode_items(node, depth)
        if not isinstance(node, dict):
            return node
        match next(iter(node.items())) if len(node) == 1 else None:
            case "tensor", number if is_count(number) and number < len(self.tensors):
                self.unused.discard(number)
                return self.tensors[number]
            case "dict", list(pairs):
                return self.decode_dict(pairs, depth)
            case "Counter", list(pairs):
                return Tagged("Counter", self.decode_dict(pairs, depth))
            case "tuple", list(items):
                return tuple(self.decode_items(items, depth))
            case "namedtuple", [list(names), list(items)]:
                fields = tuple(map(self.decode_key, names))
                if all(type(name) is str for name in fields) and len({*fields}) == len(fields) == len(items):
                    return Tagged("tuple", enumerate(self.decode_items(items, depth)), fields)
            case "deque", [maxlen, list(items)] if maxlen is None or (
                is_count(maxlen) and len(items) <= maxlen
            ):
                return Tagged("deque", enumerate(self.decode_items(items, depth)), maxlen=maxlen)
            case "attributes" | "record" as tag, [bare, list(pairs)] if not _has_attributes(bare):
                return _attributed(tag, self.decode(bare, depth), self.decode_dict(pairs, depth))
            case str(tag), list(parts) if tag in standard_values.NAMES:
                return self.decode_standard(tag, parts)
            case str(tag), list(items) if tag in _SET_TYPES:
                return _SET_TYPES[tag](map(self.decode_key, items))
            case str(tag), {"data": name} if tag in _BYTE_TYPES:
                return _BYTE_TYPES[tag](raw_bytes(self.claim(name).fetch()).data)
            case "scalar", [str(dtype), str(text)] if dtype in KNOWN_DTYPES:
                (scalar,) = np.frombuffer(base64.b64decode(text, validate=True), to_numpy(dtype))
                return scalar
            case "int", str(text):
                return int(text, 16)
            case str(tag), str(text) if tag in ("str", "float", "complex", *_BYTE_TYPES):
                return _from_bytes(tag, base64.b64decode(text, validate=True))
        raise corrupt(f"the description has the invalid item {shown(node)}")

    def decode_key(self, node: Any) -> Any:
        return plain_key(self.decode(node, MAX_DEPTH - 5))  # a key has a depth limit of its own

    def decode_standard(self, name: str, parts: list[Any]) -> Any:
        self.inside_values += 1
        if self.inside_values > _VALUE_DEPTH:
            raise depth_error()
        value = standard_values.put_together(name, [self.decode_key(part) for part in parts])
        self.inside_values -= 1
        return plain_key(value) if name == "slice" else value

    def decode_items(self, items: list[Any], depth: int) -> list[Any]:
        if depth >= MAX_DEPTH:
            raise depth_error()
        return [item if type(item) is int else self.decode(item, depth + 1) for item in items]

    def decode_dict(self, pairs: list[Any], depth: int) -> dict[Any, Any]:
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            raise corrupt("a dict in the description is not a list of pairs")
        items = self.decode_items([item for _, item in pairs], depth)
        found = dict(zip((self.decode_key(key) for key, _ in pairs), items, strict=True))
        if len(found) < len(pairs):
            raise corrupt("a dict in the description has a duplicate key")
        return found


def _has_attributes(node: Any) -> bool:
    return isinstance(node, dict) and ("attributes" in node or "record" in node)


def _attributed(tag: str, bare: Any, attributes: dict[Any, Any]) -> dict[Any, Any]:
    if tag == "record":
        is_valid = type(bare) is dict and bare.keys().isdisjoint(attributes)
        bare = Tagged("record", bare) if is_valid else None
    elif type(bare) in (list, tuple):
        bare = Tagged(type(bare).__name__, enumerate(bare))
    if not (isinstance(bare, dict) and all(is_loadable(name, kind_of(bare)) for name in attributes)):
        raise corrupt(f"the description has the invalid attributes {shown(list(attributes))}")
    bare.update({Attribute(name): value for name, value in attributes.items()})
    return bare


def _from_bytes(tag: str, data: bytes) -> Any:
    if tag == "str":
        return data.decode(errors="surrogatepass")
    if tag == "float":
        return struct.unpack("<d", data)[0]
    return complex(*struct.unpack("<dd", data)) if tag == "complex" else _BYTE_TYPES[tag](data)


def read_tree(description: dict[str, Any], arrays: dict[str, DenseRecord]) -> Tree:
    """The tree of records. Every array must have its place in it, so that none is dropped unseen."""
    decoder = _Decoder(description["tensors"], arrays)
    tree = decoder.decode(description["tree"], 0)
    if decoder.unclaimed:
        raise InteropValueError(
            f"The arrays {shown(list(decoder.unclaimed))} are not in the file's description, so another "
            "tool has changed it.",
            'Have that tool leave out the "interop" metadata.',
        )
    if decoder.unused:
        raise corrupt("the description has a tensor that is nowhere in its tree")
    return tree
