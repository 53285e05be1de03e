"""Random access to the bytes of a file, a mapping, a stream or a block of memory."""

import contextlib
import errno
import io
import mmap
import os
import stat
import sys
import threading
from typing import Any

import numpy as np

from interop._base import memory
from interop._base.aliases import Array
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.threads import in_threads
from interop._convert import copied
from interop._core import Buffer, allocate, threads_for
from interop._storage.failures import corrupt
from interop._storage.records.tensors import ALIGNMENT, CHUNK_BYTES

# Without it, Linux refuses a private mapping that is larger than memory. Python names it from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def new_bytes(count: int) -> Array:
    return allocate((count,), "uint8").to_numpy()


class Source:
    size: int
    mapped = False  # `take` then touches no data

    def fill(self, offset: int, out: Array) -> None:
        raise NotImplementedError

    def require(self, offset: int, count: int) -> None:
        if offset < 0 or count < 0 or offset + count > self.size:
            raise corrupt(f"{count:,} bytes are needed at offset {offset:,}, and it ends at {self.size:,}")

    def read(self, offset: int, count: int) -> bytes:
        self.require(offset, count)
        out = np.empty(count, np.uint8)
        self.fill(offset, out)
        return out.tobytes()

    def peek(self, offset: int, count: int) -> bytes:
        """Like `read`, but stops at the end."""
        offset = min(offset, self.size)
        return self.read(offset, min(count, self.size - offset))

    def take(self, offset: int, count: int) -> Array:
        """Writable bytes for a result to keep. Writes never reach the original."""
        self.require(offset, count)
        out = new_bytes(count)
        self.fill(offset, out)
        return out


class MemorySource(Source):
    """With `private`, nothing else uses the memory, so results may share it."""

    def __init__(self, data: Any, *, private: bool = False) -> None:
        self.data, self.private = np.frombuffer(data, np.uint8), private
        self.size, self.mapped = len(self.data), isinstance(data, mmap.mmap) and private

    def fill(self, offset: int, out: Array) -> None:
        copied(Buffer.from_numpy(self.data[offset : offset + len(out)]), into=Buffer.from_numpy(out))

    def take(self, offset: int, count: int) -> Array:
        self.require(offset, count)
        part = self.data[offset : offset + count]
        shares = self.mapped or (self.private and part.ctypes.data % ALIGNMENT == 0)
        return part if shares else super().take(offset, count)


class Section(Source):
    """A part of another source."""

    def __init__(self, whole: Source, start: int, size: int) -> None:
        whole.require(start, size)
        self.whole, self.start, self.size, self.mapped = whole, start, size, whole.mapped

    def fill(self, offset: int, out: Array) -> None:
        self.whole.fill(self.start + offset, out)

    def take(self, offset: int, count: int) -> Array:
        self.require(offset, count)
        return self.whole.take(self.start + offset, count)


class _FileSource(Source):
    """Large reads are split between threads, since faulting in fresh pages is most of their cost."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.size = descriptor, os.fstat(descriptor).st_size
        self._moving = threading.Lock()

    def fill(self, offset: int, out: Array) -> None:
        count = threads_for(len(out))
        step = max(-(-len(out) // count), 1)
        starts = range(0, len(out), step)
        in_threads(lambda start: self._fill_part(offset + start, out[start : start + step]), starts, count)

    def _fill_part(self, offset: int, out: Array) -> None:
        while len(out):
            count = self._read_at(offset, out[: 1 << 30].data)
            if not count:
                raise corrupt("the file shrank while it was read")
            offset, out = offset + count, out[count:]

    def _read_at(self, offset: int, out: memoryview) -> int:
        if sys.platform != "win32":
            return os.preadv(self.descriptor, [out], offset)
        # Windows reads only at the file's position, which its owner expects to find at the end.
        with self._moving, io.FileIO(self.descriptor, closefd=False) as file:
            file.seek(offset)
            try:
                return file.readinto(out)
            finally:
                file.seek(self.size)


class _RawReader(io.RawIOBase):
    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.source.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "It points before its own start")  # zipfile probes for this
        self.position = position
        return position

    def readinto(self, out: Any) -> int:
        data = self.source.peek(self.position, len(out))
        out[: len(data)] = data
        self.position += len(data)
        return len(data)


class Reader(io.BufferedReader):
    """A source as a file object, for parsers that want one."""

    def __init__(self, source: Source) -> None:
        super().__init__(_RawReader(source))
        self.size = source.size

    def read(self, count: int | None = -1, /) -> bytes:
        # The base class allocates whatever length it is asked for.
        return super().read(self.size if count is None or count < 0 else min(count, self.size))


def is_path(given: object) -> bool:
    return isinstance(given, str | bytes | os.PathLike)


def require_binary_file(given: Any, method: str, bytes_call: str) -> None:
    """Refuses what is neither a path nor a binary file object with this method."""
    if isinstance(given, bytes) and (b"\0" in given or len(given) > 4096):
        raise InteropTypeError("These bytes are data, not a path.", f"Use interop.{bytes_call} for bytes.")
    if is_path(given):
        return
    if not hasattr(given, method):
        raise InteropTypeError(
            f"The first argument must be a path or a binary file object, and it is a {type_name(given)}.",
            f"For bytes, use interop.{bytes_call}.",
        )
    if isinstance(getattr(given, "file", given), io.TextIOBase):
        raise InteropTypeError("The file is open in text mode.", f'Open it with "{method[0]}b".')
    able = getattr(given, "readable" if method == "read" else "writable", None)
    # Subclasses of the raw base class often define only the method itself, and inherit a "no".
    in_use = isinstance(getattr(given, "raw", given), io.FileIO)
    if getattr(given, "closed", False) is True or (in_use and able and not able()):
        raise InteropValueError(
            f"The file is closed, or not open to {method}.", f'Open it with "{method[0]}b".'
        )


def open_source(given: Any, stack: contextlib.ExitStack, *, mapped: bool) -> Source:
    """A path's bytes, or a file object's from its position to its end. `stack` closes what is opened."""
    file = stack.enter_context(_open_path(given)) if is_path(given) else given
    # Not just any fileno(): a GzipFile's is that of the compressed file.
    if isinstance(getattr(file, "raw", file), io.FileIO) and stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.flush()
        start, size = file.tell(), file.seek(0, os.SEEK_END)
        whole = _map(file.fileno()) if mapped and size else _FileSource(file.fileno())
        return Section(whole, min(start, size), max(size - start, 0)) if start else whole
    if mapped:
        raise InteropValueError(
            "mmap=True needs a regular file on disk.", "Pass its path, or leave mmap out."
        )
    return _read_stream(file)


def _read_stream(file: Any) -> Source:
    """Read once from front to back, since each seek may cost a request or a fresh decompression."""
    if hasattr(file, "seekable") and file.seekable():
        start = file.tell()
        file.seek(0, os.SEEK_END)
        block, filled = new_bytes(max(file.tell() - start, 0)), 0
        file.seek(start)
        while chunk := file.read(min(len(block) - filled, CHUNK_BYTES)):
            block[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
            filled += len(chunk)
        return MemorySource(block[:filled], private=True)
    data = bytearray()
    while chunk := file.read(CHUNK_BYTES):
        data += chunk
    return MemorySource(data)


def _open_path(path: Any) -> io.FileIO:
    mode = os.stat(path).st_mode
    if stat.S_ISDIR(mode):
        raise corrupt("a file of the checkpoint is a folder, and not a regular file")
    if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode)):
        raise InteropValueError("It is a device or a socket, which may never end.", "Pass a file or a pipe.")
    return io.FileIO(path)


def _map(descriptor: int) -> Source:
    """Copy-on-write, so frameworks that cannot mark memory read-only share the pages too."""
    if sys.platform == "win32":
        # It sets memory or paging file aside for every page that could be written.
        size = os.fstat(descriptor).st_size
        memory.require(size, "On Windows, its mapping", "Enlarge the paging file, or split the checkpoint.")
        pages = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
    else:
        pages = mmap.mmap(descriptor, 0, mmap.MAP_PRIVATE | _NO_RESERVE, mmap.PROT_READ | mmap.PROT_WRITE)
    return MemorySource(pages, private=True)
