"""One tensor as DocArray's NdArrayProto, and the messages around it."""

import functools
import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import STANDARD_DTYPES, dtype_error
from interop._base.errors import InteropTypeError, InteropValueError, missing_package, type_name
from interop._core import Buffer
from interop._storage.failures import OWN_FORMAT, corrupt, shown
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import MemorySource
from interop._storage.limits import read_extents, read_json
from interop._storage.records.capture import canonical_entries, numbers_as_record
from interop._storage.records.tagged import without_attributes
from interop._storage.records.tensors import (
    DenseRecord,
    RaggedRecord,
    Record,
    SparseRecord,
    Write,
    array_record,
    raw_bytes,
    record_of,
)

_MAX_BYTES = 2**31 - 2**12  # protobuf's limit, less room for the other fields
_DENSE_CLASSES = {name: name for name in ("numpy", "torch", "tensorflow", "paddle")}
_SPARSE_CLASSES = {"numpy": "scipy", "torch": "torch", "tensorflow": "tensorflow"}
_BACKENDS = {**_DENSE_CLASSES, "scipy": "numpy", "list": "numpy"}
_WRITER = "interop_backend"  # a parameter that DocArray ignores, for frameworks that it has no name for
_METADATA = "interop_metadata"


@functools.cache
def _pool() -> Any:
    """Built in a pool of its own, so it suits any protobuf release and cannot clash with DocArray's."""
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2
    except ImportError as error:
        raise missing_package("protobuf", "A DocArray message or a Paddle inference model") from error
    field = descriptor_pb2.FieldDescriptorProto
    shape = {"name": "shape", "type": field.TYPE_UINT32, "label": field.LABEL_REPEATED}

    def nested(name: str, kind: str, **options: Any) -> dict[str, Any]:
        return {"name": name, "type": field.TYPE_MESSAGE, "type_name": kind, **options}

    def message(name: str, *fields: dict[str, Any], **options: Any) -> dict[str, Any]:
        numbered = [{"label": field.LABEL_OPTIONAL, "number": n, **f} for n, f in enumerate(fields, 1)]
        return {"name": name, "field": numbered, **options}

    messages = [
        message(
            "Dense",
            {"name": "buffer", "type": field.TYPE_BYTES},
            shape,
            {"name": "dtype", "type": field.TYPE_STRING},
        ),
        message("Sparse", nested("indices", ".Dense"), nested("values", ".Dense"), shape),
        message(
            "NdArrayProto",
            nested("dense", ".Dense", oneof_index=0),
            nested("sparse", ".Sparse", oneof_index=0),
            {"name": "cls_name", "type": field.TYPE_STRING},
            nested("parameters", ".google.protobuf.Struct"),
            oneof_decl=[{"name": "content"}],
        ),
        message(
            "Document",
            {"name": "id", "type": field.TYPE_STRING},
            nested("tensor", ".NdArrayProto", number=3),
            nested("embedding", ".NdArrayProto", number=16),
        ),
        message("Unknown"),
        message("DocumentArray", nested("docs", ".Document", label=field.LABEL_REPEATED)),
    ]
    file = descriptor_pb2.FileDescriptorProto(
        name="ndarray.proto", syntax="proto3", dependency=[struct_pb2.DESCRIPTOR.name], message_type=messages
    )
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def parse(kind: str, data: bytes) -> Any:
    descriptor = _pool().FindMessageTypeByName(kind)
    from google.protobuf import message, message_factory

    try:
        return message_factory.GetMessageClass(descriptor).FromString(data)
    except message.DecodeError as error:
        raise corrupt(f"it is not a whole {kind} message") from error


def unknown_fields(message: Any) -> set[int]:
    """The numbers of those that hold something."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    return {field.field_number for field in UnknownFieldSet(message) if field.data != b""}


def fields_of(data: bytes) -> defaultdict[int, list[Any]]:
    """The numbers and bytes in a message of any kind, by their field's number."""
    message = parse("Unknown", data)
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = defaultdict(list)
    for field in UnknownFieldSet(message):
        fields[field.field_number].append(field.data)
    return fields


def _read_dense(message: Any) -> DenseRecord:
    if not re.fullmatch(r"[<>|=]?[biufc]\d\d?|[a-z]{3,7}\d{0,3}", message.dtype):
        raise dtype_error(shown(message.dtype)) if message.dtype else corrupt("the message has no dtype")
    data = MemorySource(message.buffer)
    shape = read_extents(list(message.shape), "a shape")
    array = array_record(np.dtype(message.dtype), shape, False, data.size, lambda: data.take(0, data.size))
    if not isinstance(array, DenseRecord):
        raise dtype_error(array.dtype.name)
    return array


def _parameter(message: Any, name: str) -> str:
    fields = message.parameters.fields
    return str(fields[name].string_value) if name in fields else ""


def _read_sparse(message: Any) -> SparseRecord:
    stored, values = _read_dense(message.sparse.indices), _read_dense(message.sparse.values)
    indices = stored
    if message.cls_name != "torch":
        indices = DenseRecord(
            stored.dtype, stored.shape[::-1], lambda: Buffer.from_numpy(stored.fetch().to_numpy().T)
        )
    shape = read_extents(list(message.sparse.shape), "a sparse shape")
    return SparseRecord(shape, _parameter(message, "sparse_format") or "coo", values, indices)


def read(contents: Contents) -> Record:
    message = parse("NdArrayProto", contents.source.peek(0, 2**31))
    contents.reading.add_metadata(
        read_json((_parameter(message, _METADATA) or "{}").encode(), "its metadata")
    )
    return read_tensor(message)


def read_tensor(message: Any) -> Record:
    content = message.WhichOneof("content")
    # An unknown field could change what the values mean, as the quantisation of early releases did.
    if content is None or unknown_fields(getattr(message, content)):
        raise corrupt("it is not an NdArrayProto message that holds a tensor")
    if not message.cls_name or (message.cls_name == "scipy" and not _parameter(message, "sparse_format")):
        raise corrupt("the NdArrayProto message ends without its cls_name or sparse_format")
    record = _read_dense(message.dense) if content == "dense" else _read_sparse(message)
    record.backend = _parameter(message, _WRITER) or _BACKENDS.get(message.cls_name)
    return record


def _write_shape(message: Any, shape: tuple[int, ...]) -> None:
    if max(shape, default=0) >= 2**32:
        raise InteropValueError(
            f"An NdArrayProto's dimensions have 32 bits, and the shape is {shape}.", OWN_FORMAT
        )
    message.shape.extend(shape)


def _write_dense(message: Any, record: DenseRecord) -> None:
    _write_shape(message, record.shape)
    message.buffer, message.dtype = raw_bytes(record.fetch()).tobytes(), np.dtype(record.dtype).str


def _require_room(nbytes: int) -> None:
    if nbytes > _MAX_BYTES:
        raise InteropValueError(
            f"A protobuf message holds under 2 GiB, and this needs {nbytes:,} bytes.", OWN_FORMAT
        )


def _write_sparse(message: Any, record: SparseRecord) -> None:
    _write_shape(message.sparse, record.shape)
    name = _SPARSE_CLASSES.get(record.backend or "", "scipy")
    if name == "scipy" and (len(record.shape) != 2 or record.dtype == "float16"):
        name = "torch"  # DocArray would fail to make a SciPy matrix of it
    axes, values = canonical_entries(record)
    dtype = np.int32 if name == "scipy" and max(record.shape) < 2**31 else np.int64
    indices = record_of(Buffer.from_numpy(np.stack(axes, int(name != "torch"), dtype=dtype)))
    _require_room(indices.nbytes + values.nbytes)
    _write_dense(message.sparse.indices, indices)
    _write_dense(message.sparse.values, values)
    message.cls_name = name
    if name == "scipy" or record.layout == "csr":
        layout = record.layout if record.layout in ("csr", "csc", "bsr") else "coo"
        message.parameters.fields["sparse_format"].string_value = layout


def write(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
    tree = numbers_as_record(tree)
    if not isinstance(tree, Record):
        kind = type_name(without_attributes(tree))
        raise InteropTypeError(f"An NdArrayProto holds one tensor, and this is a {kind}.", OWN_FORMAT)
    if isinstance(tree, RaggedRecord):
        raise InteropTypeError("An NdArrayProto cannot hold a ragged tensor.", f"Pad it first. {OWN_FORMAT}")
    if tree.dtype not in STANDARD_DTYPES:
        raise InteropTypeError(
            f"An NdArrayProto has no dtype {tree.dtype}.", f"Cast it to float32. {OWN_FORMAT}"
        )
    message = parse("NdArrayProto", b"")
    if isinstance(tree, SparseRecord):
        _write_sparse(message, tree)
    else:
        _require_room(tree.nbytes)
        _write_dense(message.dense, tree)
        message.cls_name = _DENSE_CLASSES.get(tree.backend or "", "numpy")
    if tree.backend not in (None, _BACKENDS[message.cls_name]):
        message.parameters.fields[_WRITER].string_value = tree.backend
    if metadata:
        message.parameters.fields[_METADATA].string_value = json.dumps(metadata)
    write(message.SerializeToString(deterministic=True))
