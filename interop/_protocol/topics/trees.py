"""The hooks for a framework's containers, and for the leaves that `save` and `load` treat specially."""

from collections.abc import Callable
from typing import Any

from interop._base.aliases import Tensor
from interop._base.spec import Spec


class TreeHooks:
    def open_container(self, node: Any) -> tuple[Any, ...] | None:
        """Takes `node` apart if it is one of the framework's containers.

        It is asked about all sorts of objects, so it has to be quick and must not start the framework.

        Returns:
            A dict of the items and a function that rebuilds the container from new ones, or None for any
            other object. A third entry is a context, which `save` stores. The function may then be given a
            context after the items.
        """
        return None

    def as_stored(self, x: Tensor) -> Tensor:
        """Returns the tensor that is saved for `x`, which is another one if `x` only wraps its numbers."""
        return x

    def read_template(self, leaf: Any) -> tuple[Spec, Callable[[Tensor], Any] | None] | None:
        """Reads a leaf of `like` that is more or less than a plain tensor, such as one without values.

        It is asked about all sorts of objects, so it has to be quick and must not start the framework.

        Returns:
            The `Spec` to load and a function that finishes the loaded tensor, which may be None. For any
            other object it returns None.
        """
        return None
