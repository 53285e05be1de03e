"""Clean-ups that wait until no derivative of the running call can be asked for."""

from collections.abc import Callable
from contextvars import ContextVar


class Keepsakes(list[Callable[[], None]]):
    """Whoever may still differentiate the call holds this."""

    def __del__(self) -> None:
        for clean_up in self:
            clean_up()


running: ContextVar[Keepsakes | None] = ContextVar("running", default=None)


def after_derivatives(clean_up: Callable[[], None]) -> None:
    """Within one framework the graph is not ours to follow, so there it is never called."""
    if (keepsakes := running.get()) is not None:
        keepsakes.append(clean_up)
