"""DocArray's Document and DocumentArray, in their protobuf forms."""

import re
from collections.abc import Iterator
from typing import Any

from interop._base.aliases import Tree
from interop._storage.failures import corrupt
from interop._storage.formats import protobuf
from interop._storage.formats.unreadable import TEXT, known_elsewhere
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import Reader, Source

_ID = rb"\x0a[\x80-\xff]?[\x01-\x7f][ -~\xc2-\xf4]"  # the first field, its length, and text
_DOCUMENT = re.compile(_ID)
_ARRAY = re.compile(rb"\x0a([\x80-\xff]{0,4}[\x01-\x7f])" + _ID)
_STREAM = b"\1\0\0\0\0"  # the version, and the start of a count of 8 bytes
_FIELD_NAMES = {
    2: "blob",
    **dict(enumerate(("text", "granularity", "adjacency", "parent_id", "weight", "uri", "modality"), 4)),
    **dict(enumerate(("mime_type", "offset", "location", "chunks", "matches"), 11)),
    **dict(enumerate(("tags", "scores", "evaluations", "_metadata"), 17)),
}


def _is_array(contents: Contents) -> bool:
    """An NdArrayProto can start alike, but goes on with another field."""
    if not (found := _ARRAY.match(contents.head)):
        return False
    length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
    return contents.source.peek(found.end(1) + length, 1) in (b"", b"\x0a")


def _is_document(head: bytes) -> object:
    return _DOCUMENT.match(head) and not protobuf.START.match(head)


def sniff(contents: Contents) -> object:
    head = contents.head
    if TEXT.match(head) or known_elsewhere(head):
        return False
    return (head.startswith(_STREAM) and len(head) > 8) or _is_array(contents) or _is_document(head)


def _streamed(source: Source) -> Iterator[Any]:
    reader = Reader(source)
    for _ in range(int.from_bytes(reader.read(9)[1:], "big")):
        source.require(reader.tell(), 4)
        size = int.from_bytes(reader.read(4), "big")
        source.require(reader.tell(), size)
        yield protobuf.parse("Document", reader.read(size))
    if reader.tell() < source.size:
        raise corrupt("other data follows the DocumentArray")


def read(contents: Contents) -> Tree:
    source, skipped = contents.source, set[int]()

    def read_document(document: Any) -> dict[str, Any]:
        skipped.update(protobuf.unknown_fields(document))
        tensors = {
            name: protobuf.read_tensor(getattr(document, name))
            if getattr(document, name).ByteSize()
            else None
            for name in ("tensor", "embedding")
        }
        return {"id": document.id, **tensors}

    tree: Tree
    if contents.head.startswith(_STREAM):
        tree = list(map(read_document, _streamed(source)))
    elif _is_document(contents.head):
        tree = read_document(protobuf.parse("Document", source.peek(0, 2**31)))
    else:
        array = protobuf.parse("DocumentArray", source.peek(0, 2**31))
        if protobuf.unknown_fields(array):
            raise corrupt("other data follows the DocumentArray")
        tree = list(map(read_document, array.docs))
    if skipped:
        names = ", ".join(_FIELD_NAMES.get(number, f"number {number}") for number in sorted(skipped)[:32])
        contents.reading.notes.append(f"These fields of its documents were not read: {names}.")
    return tree
