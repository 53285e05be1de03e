"""Gradients across frameworks."""

from typing import TYPE_CHECKING, Any

__all__ = ["wrap"]

if TYPE_CHECKING:
    from interop._gradients.wrapper import wrap
else:

    def __getattr__(name: str) -> Any:
        # Every adapter imports `contract`, and few programs need the rest.
        if name != "wrap":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from interop._gradients.wrapper import wrap

        return wrap
