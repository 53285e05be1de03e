"""One zlib stream or Zstandard frame around a whole file."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from interop._base.errors import InteropValueError
from interop._storage.failures import corrupt, imported
from interop._storage.formats.detect import CODECS, kind_of, starts_as_safetensors
from interop._storage.io.contents import Contents
from interop._storage.io.random_access import MemorySource, Reader, Section, Source, new_bytes
from interop._storage.io.reading import Reading
from interop._storage.limits import STRUCTURE_ALLOWANCE, least_input, require_proportion
from interop._storage.native import safetensors
from interop._storage.records.tensors import CHUNK_BYTES, Write

_INPUT_BYTES = 1 << 18
_EMPTY_DEFLATE_BLOCK = b"\0\0\0\xff\xff"
_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"


def _zstandard() -> Any:
    return imported("zstandard", "Zstandard compression")


class Compressor:
    """Pads its output where a reader would otherwise take it for a decompression bomb."""

    def __init__(self, codec: Any, write: Write) -> None:
        if not (isinstance(codec, str) and codec in CODECS):
            raise InteropValueError(f"compress={codec!r} is not a codec.", 'Use "zlib", "zstd" or None.')
        self.codec, self.output = codec, write
        self.engine = (
            zlib.compressobj()
            if codec == "zlib"
            else _zstandard().ZstdCompressor(write_checksum=True).compressobj()
        )
        self.taken = self.given = self.header = 0

    def _give(self, data: bytes) -> None:
        self.output(data)
        self.given += len(data)

    def write(self, data: Any) -> None:
        if not self.taken and starts_as_safetensors(bytes(data[:9])):
            self.header = safetensors.header_end(bytes(data[:8]))
        self.taken += len(data)
        self._give(self.engine.compress(data))

    def finish(self) -> None:
        needed = max(least_input(self.taken), least_input(self.header, STRUCTURE_ALLOWANCE))
        if self.codec == "zlib":
            self._give(self.engine.flush(zlib.Z_SYNC_FLUSH))
            self._give(_EMPTY_DEFLATE_BLOCK * -((self.given - needed) // len(_EMPTY_DEFLATE_BLOCK)))
        self._give(self.engine.flush())
        if (missing := needed - self.given) > 0:
            self._give(_SKIPPABLE_FRAME + missing.to_bytes(4, "little") + bytes(missing))


def _inflate(source: Source) -> Iterator[bytes]:
    engine, offset = zlib.decompressobj(), 0
    while not engine.eof:
        data = engine.unconsumed_tail
        if not data:
            data = source.peek(offset, _INPUT_BYTES)
            offset += len(data)
        chunk = engine.decompress(data, CHUNK_BYTES)
        if not (data or chunk or engine.eof):
            raise corrupt("the zlib stream stops early")
        yield chunk
    if engine.unused_data or offset < source.size:
        raise corrupt("other data follows the zlib stream")


def _frame_size(source: Source) -> int:
    """Found from the block headers, since zstandard's bounded reader does not notice a missing end."""
    zstandard, head = _zstandard(), source.peek(0, 18)
    reader, last = Reader(source), False
    reader.seek(zstandard.frame_header_size(head))
    while not last:
        if len(field := reader.read(3)) < 3:
            raise corrupt("the Zstandard frame stops early")
        block = int.from_bytes(field, "little")
        last, is_run = bool(block & 1), block >> 1 & 3 == 1
        reader.seek(1 if is_run else block >> 3, 1)
    size = reader.tell() + 4 * bool(zstandard.get_frame_parameters(head).has_checksum)
    source.require(0, size)
    padding = source.size - size - 8
    if size < source.size and (
        padding < 0 or source.read(size, 8) != _SKIPPABLE_FRAME + padding.to_bytes(4, "little")
    ):
        raise corrupt("other data follows the Zstandard frame")
    return size


def _unzstd(source: Source) -> Iterator[bytes]:
    stream = _zstandard().ZstdDecompressor().stream_reader(Reader(Section(source, 0, _frame_size(source))))
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk


def _chunks(source: Source, codec: str) -> Iterator[bytes]:
    return _inflate(source) if codec == "zlib" else _unzstd(source)


def _expanded_size(source: Source, codec: str, wanted: str | None) -> int:
    """From a safetensors header, or else by counting. Neither keeps the data."""
    chunks, head = _chunks(source, codec), bytearray()

    def read_up_to(count: int) -> Source:
        while len(head) < count and (chunk := next(chunks, None)) is not None:
            head.extend(chunk)
        return MemorySource(head[:count])

    start = Contents(read_up_to(1 << 12), Reading(format=wanted))
    # What is not read is refused by its start, but for a zip archive, whose directory is at its end.
    kind = None if start.is_zip else kind_of(start)
    if kind == "safetensors":
        length = safetensors.header_end(bytes(head[:8]))
        require_proportion(length, source.size, STRUCTURE_ALLOWANCE)
        return safetensors.read_header(read_up_to(length)).size
    if kind in CODECS:
        raise InteropValueError("It is compressed twice.", "Undo one layer first.")
    size = len(head)
    for chunk in chunks:
        size += len(chunk)
        require_proportion(size, source.size)
    return size


def _expand(source: Source, codec: str, wanted: str | None) -> Source:
    size = _expanded_size(source, codec, wanted)
    require_proportion(size, source.size)
    out, offset = new_bytes(size), 0
    for chunk in _chunks(source, codec):
        if offset + len(chunk) > size:
            raise corrupt(
                f"it expands past the {size:,} bytes that it declares, as a decompression bomb does"
            )
        out[offset : offset + len(chunk)] = np.frombuffer(chunk, np.uint8)
        offset += len(chunk)
    return MemorySource(out[:offset], private=True)


def unwrapped(contents: Contents) -> tuple[Contents, str]:
    """The contents without any compression, and their kind."""
    if (kind := kind_of(contents)) not in CODECS:
        return contents, kind
    inner = Contents(
        _expand(contents.source, kind, contents.reading.format), contents.reading, contents.place
    )
    return inner, kind_of(inner)
