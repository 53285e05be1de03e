"""Forward passes of a compiled program that wait for their backward pass."""

import threading
from typing import Generic, TypeVar

T = TypeVar("T")
_TICKETS = 2**31  # they travel as int32
_FIRST_LIMIT = 8


class Pending(Generic[T]):
    """A program never says that a backward pass will not come, so only the latest passes are kept.

    The limit grows to what a loop turns out to need, which is what the framework itself would hold.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[int, T] = {}
        self._claimed: dict[int, T] = {}  # the last one, for the further rows of a Jacobian
        self._limit, self._next = _FIRST_LIMIT, 0

    def reserve(self, count: int) -> None:
        self._limit = max(self._limit, count)

    def keep(self, item: T) -> int:
        with self._lock:
            ticket, self._next = self._next, (self._next + 1) % _TICKETS
            self._waiting[ticket] = item
            # Freed after the lock is, since that runs the frameworks' code.
            dropped = list(self._claimed.values())
            self._claimed.clear()
            if len(self._waiting) > self._limit:
                dropped.append(self._waiting.pop(next(iter(self._waiting))))
        return ticket

    def claim(self, ticket: int) -> T | None:
        with self._lock:
            earlier = self._claimed
            item = self._waiting.pop(ticket, None) or earlier.get(ticket)
            if item is not None:
                self._claimed = {ticket: item}
            elif ticket >= 0:
                self.reserve((self._next - ticket) % _TICKETS)
        return item
