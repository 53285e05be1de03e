"""What goes wrong with files, said in the library's own errors."""

import contextlib
import importlib
import reprlib
from collections.abc import Iterator
from typing import Any

from interop._base.errors import (
    InteropError,
    InteropMemoryError,
    InteropValueError,
    PrecisionWarning,
    missing_package,
    summary,
)


class InteropOSError(InteropError, OSError):
    """The system refused to read or write."""

    def __init__(self, number: int | None = None, problem: str = "") -> None:
        OSError.__init__(self, number, problem)
        self.remedy = self.plain_remedy = ""

    def _problem(self) -> str:
        return f"{self.strerror}" if self.errno is None else f"{self.strerror} [Errno {self.errno}]"


class InteropFileNotFoundError(InteropOSError, FileNotFoundError):
    """The file or its folder does not exist."""


class InteropPermissionError(InteropOSError, PermissionError):
    """The file or its folder may not be used."""


class InteropIsADirectoryError(InteropOSError, IsADirectoryError):
    """The path names a folder."""


_OS_ERRORS: dict[type[OSError], type[InteropOSError]] = {
    FileNotFoundError: InteropFileNotFoundError,
    PermissionError: InteropPermissionError,
    IsADirectoryError: InteropIsADirectoryError,
}

OWN_FORMAT = 'To store it in interop\'s own format, name the file .safetensors or pass format="safetensors".'
_LISTED = 50
_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 200, 2
shown = _brief.repr  # a value from a file may be huge or bottomless


def listed(names: list[str]) -> str:
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)


def corrupt(problem: str) -> InteropValueError:
    return InteropValueError(f"The data is corrupt or truncated: {problem}.", "Fetch or save it again.")


def imported(module: str, purpose: str) -> Any:
    """A module of an optional package."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_package(module.partition(".")[0], purpose) from error


@contextlib.contextmanager
def translated(*, reading: bool) -> Iterator[None]:
    """Makes any failure an InteropError."""
    try:
        yield
    except (InteropError, PrecisionWarning):
        raise
    except OSError as cause:
        kind = _OS_ERRORS.get(type(cause), InteropOSError)
        raise kind(cause.errno, cause.strerror or summary(cause)) from cause
    except MemoryError as cause:
        problem = "It needs more memory than this process may use."
        raise InteropMemoryError(problem, "Free some, or split it.") from cause
    except Exception as cause:
        if reading:
            raise corrupt(summary(cause)) from cause
        raise InteropValueError(f"Writing failed ({summary(cause)}).") from cause


@contextlib.contextmanager
def explained(action: str, *, reading: bool) -> Iterator[None]:
    """The same, with a message that starts with what was being done."""
    try:
        with translated(reading=reading):
            yield
    except InteropError as error:
        error.context = f"Cannot {action}{':' if isinstance(error, OSError) else '.'} {error.context}".strip()
        raise
