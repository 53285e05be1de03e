"""Finds the place that a path or a URL names."""

import os
import re
from typing import Any

from interop._base.errors import InteropImportError, InteropValueError, summary
from interop._storage.failures import imported
from interop._storage.io.places import Place
from interop._storage.io.random_access import is_path
from interop._storage.io.stores import CachedPlace, StorePlace
from interop._storage.io.transfers import URL, transferring, without_secrets

_CACHES = re.compile(r"(?:(?:filecache|blockcache|simplecache|cached)::)+")
_WEB = ("http://", "https://")


def name_of(given: Any) -> str | None:
    """A path or URL without its secrets, or the one that a file object was opened by."""
    name: Any = given if is_path(given) else getattr(given, "name", None)
    return without_secrets(os.fsdecode(name)) if is_path(name) else None


def _open_system(url: str, **options: Any) -> tuple[Any, str]:
    fsspec = imported("fsspec", "A URL")
    with transferring():  # an archive behind a chain is opened here
        try:
            found: tuple[Any, str] = fsspec.url_to_fs(url, **options)
        except ImportError as error:
            raise InteropImportError("fsspec lacks a package for this kind of URL.", error) from error
        except ValueError as error:
            raise InteropValueError(
                f"fsspec cannot open this URL ({summary(error)}).", "Correct it."
            ) from error
    return found


def _place_at(url: str) -> Place:
    if caches := _CACHES.match(url):
        behind = _place_at(rest := url[caches.end() :])
        if not rest.startswith(_WEB):
            return CachedPlace(_open_system(url)[0], behind)
        as_spelled = {rest.partition(":")[0]: {"encoded": True}}
        return CachedPlace(_open_system(url, **as_spelled)[0], behind)
    system, path = _open_system(url)
    if url.startswith(_WEB):
        from interop._storage.io.web_places import WebPlace  # which costs asyncio's import

        return WebPlace(system, url)
    return Place(path) if "local" in system.protocol else StorePlace(system, path, url.endswith("/"))


def place_of(given: Any) -> Place | None:
    """Of a path or URL, or the one that a file object was opened by."""
    if not is_path(given):
        return None if (name := name_of(given)) is None else Place(name)
    name = os.fsdecode(given)
    return _place_at(name) if URL.match(name) else Place(name)
