"""What stands in a loaded tree for an object that was not rebuilt."""

import reprlib
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False, repr=False)
class Opaque:
    """Stands for a stored object that was not rebuilt, because that would run code or no neutral form fits.

    Tensors inside it are loaded like any others.

    Attributes:
        name: The class or function that the file names.
        args: The arguments of the call.
        state: What the object would have been given next, which is usually a dict of attributes.
        items: The entries of a dict or list subclass.
    """

    __module__ = "interop"
    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    items: Any = None

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts = {"args": self.args or None, "state": self.state, "items": self.items}
        shown = "".join(f", {name}={part!r}" for name, part in parts.items() if part is not None)
        return f"Opaque({self.name!r}{shown})"
