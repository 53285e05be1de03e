"""Writes to a path atomically and durably, or to a URL or a file object completely."""

import contextlib
import errno
import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from interop._storage.io.random_access import is_path
from interop._storage.io.remote import RemotePlace
from interop._storage.io.urls import place_of
from interop._storage.records.tensors import Write

_WRITE_BACK_BYTES, _BUFFER_BYTES = 1 << 23, 1 << 18
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF)  # pipes, and some file systems


@contextlib.contextmanager
def open_destination(given: Any) -> Iterator[Write]:
    if not is_path(given):
        yield lambda data: _write_whole(given, data)
        file = getattr(given, "file", given)  # tempfile wraps its files
        if isinstance(getattr(file, "raw", file), io.FileIO):
            _sync(file)
        return
    place = place_of(given)
    if isinstance(place, RemotePlace):
        with place.uploading() as write:
            yield write
        return
    given = str(place)
    try:
        old = os.stat(given)
    except FileNotFoundError:
        old = None
    if old and stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, "It is a folder. Add a file name.")
    if old and not stat.S_ISREG(old.st_mode):
        with open(given, "wb") as stream:  # a pipe or a device must not be replaced by a file
            yield stream.write
            _sync(stream)
        return
    if old and not os.access(given, os.W_OK):
        raise PermissionError(
            errno.EACCES, "The file is read-only. Make it writable, or choose another path."
        )
    if not os.path.basename(given):
        raise IsADirectoryError(errno.EISDIR, "The path has no file name. Add one.")
    with _replacing(os.path.realpath(given), old) as file:
        yield _writing_back(file)


def _writing_back(file: BinaryIO) -> Write:
    """Has the disk start on each stretch once it is written, so that little is left for the sync."""
    if sys.platform != "linux":
        return file.write
    started = written = 0

    def write(data: Any) -> None:
        nonlocal started, written
        written += file.write(data)
        if written - started >= _WRITE_BACK_BYTES:
            # Pages that are still dirty are sent to the disk, and stay in the cache.
            with contextlib.suppress(OSError):
                os.posix_fadvise(file.fileno(), started, written - started, os.POSIX_FADV_DONTNEED)
            started = written

    return write


def _write_whole(file: Any, data: Any) -> None:
    rest = memoryview(data)
    while rest:
        count = file.write(rest)
        if count is None and not isinstance(file, io.RawIOBase):
            return  # a simple writer that reports nothing
        if not count:
            raise BlockingIOError(errno.EAGAIN, "The file object took no data. Use a blocking one.")
        rest = rest[count:]


def _sync_descriptor(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):  # there, fsync leaves the data in the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def _sync(file: Any) -> None:
    file.flush()
    _sync_descriptor(file.fileno())


def _sync_folder(folder: str) -> None:
    """A rename is on the disk only once its folder is."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return  # Windows opens no folder, and elsewhere one can be writable but not readable
    try:
        _sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _open_nameless(folder: str) -> BinaryIO | None:
    """A file that vanishes if the process is killed, where the system has them."""
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):  # Python may be built without the flag
            return open(os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b", _BUFFER_BYTES)
    return None


def _give_name(file: BinaryIO, name: str, old: os.stat_result | None) -> None:
    try:
        # With a descriptor to start from, Python calls linkat, which can follow this link.
        os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
    except OSError:
        file.seek(0)
        with open(name, "xb") as named:
            _inherit(named, old)
            shutil.copyfileobj(file, named)
            _sync(named)


def _inherit(file: BinaryIO, old: os.stat_result | None) -> None:
    if old and sys.platform != "win32":
        # Some file systems have no owners or modes, and only root can give a file away.
        with contextlib.suppress(OSError):
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
        with contextlib.suppress(OSError):
            os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))


def _rename_over(temporary: str, path: str) -> None:
    try:
        os.replace(temporary, path)
    except PermissionError as error:
        if sys.platform != "win32":
            raise
        raise PermissionError(
            errno.EACCES,
            "Windows cannot replace a file that a program has open, as it has while tensors from "
            "load(mmap=True) are alive. Close it or drop them, or choose another path.",
        ) from error


@contextlib.contextmanager
def _replacing(path: str, old: os.stat_result | None) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(errno.ENOENT, f"The folder {folder!r} does not exist. Create it first.")
    temporary = os.path.join(folder, f".interop-{os.urandom(8).hex()}.tmp")
    nameless = _open_nameless(folder)
    try:
        with nameless or open(temporary, "xb", _BUFFER_BYTES) as file:
            _inherit(file, old)
            yield file
            _sync(file)
            if nameless:
                _give_name(file, temporary, old)
        _rename_over(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    _sync_folder(folder)
