"""What the code within a wrapped call can tell that call."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar

from interop._base.aliases import Tensor


class Keepsakes(list[Callable[[], None]]):
    """Clean-ups, which wait while anyone who may still differentiate the call holds this."""

    def __init__(self) -> None:
        self.state: dict[int, Tensor] = {}  # by identity, until the results have been sorted

    def __del__(self) -> None:
        for clean_up in self:
            clean_up()


running: ContextVar[Keepsakes | None] = ContextVar("running", default=None)


def after_derivatives(clean_up: Callable[[], None]) -> None:
    """Within one framework the graph is not ours to follow, so there it is never called."""
    if (keepsakes := running.get()) is not None:
        keepsakes.append(clean_up)


def mark_as_state(tensors: Iterable[Tensor]) -> None:
    """As results, these stay out of the caller's graph, which would otherwise grow from step to step."""
    if (keepsakes := running.get()) is not None:
        keepsakes.state.update((id(x), x) for x in tensors)
