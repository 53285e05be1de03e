"""The order in which Keras wrote the members of an HDF5 group, which is the model's.

h5py gives only the alphabetical one. The first is in the group's heap of names, or for the older .h5 in an
attribute of strings, which HDF5 crashes on if they are damaged. So both are read here, from the bytes.
"""

import contextlib
import re
import struct
from collections.abc import Iterator

from interop._base.errors import InteropError
from interop._storage.io.random_access import Source

_ATTRIBUTE, _CONTINUATION, _SYMBOL_TABLE = 0x0C, 0x10, 0x11
_LARGEST = 1 << 24  # of all the blocks that are read for one group
_STRING, _VARIABLE_LENGTH = 3, 9


def _padded(size: int) -> int:
    return size + -size % 8


class _Group:
    """In HDF5's oldest layout, which is h5py's default. Addresses count from the start of `source`."""

    def __init__(self, source: Source) -> None:
        self.source, self.room = source, _LARGEST
        self.collections: dict[int, dict[int, bytes]] = {}

    def read(self, address: int, size: int) -> bytes:
        self.room -= size + 64
        if self.room < 0:
            raise ValueError
        return self.source.read(address, size)

    def messages(self, address: int) -> Iterator[tuple[int, bytes]]:
        version, size = struct.unpack("<B7xI", self.read(address, 12))
        blocks = [(address + 16, size)] if version == 1 else []
        for start, size in blocks:
            block, at = self.read(start, size), 0
            while at + 8 <= size:
                kind, length = struct.unpack_from("<HH", block, at)
                body, at = block[at + 8 : at + 8 + length], at + 8 + length
                if kind == _CONTINUATION:
                    blocks.append(struct.unpack_from("<QQ", body))
                yield kind, body

    def heap_names(self, symbol_table: bytes) -> list[bytes]:
        size, start = struct.unpack("<8xQ8xQ", self.read(struct.unpack_from("<8xQ", symbol_table)[0], 32))
        return self.read(start, size).split(b"\0")

    def collection(self, address: int) -> dict[int, bytes]:
        """A global heap's objects, by their index."""
        if address not in self.collections:
            block, at = self.read(address, struct.unpack("<8xQ", self.read(address, 16))[0]), 16
            objects = self.collections[address] = {}
            while at + 16 <= len(block) and (entry := struct.unpack_from("<H6xQ", block, at))[0]:
                objects[entry[0]], at = block[at + 16 : at + 16 + entry[1]], at + 16 + _padded(entry[1])
        return self.collections[address]

    def layer_names(self, attribute: bytes) -> tuple[int, list[bytes]] | None:
        """Keras splits a long list into the attributes layer_names0, layer_names1 and so on."""
        version, *sizes = struct.unpack_from("<BxHHH", attribute)
        found = re.fullmatch(rb"layer_names(\d{0,6})\0", attribute[8 : 8 + sizes[0]])
        if version != 1 or not found:
            return None
        kind, size = struct.unpack_from("<B3xI", attribute, 8 + _padded(sizes[0]))
        data = attribute[8 + sum(map(_padded, sizes)) :]
        if kind & 15 == _VARIABLE_LENGTH:
            references = struct.iter_unpack("<IQI", data[: len(data) // 16 * 16])
            names = [self.collection(heap)[index] for length, heap, index in references if length]
        else:
            names = [data[at : at + size] for at in range(0, len(data), size)] if kind & 15 == _STRING else []
        return int(found[1] or 0), [name.rstrip(b"\0").partition(b"/")[0] for name in names]

    def written_order(self, address: int) -> list[bytes]:
        messages = list(self.messages(address))
        lists = filter(None, (self.layer_names(body) for kind, body in messages if kind == _ATTRIBUTE))
        heaps = [self.heap_names(body) for kind, body in messages if kind == _SYMBOL_TABLE]
        return [name for names in (*(names for _, names in sorted(lists)), *heaps) for name in names]


def in_written_order(names: list[str], source: Source, address: int) -> list[str]:
    """Where the file does not say it, numbers in names count by their value."""
    written: list[bytes] = []
    if len(names) > 1:
        with contextlib.suppress(InteropError, LookupError, ValueError, struct.error):
            written = _Group(source).written_order(address)
    places = {name: place for place, name in reversed(list(enumerate(written)))}

    def key(name: str) -> tuple[int, str]:
        natural = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
        return places.get(name.encode(errors="surrogateescape"), len(written)), natural

    return sorted(names, key=key)
