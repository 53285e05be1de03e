"""Files at URLs, through fsspec."""

import contextlib
import errno
import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.errors import InteropError, InteropImportError, InteropValueError, summary
from interop._storage.failures import corrupt, imported
from interop._storage.io.places import Place
from interop._storage.io.random_access import MemorySource, Source, is_path
from interop._storage.io.reading import Reading
from interop._storage.records.tensors import Write

_URL = re.compile(r"(?:\w\w+::)*[A-Za-z][\w+.-]+://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"]+")  # a user and password, and a signed query
_SELECTING_BLOCK, _BLOCK, _LARGEST_REQUEST = 1 << 14, 1 << 20, 1 << 25
_KEPT_BLOCKS = 32
_VERSION_FIELDS = ("size", "ETag", "etag", "generation", "mtime", "Last-Modified", "LastModified", "created")


def without_secrets(path: str) -> str:
    return _SECRETS.sub("", path) if _URL.match(path) else path


def place_of(given: Any) -> Place | None:
    """Of a path or URL, or the one that a file object was opened by."""
    name = given if is_path(given) else getattr(given, "name", None)
    if name is None or not is_path(name):
        return None
    name = os.fsdecode(name)
    if not (is_path(given) and _URL.match(name)):
        return Place(name)
    fsspec = imported("fsspec", "A URL")
    try:
        system, path = fsspec.url_to_fs(name)
    except ImportError as error:
        raise InteropImportError("fsspec lacks a package for this kind of URL.", error) from error
    except ValueError as error:
        raise InteropValueError(f"fsspec cannot open this URL ({summary(error)}).", "Correct it.") from error
    return Place(path) if "local" in system.protocol else RemotePlace(system, path, name.endswith("/"))


@contextlib.contextmanager
def _transferring() -> Iterator[None]:
    """A failed transfer is the system's error, and not a sign of corrupt data."""
    try:
        yield
    except (InteropError, MemoryError):
        raise
    except Exception as error:
        # Over HTTP, fsspec reports every failure as a missing file, with the reason as the cause.
        cause = error.__cause__ or error
        status = getattr(cause, "status", None)
        text = _SECRETS.sub("", summary(cause))
        if isinstance(cause, FileNotFoundError) or status == 404 or isinstance(cause, KeyError):
            raise FileNotFoundError(errno.ENOENT, "There is no such file") from error
        if isinstance(cause, PermissionError) or status in (401, 403):
            raise PermissionError(errno.EACCES, f"Access was denied ({text})") from error
        raise OSError(None, f"The transfer failed ({text})") from error


class RemotePlace(Place):
    def __init__(self, system: Any, path: str, named_as_folder: bool = False) -> None:
        self.system, self.path, self.named_as_folder = system, path, named_as_folder
        self.is_http = "http" in system.protocol

    def __str__(self) -> str:
        return without_secrets(self.system.unstrip_protocol(self.path))

    def _split(self) -> tuple[str, str, str]:
        """The path without its last slash, and any query, which the folder's other files need too."""
        path, mark, query = self.path.partition("?") if self.is_http else (self.path, "", "")
        return path.rstrip("/"), mark, query

    @property
    def name(self) -> str:
        return posixpath.basename(self._split()[0])

    @property
    def parent(self) -> Place:
        path, *query = self._split()
        return RemotePlace(self.system, "".join((posixpath.dirname(path), *query)), True)

    def joined(self, name: str) -> Place:
        path, *query = self._split()
        if self.is_http:
            from urllib.parse import quote

            name = quote(name)
        return RemotePlace(self.system, "".join((posixpath.join(path, posixpath.normpath(name)), *query)))

    def identity(self) -> str:
        return self.path

    def is_file(self) -> bool:
        with _transferring():
            return bool(self.system.isfile(self.path))

    def is_folder(self) -> bool:
        if self.is_http:  # which has no folders, and where asking would download the file
            return self.named_as_folder
        with _transferring():
            return bool(self.system.isdir(self.path))

    def names(self) -> list[str]:
        if not self.is_folder():
            return []
        with contextlib.suppress(FileNotFoundError, PermissionError), _transferring():
            listed = self.system.ls(self._split()[0] + "/" * self.is_http, detail=False)
            return sorted(posixpath.basename(path.rstrip("/")) for path in listed)
        return []  # a server need not list its files

    def _holds(self, place: Place, index: Place | None) -> bool:
        return True

    def version(self) -> dict[str, Any]:
        with _transferring():
            self.system.invalidate_cache(self.path)
            found = self.system.info(self.path)
        return {name: found[name] for name in _VERSION_FIELDS if name in found}

    def fetch(self, start: int | None = None, end: int | None = None) -> bytes:
        with _transferring():
            data: bytes = self.system.cat_file(self.path, start=start, end=end)
        return data

    def open(self, reading: Reading) -> Source:
        if reading.mapped:
            raise InteropValueError("mmap=True needs a file on disk.", "Download it, or leave mmap out.")
        version = self.version()
        if not version.get("size"):  # a server need not say
            return MemorySource(self.fetch())

        def require_unchanged(failure: object, *_: object) -> None:
            if failure is None and self.version() != version:
                raise InteropValueError("It was replaced while it was read.", "Load it again.")

        reading.stack.push(require_unchanged)
        return _RangedSource(self, version["size"], _SELECTING_BLOCK if reading.selection else _BLOCK)

    def on_disk(self, reading: Reading, prefix: str = "") -> tuple[str, int]:
        copy = Place(reading.stack.enter_context(tempfile.TemporaryDirectory(prefix="interop-")))
        root = self._split()[0] + "/"
        with _transferring():
            for path in self.system.find(root):
                name = path.removeprefix(root)
                if name.startswith(prefix) and not name.endswith("/"):
                    target = copy.inside(name).path
                    os.makedirs(os.path.dirname(target), exist_ok=True)
                    self.system.get_file(path, target)
        return copy.on_disk(reading)

    @contextlib.contextmanager
    def uploading(self) -> Iterator[Write]:
        """Nothing is sent until the file is whole, since closing a remote file publishes it."""
        if self.named_as_folder or self.is_folder():
            raise IsADirectoryError(errno.EISDIR, "It is a folder. Add a file name.")
        with tempfile.TemporaryDirectory(prefix="interop-") as folder:
            with open(path := os.path.join(folder, "upload"), "wb") as file:
                yield file.write
            with _transferring():
                self.system.put_file(path, self.path, **{"method": "put"} if self.is_http else {})


class _RangedSource(Source):
    """Small reads share a request by going through blocks. Large ones ask for just their own bytes."""

    def __init__(self, place: RemotePlace, size: int, block: int) -> None:
        self.place, self.size, self.block = place, size, block
        self.whole: bytes | None = None
        self.blocks: dict[int, Array] = {}

    def _block_at(self, start: int) -> Array:
        if start not in self.blocks:
            if len(self.blocks) == _KEPT_BLOCKS:
                del self.blocks[next(iter(self.blocks))]
            self.blocks[start] = self._range(start, start + self.block)
        return self.blocks[start]

    def _range(self, start: int, end: int) -> Array:
        end = min(end, self.size)
        if self.whole is None:
            data = self.place.fetch(start, end)
            if len(data) == end - start:
                return np.frombuffer(data, np.uint8)
            if len(data) != self.size:
                raise corrupt(f"{end - start:,} bytes were asked for, and {len(data):,} arrived")
            self.whole = data  # the server ignores ranges
        return np.frombuffer(self.whole, np.uint8)[start:end]

    def fill(self, offset: int, out: Array) -> None:
        while len(out):
            if len(out) >= self.block:
                part = self._range(offset, offset + min(len(out), _LARGEST_REQUEST))
            else:
                part = self._block_at(offset - offset % self.block)[offset % self.block :][: len(out)]
            out[: len(part)] = part
            offset, out = offset + len(part), out[len(part) :]
