"""Private entry points of a framework, which are proved before they are used."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def try_fast_path(name: str, prove: Callable[[], T | None], record: dict[str, bool]) -> T | None:
    found = None
    if os.environ.get("INTEROP_PUBLIC_ROUTES") != "1":
        with suppress(Exception):
            found = prove()
    record[name] = found is not None
    return found


class FastPaths:
    @property
    def fast_paths(self) -> dict[str, bool]:
        """This dict says, for each private entry point that was tried, whether it is in use."""
        paths: dict[str, bool] = vars(self).setdefault("_fast_paths", {})
        return paths

    def fast_path(self, name: str, prove: Callable[[], T | None]) -> T | None:
        """Proves one of the framework's private entry points before it is used.

        Args:
            name: What `interop doctor` calls it.
            prove: Looks the entry point up, tries it on a known value and returns it, or returns None.

        Returns:
            What `prove` returns, or None if it raises or if `INTEROP_PUBLIC_ROUTES` is 1.
        """
        return try_fast_path(name, prove, self.fast_paths)
