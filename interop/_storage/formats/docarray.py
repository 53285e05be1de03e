"""DocArray's Document and DocumentArray, in their protobuf forms."""

from collections.abc import Iterable, Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._storage.failures import corrupt
from interop._storage.formats import protobuf
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import Reader, Source

_FIELD_NAMES = {
    2: "blob",
    **dict(enumerate(("text", "granularity", "adjacency", "parent_id", "weight", "uri", "modality"), 4)),
    **dict(enumerate(("mime_type", "offset", "location", "chunks", "matches"), 11)),
    **dict(enumerate(("tags", "scores", "evaluations", "_metadata"), 17)),
}


def _streamed(source: Source) -> Iterator[Any]:
    reader = Reader(source)
    for _ in range(int.from_bytes(reader.read(9)[1:], "big")):
        source.require(reader.tell(), 4)
        size = int.from_bytes(reader.read(4), "big")
        source.require(reader.tell(), size)
        yield protobuf.parse("Document", reader.read(size))
    if reader.tell() < source.size:
        raise corrupt("other data follows the DocumentArray")


def _read(documents: Iterable[Any], notes: list[str]) -> list[dict[str, Any]]:
    found, skipped = [], set[int]()
    for document in documents:
        skipped.update(protobuf.unknown_fields(document))
        fields = {"tensor": document.tensor, "embedding": document.embedding}
        tensors = {name: protobuf.read_tensor(x) if x.ByteSize() else None for name, x in fields.items()}
        found.append({"id": document.id, **tensors})
    if skipped:
        names = ", ".join(_FIELD_NAMES.get(number, f"number {number}") for number in sorted(skipped)[:32])
        notes.append(f"These fields of its documents were not read: {names}.")
    return found


def read_stream(contents: Contents) -> Tree:
    return _read(_streamed(contents.source), contents.reading.notes)


def read_document(contents: Contents) -> Tree:
    return _read([protobuf.parse("Document", contents.source.peek(0, 2**31))], contents.reading.notes)[0]


def read_array(contents: Contents) -> Tree:
    array = protobuf.parse("DocumentArray", contents.source.peek(0, 2**31))
    if protobuf.unknown_fields(array):
        raise corrupt("other data follows the DocumentArray")
    return _read(array.docs, contents.reading.notes)
