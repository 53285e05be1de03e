"""Paddle's tensors in their binary form, as in the .pdiparams of `paddle.jit.save`.

The file holds no names. Its tensors are the parameters of the program beside it, sorted by name.
"""

import struct
from collections.abc import Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropTypeError, InteropValueError
from interop._storage.failures import corrupt, shown
from interop._storage.formats.protobuf import fields_of
from interop._storage.io.boxes import record_at
from interop._storage.io.contents import Contents
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source
from interop._storage.limits import read_extents, read_json
from interop._storage.records.tensors import DenseRecord

SUFFIX = ".pdiparams"
_DTYPES = {
    **dict(enumerate(("bool", "int16", "int32", "int64", "float16", "float32", "float64"))),
    **dict(enumerate(("uint8", "int8", "bfloat16", "complex64", "complex128"), 20)),
    32: "float8_e4m3fn",
    33: "float8_e5m2",
}
_HEAD = struct.Struct("<IQII")  # a version, the levels of nested sequences, a version, a description's length
_DENSE_TENSOR = 7
_READ_WITH_PADDLE = "Read it with paddle.jit.load, and pass its state_dict() to interop.save."

Shapes = dict[str, list[int]]


def _tensors(source: Source) -> Iterator[DenseRecord]:
    offset = 0
    while offset < source.size:
        version, levels, inner_version, length = _HEAD.unpack(source.read(offset, _HEAD.size))
        if levels and not version and levels < 8:
            raise InteropValueError("It holds a Paddle tensor of nested sequences.", _READ_WITH_PADDLE)
        if version or levels or inner_version or length > 1024:
            raise corrupt(f"the Paddle tensor at offset {offset:,} has an invalid header")
        fields = fields_of(source.read(offset + _HEAD.size, length))
        if fields[1][0] not in _DTYPES:
            raise InteropTypeError(
                f"It holds Paddle's dtype number {shown(fields[1][0])}.", _READ_WITH_PADDLE
            )
        offset += _HEAD.size + length
        record = record_at(source, offset, _DTYPES[fields[1][0]], read_extents(fields[2], "a shape"))
        source.require(offset, record.nbytes)
        record.backend, offset = "paddle", offset + record.nbytes
        yield record


def _in_protobuf_program(data: bytes) -> Shapes:
    shapes = {}
    for block in fields_of(data)[1]:
        for variable in map(fields_of, fields_of(block)[3]):
            if any(variable[3]) and (kind := fields_of(variable[2][0]))[1] == [_DENSE_TENSOR]:
                shapes[variable[1][0].decode()] = fields_of(fields_of(kind[3][0])[1][0])[2]
    return shapes


def _in_json_program(data: bytes) -> Shapes:
    shapes = {}
    for operation in read_json(data, "its program")["program"]["regions"][0]["blocks"][0]["ops"]:
        match operation:
            case {"#": "p", "A": [_, _, _, str(name)], "O": result, "OA": [persistable, *_]} if persistable:
                shapes[name] = result["TT"]["D"][1]
            case {"#": "1.data", "A": attributes, "O": [result], "OA": marks} if _is_persistable(marks):
                shapes[_attribute(attributes, "name")] = result["TT"]["D"][1]
    return shapes


def _attribute(attributes: list[Any], name: str) -> Any:
    return next((entry["AT"]["D"] for entry in attributes if entry["N"] == name), None)


def _is_persistable(marks: list[Any]) -> bool:
    return any(mark["D"] for mark in _attribute(marks, "persistable") or ())


def _programs(place: Place) -> Iterator[tuple[str, Shapes]]:
    stem, folder = place.name.removesuffix(SUFFIX), place.parent
    for name in (f"{stem}.json", f"{stem}.pdmodel", *(["__model__", "model"] * ("params" in stem))):
        if folder.has(name):
            data = folder.inside(name, place).read()
            if not data.lstrip().startswith(b"{"):
                yield name, _in_protobuf_program(data)
            elif b'"program"' in data:
                yield name, _in_json_program(data)


def _fits(shape: list[int], record: DenseRecord) -> bool:
    """Older programs call a scalar a vector of one, and an axis of any length is -1."""
    given, stored = list(shape) or [1], record.shape or (1,)
    return len(given) == len(stored) and all(
        a == b or not 0 <= a < 2**63 for a, b in zip(given, stored, strict=True)
    )


def read(contents: Contents) -> Tree:
    tensors = list(_tensors(contents.source))
    if len(tensors) == 1 and not contents.name.endswith(SUFFIX):
        return tensors[0]  # as paddle.save writes with use_binary_format
    place, tried = (
        contents.leading_place("a Paddle model's weights, whose names are in the program beside it"),
        [],
    )
    for name, shapes in _programs(place):
        names = sorted(shapes)
        if len(names) == len(tensors) and all(map(_fits, map(shapes.__getitem__, names), tensors)):
            return dict(zip(names, tensors, strict=True))
        tried.append(name)
    stem = place.name.removesuffix(SUFFIX)
    raise InteropValueError(
        f"It is a Paddle model's weights, and its {len(tensors)} tensors "
        + (
            f"are not the parameters of the program {shown(tried[0])}."
            if tried
            else "have no names of their own."
        ),
        f"Put the program that was saved with it beside it, as {shown(stem + '.json')} or "
        f"{shown(stem + '.pdmodel')}.",
    )
