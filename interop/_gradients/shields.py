"""Keeps compilers that rewrite Python code out of the bridge and the foreign function."""

import importlib
import pkgutil
import sys
import threading
from collections.abc import Callable
from typing import Any

from interop._gradients.contract import Gradients

_PACKAGE = "interop.backends.gradients"


class Shielded:
    """As a context, gives a function behind the shield of each compiler that has been imported.

    A compiler meets the wrapper before any tensor names the caller, so the shields cannot wait for that.
    They come from the classes, as loading a backend would start its framework.

    A bytecode tracer can neither enter a lock nor resume inside a `with`. So it gives up on the wrapper's
    frame once and for all, where it would otherwise compile it again for every kind of argument.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.RLock()
        names = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
        # By the module that each is waiting for: first its framework, then its compiler.
        self._waiting: dict[str, type[Gradients] | None] = {module.name: None for module in names}
        self._in_use: list[type[Gradients]] = []

    def __enter__(self) -> Callable[..., Any]:
        with self._lock:
            while not sys.modules.keys().isdisjoint(self._waiting):
                self._advance(next(name for name in self._waiting if name in sys.modules))
            return self._function

    def __exit__(self, *error: object) -> None:
        pass

    def _advance(self, name: str) -> None:
        primitives = self._waiting.pop(name)
        if sys.modules[name] is None:  # its import is blocked
            return
        if primitives is not None:
            self._function = primitives.shield(self._function)
            self._in_use.append(primitives)
            return
        try:
            found = importlib.import_module(f"{_PACKAGE}.{name}").Primitives
        except Exception:
            return  # reported if this framework ever calls or is called
        if found.compiler_module:
            self._waiting[found.compiler_module] = found

    def mark(self, wrapper: Callable[..., Any]) -> None:
        """Some shields are marks on the function itself, which stop a compiler from looking through it."""
        with self:
            for primitives in self._in_use:
                primitives.shield(wrapper)
