"""Keeps compilers that rewrite Python code out of the bridge and the foreign function."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

_PACKAGE = "interop.backends.gradients"


class Shielded:
    """A function behind the shield of each framework that has been imported.

    A compiler meets the wrapper before any tensor names the caller, so the shields cannot wait for that.
    They come from the classes, as loading a backend would start its framework.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.absent = [
            module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
        ]

    def update(self) -> None:
        for name in self.absent:
            if sys.modules.get(name) is not None:
                primitives = importlib.import_module(f"{_PACKAGE}.{name}").Primitives
                self.function = primitives.shield(self.function)
                self.absent = [other for other in self.absent if other != name]
