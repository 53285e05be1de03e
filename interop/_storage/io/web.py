"""Requests over HTTP, with the sessions and the settings of fsspec, which itself hides status and headers."""

import asyncio
import re
from typing import IO, Any, NamedTuple
from urllib.parse import quote, urlsplit

from interop._storage.failures import imported
from interop._storage.io.transfers import status_error, transferring

_ATTEMPTS, _FIRST_WAIT, _LONGEST_WAIT = 4, 0.2, 10.0
_PASSING = (408, 429, 500, 502, 503, 504)
_SILENCE_SECONDS = 60
_REDIRECTS = 10
_AS_THEY_ARE = "%/:?=&@!$'()*+,;[]"
_CREDENTIALS = ("auth", "headers", "cookies")


class Reply(NamedTuple):
    status: int
    reason: str
    headers: Any
    url: Any
    body: bytes

    def error(self) -> OSError:
        return status_error(self.status, f"the server answered {self.status} {self.reason!a}")


class Request(NamedTuple):
    method: str
    headers: dict[str, str]
    room: int = 0  # more of the body than this is not read
    whole_to: IO[bytes] | None = None  # takes the body of a 200, whatever its length
    upload: str | None = None  # a file's path


def quoted(url: str) -> str:
    """Escapes only what a URL cannot hold. The rest stays as it is spelled, since a signature covers that."""
    parts = urlsplit(url)
    path, query = (quote(re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", part), _AS_THEY_ARE) for part in parts[2:4])
    return parts._replace(path=path, query=query, fragment="").geturl()


def _parsed(url: str) -> Any:
    return imported("yarl", "An HTTP URL").URL(quoted(url), encoded=True)


def _stranger(system: Any) -> Any:
    """The same settings, less the credentials, for another host that a server redirects to."""
    client = {key: value for key, value in system.client_kwargs.items() if key not in _CREDENTIALS}
    # Each is given, or fsspec would fill it in from its configuration.
    return type(system)(**system.storage_options | dict.fromkeys(_CREDENTIALS) | {"client_kwargs": client})


async def _body(response: Any, request: Request) -> bytes:
    if response.status == 200 and request.whole_to:
        request.whole_to.seek(0)
        request.whole_to.truncate()
        async for chunk in response.content.iter_any():
            request.whole_to.write(chunk)
        return b""
    body = bytearray()
    while len(body) < request.room and (chunk := await response.content.read(request.room - len(body))):
        body += chunk
    return bytes(body)


async def _send_once(system: Any, url: Any, request: Request) -> Reply:
    options = {**system.kwargs, "allow_redirects": False}
    options["headers"] = {**(options.get("headers") or {}), "Accept-Encoding": "identity", **request.headers}
    if "timeout" not in options | system.client_kwargs:  # aiohttp's default would end any long transfer
        limits = dict.fromkeys(("sock_connect", "sock_read"), _SILENCE_SECONDS)
        options["timeout"] = imported("aiohttp", "An HTTP URL").ClientTimeout(**limits)
    session = await system.set_session()
    if request.upload:
        options["data"] = open(request.upload, "rb")  # noqa: SIM115 (aiohttp sends its length)
        options["skip_auto_headers"] = ["Content-Type"]  # which a signed URL may not allow
    try:
        async with session.request(request.method, url, **options) as response:
            body = await _body(response, request)
            return Reply(response.status, response.reason or "", response.headers, url, body)
    finally:
        if request.upload:
            options["data"].close()


async def _send_patiently(system: Any, url: Any, request: Request) -> Reply:
    aiohttp = imported("aiohttp", "An HTTP URL")
    for attempt in range(_ATTEMPTS - 1):
        wait = _FIRST_WAIT * 2**attempt
        try:
            reply = await _send_once(system, url, request)
            if reply.status not in _PASSING:
                return reply
            if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                if float(asked) > _LONGEST_WAIT:
                    return reply
                wait = max(wait, float(asked))
        except (TimeoutError, aiohttp.ClientSSLError):
            raise
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError):
            pass
        await asyncio.sleep(wait)
    return await _send_once(system, url, request)


async def _send(system: Any, url: Any, request: Request) -> Reply:
    # Only these two ask for the same upload again. After another, the server has not stored it.
    followed = (307, 308) if request.upload else (301, 302, 303, 307, 308)
    for _ in range(_REDIRECTS):
        reply = await _send_patiently(system, url, request)
        if reply.status not in followed or "Location" not in reply.headers:
            break
        target = url.join(_parsed(reply.headers["Location"]))
        is_upgrade = (target.host, url.port, target.port) == (url.host, 80, 443)
        if target.origin() != url.origin() and not is_upgrade:
            system = await asyncio.to_thread(_stranger, system)
        elif url.user and not target.user:
            target = target.with_user(url.user).with_password(url.password)
        url = target
    return reply


def send(system: Any, url: str, request: Request) -> Reply:
    """The last reply after any retries and redirects, whatever its status."""
    with transferring():
        reply: Reply = imported("fsspec.asyn", "A URL").sync(
            system.loop, _send, system, _parsed(url), request
        )
    return reply
