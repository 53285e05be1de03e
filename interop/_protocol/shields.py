"""Keeps compilers that rewrite Python code out of this library, and out of the functions that it calls."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from interop._protocol import registry
from interop._protocol.gradients import Gradients


class Shielded:
    """As a context, gives a function behind the shield of each compiler that has been imported.

    A compiler meets the function before any tensor names the caller, so the shields cannot wait for that.

    A bytecode tracer can neither enter a lock nor resume inside a `with`. So it gives up on the caller's
    frame once and for all, where it would otherwise compile it again for every kind of argument.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._lock = function, threading.RLock()
        self._state: object = None
        self._in_use: dict[str, Gradients] = {}
        # It is shielded too, since tracing its look at sys.modules takes Paddle many seconds.
        self._update: Callable[[Shielded], None] = Shielded._add_shields

    def __enter__(self) -> Callable[..., Any]:
        with self._lock:
            while self._state != registry.state():
                self._state = registry.state()
                self._update(self)
            return self._function

    def __exit__(self, *error: object) -> None:
        pass

    def _add_shields(self) -> None:
        for adapter in registry.imported_adapters():
            gradients = None
            with suppress(Exception):  # reported if this framework ever calls or is called
                gradients = None if adapter.name in self._in_use else adapter.gradients()
            if gradients and registry.imported(gradients.compiler_module):
                self._in_use[adapter.name] = gradients
                self._function, self._update = map(gradients.shield, (self._function, self._update))

    def mark(self, wrapper: Callable[..., Any]) -> None:
        """Some shields are marks on the function itself, which stop a compiler from looking through it."""
        with self:
            for gradients in self._in_use.values():
                gradients.shield(wrapper)
