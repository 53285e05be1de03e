"""What a server's failure means, said without the secrets in its URL."""

import contextlib
import errno
import re
from collections.abc import Iterator

from interop._base.errors import InteropError, InteropValueError, summary

URL = re.compile(r"(?:\w\w+::)*[A-Za-z][\w+.-]+://")
_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?[^\s'\"]+")  # a user and password, and a signed query


def without_secrets(path: str) -> str:
    return _SECRETS.sub("", path) if URL.match(path) else path


def replaced_error() -> InteropValueError:
    return InteropValueError("It was replaced while it was read.", "Load it again.")


def status_error(status: int | None, text: str) -> OSError:
    """Only "not found" means that a file is absent."""
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "There is no such file")
    if status in (401, 403):
        return PermissionError(errno.EACCES, f"Access was denied ({text})")
    return OSError(None, f"The transfer failed ({text})")


def _as_status(error: BaseException) -> int | None:
    status = getattr(error, "status", getattr(getattr(error, "response", None), "status_code", None))
    if isinstance(status, int):
        return status
    if isinstance(error, PermissionError):
        return 403
    if isinstance(error, FileNotFoundError | KeyError):
        # fsspec reports many a failure as a missing file, with the reason as the cause.
        cause = error.__cause__
        is_transport = isinstance(cause, OSError) or type(cause).__module__.startswith("aiohttp")
        return (_as_status(cause) or (None if is_transport else 404)) if cause else 404
    return None


@contextlib.contextmanager
def transferring() -> Iterator[None]:
    """A failed transfer is the system's error, and not a sign of corrupt data."""
    try:
        yield
    except (InteropError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        raise status_error(_as_status(error), _SECRETS.sub("", summary(cause))) from error
