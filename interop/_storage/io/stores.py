"""Files in any store that fsspec reaches, such as S3, and in its caches."""

import contextlib
import os
import posixpath
from functools import cached_property
from typing import IO, Any
from weakref import WeakValueDictionary

from interop._storage.io.places import Place
from interop._storage.io.random_access import Source
from interop._storage.io.reading import Reading
from interop._storage.io.remote import RangedSource, RemotePlace, scratch_file, source_of
from interop._storage.io.transfers import replaced_error, transferring, without_secrets

_VERSION_FIELDS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")


class StorePlace(RemotePlace):
    def __init__(self, system: Any, path: str, named_as_folder: bool = False) -> None:
        self.system, self.path, self.named_as_folder = system, path.rstrip("/"), named_as_folder

    def __str__(self) -> str:
        return without_secrets(self.system.unstrip_protocol(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Place:
        return StorePlace(self.system, posixpath.dirname(self.path), True)

    def joined(self, name: str) -> Place:
        return StorePlace(self.system, posixpath.join(self.path, posixpath.normpath(name)))

    def identity(self) -> str:
        return self.path

    def _info(self) -> dict[str, Any]:
        """Never from an earlier listing, which another client may have outdated."""
        with transferring():
            self.system.invalidate_cache(self.path)
            found: dict[str, Any] = self.system.info(self.path)
        return found

    @cached_property
    def _kind(self) -> str | None:
        # fsspec's own isfile and isdir take any failure for a "no".
        with contextlib.suppress(FileNotFoundError):
            return str(self._info()["type"])
        return None

    def is_file(self) -> bool:
        return self._kind not in (None, "directory")

    def is_folder(self) -> bool:
        return self.named_as_folder or self._kind == "directory"

    @cached_property
    def _listing(self) -> dict[str, bool] | None:
        """None without the right to list, which the files may not need."""
        try:
            with transferring():
                self.system.invalidate_cache(self.path)
                listed = self.system.ls(self.path, detail=True)
        except FileNotFoundError:
            return {}
        except PermissionError:
            return None
        paths = {entry["name"].rstrip("/"): entry["type"] == "directory" for entry in listed}
        return {posixpath.basename(path): is_folder for path, is_folder in paths.items() if path != self.path}

    def entries(self) -> dict[str, bool]:
        return dict(sorted((self._listing or {}).items()))

    def has(self, name: str) -> bool:
        if "/" in name or self._listing is None:
            return super().has(name)
        return self._listing.get(name) is False

    def download(self, file: IO[bytes]) -> None:
        with transferring(), self.system.open(self.path, "rb") as stream:
            while chunk := stream.read(1 << 25):
                file.write(chunk)

    def upload(self, path: str) -> None:
        with transferring():
            self.system.put_file(path, self.path)

    def _version(self) -> tuple[int, list[Any]]:
        found = self._info()
        return found.get("size") or 0, [found[name] for name in _VERSION_FIELDS if found.get(name)]

    def _fetch(self, start: int, end: int) -> bytes:
        with transferring():
            return bytes(self.system.cat_file(self.path, start=start, end=end))

    def open_in_ranges(self, reading: Reading, block: int) -> Source:
        version = size, marks = self._version()
        if not (size and marks):
            self.download(file := scratch_file(reading))
            return source_of(file, reading)

        def require_unchanged(kind: object, failure: object, trace: object) -> None:
            if isinstance(failure, Exception | None) and self._version() != version:
                raise replaced_error()

        reading.stack.push(require_unchanged)
        return RangedSource(self._fetch, size, block)


# fsspec may make one for each URL and each thread, and a save has to reach them all.
_caches: WeakValueDictionary[int, Any] = WeakValueDictionary()


class CachedPlace(RemotePlace):
    """Its bytes come through one of fsspec's caches, and all else from the place behind that."""

    def __init__(self, cache: Any, behind: Place) -> None:
        self.cache, self.behind, self.path = cache, behind, behind.path
        _caches[id(cache)] = cache

    def __str__(self) -> str:
        return str(self.behind)

    @property
    def name(self) -> str:
        return self.behind.name

    @property
    def parent(self) -> Place:
        return CachedPlace(self.cache, self.behind.parent)

    def joined(self, name: str) -> Place:
        return CachedPlace(self.cache, self.behind.joined(name))

    def identity(self) -> str:
        return self.behind.identity()

    def is_file(self) -> bool:
        return self.behind.is_file()

    def is_folder(self) -> bool:
        return self.behind.is_folder()

    def entries(self) -> dict[str, bool]:
        return self.behind.entries()

    def has(self, name: str) -> bool:
        return self.behind.has(name)

    def download(self, file: IO[bytes]) -> None:
        StorePlace(self.cache, self.path).download(file)

    def open(self, reading: Reading) -> Source:
        with transferring():
            file = reading.stack.enter_context(self.cache.open(self.path, "rb"))
        if not (size := getattr(file, "size", None)) or reading.mapped:  # a whole copy on disk has none
            with transferring():
                return source_of(file, reading)

        def fetch(start: int, end: int) -> bytes:
            with transferring():
                file.seek(start)
                return bytes(file.read(end - start))

        return RangedSource(fetch, size, 1 << 14)

    def upload(self, path: str) -> None:
        if isinstance(self.behind, RemotePlace):
            self.behind.upload(path)
        else:
            StorePlace(self.cache.fs, self.path).upload(path)
        for cache in _caches.copy().values():
            cache.pop_from_cache(self.path)
            with contextlib.suppress(FileNotFoundError):  # simplecache keeps no record that could be dropped
                os.unlink(os.path.join(cache.storage[-1], cache.hash_name(self.path)))
