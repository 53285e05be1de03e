"""What every kind of URL shares: ranges of a file, and copies on this machine."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from interop._base.aliases import Array
from interop._base.errors import MAX_DEPTH, InteropValueError, depth_error
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source, open_source
from interop._storage.io.reading import Reading
from interop._storage.records.tensors import Write

_SELECTING_BLOCK, _BLOCK, _LARGEST_REQUEST = 1 << 14, 1 << 20, 1 << 25
_KEPT_BLOCKS = 32


class RemotePlace(Place):
    """A subclass moves the bytes."""

    def download(self, file: IO[bytes]) -> None:
        """Gets the whole file, in one request."""
        raise NotImplementedError

    def upload(self, path: str) -> None:
        """Returns only if the server has stored the file."""
        raise NotImplementedError

    def open_in_ranges(self, reading: Reading, block: int) -> Source:
        """Or whole, if the server gives no way to tell that two ranges are of one version."""
        raise NotImplementedError

    def _holds(self, place: Place, index: Place | None) -> bool:
        return True

    def open(self, reading: Reading) -> Source:
        if reading.mapped:
            raise InteropValueError("mmap=True needs a file on disk.", "Download it, or leave mmap out.")
        return self.open_in_ranges(reading, _SELECTING_BLOCK if reading.selection else _BLOCK)

    def on_disk(self, reading: Reading, prefix: str = "") -> tuple[str, int]:
        copy = Place(reading.stack.enter_context(tempfile.TemporaryDirectory(prefix="interop-")))
        entries = [entry for entry in self.entries().items() if entry[0].startswith(prefix)]
        if not entries:
            raise OSError(None, "The server does not list the folder, and this format needs all of its files")
        for name, is_folder in entries:
            place, target = self.inside(name), copy.inside(name).path
            if name.count("/") > MAX_DEPTH:
                raise depth_error()
            if is_folder:
                os.makedirs(target)
                entries += [(f"{name}/{child}", is_inner) for child, is_inner in place.entries().items()]
            else:
                assert isinstance(place, RemotePlace)
                with open(target, "wb") as file:
                    place.download(file)
        return copy.on_disk(reading)

    @contextlib.contextmanager
    def uploading(self) -> Iterator[Write]:
        """Nothing is sent until the file is whole, since closing a remote file publishes it."""
        with contextlib.suppress(PermissionError):  # a writer need not have the right to look
            if self.named_as_folder or self.is_folder():
                raise IsADirectoryError(errno.EISDIR, "It is a folder. Add a file name.")
        with tempfile.TemporaryDirectory(prefix="interop-") as folder:
            with open(path := os.path.join(folder, "upload"), "wb") as file:
                yield file.write
            self.upload(path)


def scratch_file(reading: Reading) -> IO[bytes]:
    return reading.stack.enter_context(tempfile.TemporaryFile(prefix="interop-"))


def source_of(file: IO[bytes], reading: Reading) -> Source:
    file.seek(0)
    return open_source(getattr(file, "file", file), reading.stack, mapped=reading.mapped)


class RangedSource(Source):
    """Small reads share a request by going through blocks. Large ones ask for just their own bytes."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, block: int, start: bytes = b"") -> None:
        """`fetch` gives some or all of the bytes between two offsets. `start` may be the first block."""
        self.fetch, self.size, self.block = fetch, size, block
        self.blocks = {0: start} if len(start) == min(block, size) else {}

    def _block_at(self, start: int) -> bytes:
        if start not in self.blocks:
            if len(self.blocks) == _KEPT_BLOCKS:
                del self.blocks[next(iter(self.blocks))]
            self.blocks[start] = self._range(start, min(start + self.block, self.size))
        return self.blocks[start]

    def _range(self, start: int, end: int) -> bytes:
        parts = []
        while start < end:
            parts.append(self.fetch(start, end))
            if not 0 < len(parts[-1]) <= end - start:
                raise OSError(None, f"{end - start:,} bytes were asked for, and {len(parts[-1]):,} arrived")
            start += len(parts[-1])
        return b"".join(parts)

    def fill(self, offset: int, out: Array) -> None:
        while len(out):
            if len(out) >= self.block:
                data, skipped = self._range(offset, offset + min(len(out), _LARGEST_REQUEST)), 0
            else:
                data, skipped = self._block_at(offset - offset % self.block), offset % self.block
            part = np.frombuffer(data, np.uint8)[skipped:][: len(out)]
            out[: len(part)] = part
            offset, out = offset + len(part), out[len(part) :]
