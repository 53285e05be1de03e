"""Writes a zip archive from front to back, with each tensor aligned so that it can be mapped."""

import struct
import zipfile
from collections.abc import Mapping
from typing import Any

from interop._storage.records.tensors import ALIGNMENT, DenseRecord, Write, write_values

_ZIP64_FROM = 1 << 30
Member = tuple[bytes, DenseRecord | None]  # its first bytes, and the tensor whose values follow


class _Output:
    """What zipfile needs of a file that cannot seek."""

    def __init__(self, write: Write) -> None:
        self.output, self.position = write, 0

    def write(self, data: Any) -> int:
        self.output(data)
        self.position += len(data)
        return len(data)

    def tell(self) -> int:
        return self.position

    def flush(self) -> None:
        """The destination is flushed by whoever opened it."""


def write_zip(members: Mapping[str, Member], write: Write, comment: bytes = b"") -> None:
    output: Any = _Output(write)
    with zipfile.ZipFile(output, "w") as archive:
        archive.comment = comment
        try:
            for name, (head, record) in members.items():
                _write_member(archive, output.position, name, head, record)
        except BaseException:
            output.output = len  # a directory would make what has been written pass for a whole archive
            raise


def _write_member(
    archive: zipfile.ZipFile, position: int, name: str, head: bytes, record: DenseRecord | None
) -> None:
    info, is_large = zipfile.ZipInfo(name), len(head) + (record.nbytes if record else 0) >= _ZIP64_FROM
    if record:
        # The local header has 30 bytes, the name, 4 to introduce the padding, and 20 for Zip64.
        padding = -(position + 34 + len(name.encode()) + 20 * is_large + len(head)) % ALIGNMENT
        info.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
    with archive.open(info, "w", force_zip64=is_large) as member:
        if head:
            member.write(head)
        if record:
            write_values(record, member.write)
