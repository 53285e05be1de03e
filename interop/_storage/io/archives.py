"""Zip archives, whose stored members are read or mapped in place."""

import struct
import zipfile
import zlib

import numpy as np

from interop._base.aliases import Array
from interop._base.errors import InteropValueError
from interop._storage.failures import corrupt, shown
from interop._storage.io.random_access import MemorySource, Reader, Section, Source, new_bytes
from interop._storage.limits import STRUCTURE_ALLOWANCE, require_proportion
from interop._storage.records.tensors import CHUNK_BYTES

_LOCAL_HEADER = struct.Struct("<4s22xHH")
# The Zip64 end record, its locator with the record's offset, and the plain end record.
_ZIP64_END = struct.Struct("<4s52x4s4xQ4x4s18x")


def _start_of_last(source: Source) -> int:
    """Where the last of several Zip64 archives in a row starts, or 0. Its offsets count from there."""
    position = source.size - _ZIP64_END.size
    if position < 0:
        return 0
    record, locator, offset, end = _ZIP64_END.unpack(source.read(position, _ZIP64_END.size))
    is_whole = (record, locator, end) == (b"PK\6\6", b"PK\6\7", b"PK\5\6") and offset < position
    return position - offset if is_whole and source.read(position - offset, 4) == b"PK\3\4" else 0


def _open_last(source: Source) -> tuple[zipfile.ZipFile, int]:
    """The archive that ends the source, and how many bytes before it were cut off."""
    try:
        return zipfile.ZipFile(Reader(source)), 0
    except zipfile.BadZipFile:
        # Only some releases of zipfile find a Zip64 archive that follows other data.
        if not (start := _start_of_last(source)):
            raise
    return zipfile.ZipFile(Reader(Section(source, start, source.size - start))), start


class Archive:
    def __init__(self, source: Source) -> None:
        try:
            self.zip, skipped = _open_last(source)
        except zipfile.BadZipFile as error:
            raise corrupt("it starts as a zip archive, but its directory is missing or damaged") from error
        source = Section(source, skipped, source.size - skipped) if skipped else source
        self.source = source
        files = [info for info in self.zip.infolist() if not info.filename.endswith("/")]
        self.members = {info.filename: info for info in files}
        if len(self.members) < len(files):
            raise corrupt("the archive has two members of one name")
        ordered = sorted(files, key=lambda info: info.header_offset)
        offsets = [*(info.header_offset for info in ordered), source.size]
        self.first_offset = skipped + min((info.header_offset for info in self.zip.infolist()), default=0)
        self._ends = {info.filename: end for info, end in zip(ordered, offsets[1:], strict=True)}
        self._starts: dict[str, int] = {}
        for info in ordered:
            if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InteropValueError(
                    f"The archive's member {shown(info.filename)} is encrypted, or compressed by a method "
                    "other than deflate.",
                    "Unzip it and zip it again plainly.",
                )
            self._require_room(info, info.header_offset + _LOCAL_HEADER.size)
        require_proportion(sum(info.file_size for info in files), source.size)

    def _require_room(self, info: zipfile.ZipInfo, start: int) -> None:
        self.source.require(start, info.compress_size)
        if start + info.compress_size > self._ends[info.filename]:
            raise corrupt(f"the archive's member {shown(info.filename)} overlaps another")

    def _stored_at(self, name: str) -> int | None:
        """Where a member's bytes are, unless it is compressed. Finding out can cost a request."""
        info = self.members[name]
        is_stored = info.compress_type == zipfile.ZIP_STORED
        if name not in self._starts:
            magic, *lengths = _LOCAL_HEADER.unpack(self.source.read(info.header_offset, _LOCAL_HEADER.size))
            if magic != b"PK\3\4" or (is_stored and info.file_size != info.compress_size):
                raise corrupt(f"the archive's entry for {shown(name)} is damaged")
            self._require_room(info, start := info.header_offset + _LOCAL_HEADER.size + sum(lengths))
            self._starts[name] = start
        return self._starts[name] if is_stored else None

    def size(self, name: str) -> int:
        if name not in self.members:
            raise corrupt(f"the archive lacks its member {shown(name)}")
        return self.members[name].file_size

    def head(self, name: str, count: int) -> bytes:
        if (start := self._stored_at(name)) is not None:
            return self.source.read(start, min(count, self.size(name)))
        with self.zip.open(name) as member:
            return member.read(count)

    def take(self, name: str, skip: int = 0) -> Array:
        """A member's bytes after the first `skip`. Mapped ones are not touched, and so not verified."""
        count = self.size(name) - skip
        if (start := self._stored_at(name)) is not None:
            data = self.source.take(start + skip, count)
            if not self.source.mapped:
                self._verify(name, zlib.crc32(data.data, zlib.crc32(self.head(name, skip))))
            return data
        data = new_bytes(count)
        with self.zip.open(name) as member:
            member.read(skip)
            for start in range(0, count, CHUNK_BYTES):
                part = data[start : start + CHUNK_BYTES]
                chunk = member.read(len(part))
                if len(chunk) < len(part):
                    raise corrupt(f"the archive's member {shown(name)} is shorter than it claims")
                part[:] = np.frombuffer(chunk, np.uint8)
        return data

    def is_compressed(self, name: str) -> bool:
        return self.members[name].compress_type != zipfile.ZIP_STORED

    def section(self, name: str) -> Source:
        """A member that is to be read in parts, which leaves a stored one unverified."""
        if (start := self._stored_at(name)) is None:
            return MemorySource(self.take(name), private=True)
        return Section(self.source, start, self.size(name))

    def verify(self, name: str) -> None:
        """Checks a stored member a chunk at a time."""
        section, checksum = self.section(name), 0
        for start in range(0, section.size, CHUNK_BYTES):
            checksum = zlib.crc32(section.take(start, min(CHUNK_BYTES, section.size - start)).data, checksum)
        self._verify(name, checksum)

    def _verify(self, name: str, checksum: int) -> None:
        if self.members[name].CRC not in (0, checksum):  # torch can be told to write none
            raise corrupt(f"the archive's member {shown(name)} fails its checksum")

    def structure(self, name: str) -> Source:
        """A member that is to be parsed into Python objects."""
        require_proportion(self.size(name), self.source.size, STRUCTURE_ALLOWANCE)
        data = self.take(name)
        if self.source.mapped:
            self._verify(name, zlib.crc32(data.data))
        return MemorySource(data)
