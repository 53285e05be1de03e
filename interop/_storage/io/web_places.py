"""Files and folders on an HTTP server."""

import contextlib
import email.utils
import html.parser
import posixpath
import re
from functools import cached_property
from typing import IO, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from interop._storage.io.places import Place
from interop._storage.io.random_access import MemorySource, Source
from interop._storage.io.reading import Reading
from interop._storage.io.remote import RangedSource, RemotePlace, scratch_file, source_of
from interop._storage.io.transfers import replaced_error, without_secrets
from interop._storage.io.web import Reply, Request, quoted, send

_LISTING_BYTES = 1 << 24
_NO_LISTING = (401, 403, 404, 405, 410, 501)  # the files are then asked for one by one, and say the rest
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


class _Links(html.parser.HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.found: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.found += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def _validator(reply: Reply) -> str | None:
    """What changes when the file does. A date counts only once its second has passed."""
    headers = reply.headers
    if tag := headers.get("ETag"):
        return str(tag)
    with contextlib.suppress(KeyError, TypeError, ValueError):
        now, then = (email.utils.parsedate_to_datetime(headers[name]) for name in ("Date", "Last-Modified"))
        return str(headers["Last-Modified"]) if (now - then).total_seconds() > 1 else None
    return None


def _span(reply: Reply) -> tuple[int | None, int | None]:
    """Where a 206's bytes start and how many the file has, as far as it says."""
    found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
    return (int(found[1]), None if found[2] == "*" else int(found[2])) if found else (None, None)


class WebPlace(RemotePlace):
    """HTTP has no folders, so a URL that ends with a slash stands for one. Its files inherit its query."""

    def __init__(self, system: Any, url: str) -> None:
        self.system, self.path = system, quoted(url)
        self.parts = urlsplit(self.path)
        self.named_as_folder = self.parts.path.endswith("/")

    def __str__(self) -> str:
        return without_secrets(self.path)

    def _at(self, path: str) -> "WebPlace":
        return WebPlace(self.system, self.parts._replace(path=path).geturl())

    @property
    def name(self) -> str:
        return unquote(posixpath.basename(self.identity()))

    @property
    def parent(self) -> Place:
        return self._at(posixpath.dirname(self.identity()).rstrip("/") + "/")

    def joined(self, name: str) -> Place:
        return self._at(f"{self.identity()}/{quote(posixpath.normpath(name))}")

    def identity(self) -> str:
        return self.parts.path.rstrip("/")

    def _get(self, start: int, end: int, whole_to: IO[bytes] | None = None) -> Reply:
        request = Request("GET", {"Range": f"bytes={start}-{end - 1}"}, end - start, whole_to)
        reply = send(self.system, self.path, request)
        if reply.status not in (200, 206, 416):
            raise reply.error()
        return reply

    def is_file(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return not self._get(0, 1).url.path.endswith("/")  # a server sends a folder's name on to that
        return False

    def is_folder(self) -> bool:
        return self.named_as_folder

    @cached_property
    def _listing(self) -> dict[str, bool]:
        url = self._at(self.identity() + "/").path
        reply = send(self.system, url, Request("GET", {}, _LISTING_BYTES))
        if reply.status in _NO_LISTING:
            return {}
        if reply.status != 200:
            raise reply.error()
        here, found = urlsplit(str(reply.url)), {}
        for link in _Links(reply.body.decode(errors="replace")).found:
            target = urlsplit(urljoin(here.geturl(), link))
            folder, name = posixpath.split(unquote(target.path).rstrip("/"))
            if (target.netloc, folder.rstrip("/")) == (here.netloc, unquote(here.path).rstrip("/")) and name:
                found[name] = target.path.endswith("/")
        return dict(sorted(found.items()))

    def entries(self) -> dict[str, bool]:
        return self._listing

    def download(self, file: IO[bytes]) -> None:
        if (reply := send(self.system, self.path, Request("GET", {}, whole_to=file))).status != 200:
            raise reply.error()

    def upload(self, path: str) -> None:
        reply = send(self.system, self.path, Request("PUT", {}, upload=path))
        if reply.status not in (200, 201, 204):
            raise reply.error()

    def _size(self, first: Reply) -> int | None:
        if (size := _span(first)[1]) is not None:
            return size
        reply = send(self.system, self.path, Request("HEAD", {}))
        length = reply.headers.get("Content-Length", "")
        return int(length) if reply.status == 200 and length.isdecimal() else None

    def open_in_ranges(self, reading: Reading, block: int) -> Source:
        first = self._get(0, block, file := scratch_file(reading))
        if first.status == 200:
            return source_of(file, reading)
        if first.status == 416 or len(first.body) == (size := self._size(first)):
            return MemorySource(first.body if first.status == 206 else b"")
        if size is None or (validator := _validator(first)) is None or _span(first)[0]:
            self.download(file)
            return source_of(file, reading)
        whole: list[Source] = []  # once the server has ignored a range

        def fetch(start: int, end: int) -> bytes:
            if whole:
                return whole[0].peek(start, end - start)
            reply = self._get(start, end, file)
            begins, total = _span(reply)
            if reply.status == 416 or _validator(reply) != validator or total not in (None, size):
                raise replaced_error()
            if reply.status == 200:
                whole.append(source_of(file, reading))
                return fetch(start, end)
            if begins not in (None, start):
                raise OSError(None, f"The bytes from {start:,} were asked for, and others arrived")
            return reply.body

        return RangedSource(fetch, size, block, first.body)
