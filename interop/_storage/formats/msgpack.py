"""Flax's MessagePack files, through msgpack."""

from typing import Any

from interop._base.aliases import Tree
from interop._base.dtypes import KNOWN_DTYPES
from interop._base.errors import MAX_DEPTH, InteropValueError, depth_error
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt, imported, shown
from interop._storage.io.boxes import record_at
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import MemorySource, Reader, Section, Source
from interop._storage.limits import read_extents
from interop._storage.records.paths import leaves
from interop._storage.records.tensors import DenseRecord, concatenated, written_by_jax

_CONTAINER = rb"(?:[\x81-\x9f]|[\xdc\xde]..|[\xdd\xdf]\0...)"
_TEXT_KEYED = rb"(?:[\x81-\x8f]|\xde..|\xdf\0...)(?:[\xa1-\xbf]|\xd9.)[^\0-\x1f]"
_NUMPY = rb"(?:\xc7.|\xc8..|\xc9....|[\xd7\xd8])[\x01\x03]\x93"
# A map whose first key is text, an array alone or early in a container, or an empty container.
START = rb"%b|(?:%b.*?)?%b|[\x80\x90]\Z" % (_TEXT_KEYED, _CONTAINER, _NUMPY)

_ARRAY, _COMPLEX, _SCALAR, _TUPLE = 1, 2, 3, 4  # Flax's extension types, and one of Orbax's
_PLACEHOLDER = "PLACEHOLDER://"
_MAPS, _LISTS = {*range(0x80, 0x90), 0xDE, 0xDF}, {*range(0x90, 0xA0), 0xDC, 0xDD}
_LENGTH_BYTES = {0xC8: 2, 0xC9: 4}  # of the extensions that are long enough to leave in the file
_DATA_HEADER_BYTES = {0xC4: 2, 0xC5: 3, 0xC6: 5}
_CHUNKED = "__msgpack_chunked_array__"


def _unpacker(source: Source, **options: Any) -> Any:
    # The buffer's size also bounds every length that the data claims.
    room = min(max(source.size, 1 << 10), 2**31 - 1)
    unpacker = imported("msgpack", "A Flax MessagePack file").Unpacker
    return unpacker(Reader(source), read_size=1 << 10, max_buffer_size=room, **options)


def _array(source: Source) -> Any:
    """The payload is a list of the shape, the dtype's name and the bytes."""
    fields = _unpacker(source)
    count = fields.read_array_header()
    shape, dtype = read_extents(fields.unpack(), "a shape"), fields.unpack()
    start = fields.tell() + _DATA_HEADER_BYTES[source.read(fields.tell(), 1)[0]]
    size = source.size - start
    if count != 3 or not isinstance(dtype, str):
        raise corrupt("an array is not a shape, a dtype and bytes")
    if dtype not in KNOWN_DTYPES:
        return Opaque("numpy.ndarray", (shape, dtype, "C"), record_at(source, start, "uint8", (size,)))
    record = record_at(source, start, dtype, shape)
    if record.nbytes != size:
        raise corrupt(f"a {dtype} array of shape {shape} does not have the size of its {size:,} bytes")
    return written_by_jax(record)


def _extension(code: int, source: Source, depth: int) -> Any:
    if code == _TUPLE and source.size and source.read(0, 1)[0] in _LISTS:
        return tuple(parse(source, depth))
    if code == _COMPLEX:
        return complex(*map(float, _unpacker(source).unpack()))
    if code not in (_ARRAY, _SCALAR):
        return Opaque("msgpack.ExtType", (code, source.read(0, source.size)))
    array = _array(source)
    is_scalar = code == _SCALAR and isinstance(array, DenseRecord) and not array.shape
    return array.fetch().to_numpy()[()] if is_scalar else array


class _Parser:
    """Steps through the containers itself, so that the arrays stay in the file until they are needed."""

    def __init__(self, source: Source) -> None:
        self.source, self.peeker = source, Reader(source)
        self._restart(0)

    def _restart(self, offset: int) -> None:
        self.start = offset
        self.unpacker = _unpacker(
            Section(self.source, offset, self.source.size - offset),
            timestamp=1,
        )

    @property
    def position(self) -> int:
        return self.start + int(self.unpacker.tell())

    def value(self, depth: int) -> Any:
        self.peeker.seek(at := self.position)
        if not (first := self.peeker.read(1)):
            raise corrupt("the MessagePack data stops early")
        kind = first[0]
        if kind in _LENGTH_BYTES:
            header = self.source.read(at + 1, _LENGTH_BYTES[kind] + 1)
            payload = Section(self.source, at + 1 + len(header), int.from_bytes(header[:-1], "big"))
            self._restart(payload.start + payload.size)
            return _extension(header[-1], payload, depth)
        if kind not in _MAPS and kind not in _LISTS:
            found = self.unpacker.unpack()  # a tuple is a short extension
            return _extension(found[0], MemorySource(found[1]), depth) if isinstance(found, tuple) else found
        if depth >= MAX_DEPTH:
            raise depth_error()
        if kind in _LISTS:
            return [self.value(depth + 1) for _ in range(self.unpacker.read_array_header())]
        pairs = [
            (self.value(depth + 1), self.value(depth + 1)) for _ in range(self.unpacker.read_map_header())
        ]
        if not all(isinstance(key, str | bytes | int) for key, _ in pairs) or len(dict(pairs)) < len(pairs):
            raise corrupt("a map's keys are not distinct names or numbers")
        return _interpreted(dict(pairs))


def _interpreted(found: dict[Any, Any]) -> Any:
    if found.get("driver") == "zarr" and "kvstore" in found:
        raise InteropValueError(
            "It is a checkpoint of T5X or of the earliest Orbax, which describes its arrays for TensorStore.",
            "Restore it with the library that wrote it, and pass the tree to interop.save.",
        )
    if _CHUNKED not in found:
        return found
    shape, chunks = ([found[name][str(i)] for i in range(len(found[name]))] for name in ("shape", "chunks"))
    return written_by_jax(concatenated("a chunked array", chunks, read_extents(shape, "a shape")))


def placeholder(node: Any) -> str | None:
    """The name under which Orbax keeps this value in another file, if it does."""
    return (
        node.removeprefix(_PLACEHOLDER) if isinstance(node, str) and node.startswith(_PLACEHOLDER) else None
    )


def parse(source: Source, depth: int = 0) -> Tree:
    parser = _Parser(source)
    tree = parser.value(depth)
    if parser.position < source.size:
        raise corrupt("other data follows the MessagePack value")
    return tree


def read(contents: Contents) -> Tree:
    tree = parse(contents.source)
    for _, leaf in leaves(tree):
        if (name := placeholder(leaf)) is not None:
            raise InteropValueError(
                f"It is one piece of an Orbax checkpoint, which keeps {shown(name)} in another file.",
                "Pass the checkpoint's folder.",
            )
    return tree
