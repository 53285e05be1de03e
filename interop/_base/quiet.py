"""Silences another library's warnings on one thread."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class _OnThisThread:
    """Stands where a filter has its pattern for the message."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """Returns a context manager that silences all warnings on the calling thread.

    Unlike `warnings.catch_warnings`, it never restores an old list of filters over another thread's.

    Example:
        >>> with without_warnings():
        ...     warnings.warn("Nobody sees this.")
    """
    if getattr(sys.flags, "context_aware_warnings", False):  # the filters are then each thread's own
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    filters: Any = warnings.filters
    pattern = _OnThisThread()
    filters.insert(0, entry := ("ignore", pattern, Warning, None, 0))
    try:
        yield
    finally:
        pattern.thread = None  # in case another thread has copied the list
        with contextlib.suppress(ValueError):  # or emptied it
            filters.remove(entry)
