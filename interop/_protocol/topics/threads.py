"""The hooks that let `batches` work on other threads."""

from collections.abc import Callable
from typing import TypeVar

from interop._base.aliases import Tensor

T = TypeVar("T")


class ThreadHooks:
    def with_thread_settings(self, work: Callable[[], T]) -> Callable[[], T] | None:
        """Returns a function that runs `work` on another thread under this thread's framework settings.

        Return None if they cannot be carried over, and `work` stays on this thread. The hook must not start
        the framework.
        """
        return work

    def evaluate(self, x: Tensor) -> None:
        """Computes `x`, if it is lazy, so that another thread can use it."""
