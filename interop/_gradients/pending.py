"""Forward passes of a compiled program that wait for their backward pass."""

import threading
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_TICKETS = 2**31  # they travel as int32
_FIRST_LIMIT = 8
_RECENT = 1024


class Pending(Generic[T]):
    """A program never says that a backward pass will not come, so only the latest passes are kept.

    The limit grows to what a loop turns out to need, which is what the framework itself would hold.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[int, T] = {}
        self._claimed: dict[int, T] = {}  # the last one, for the further rows of a Jacobian
        self._notes: dict[int, Any] = {}
        self._limit, self._next = _FIRST_LIMIT, 0
        self._unclaimed = self._streak = 0  # the passes since a backward one, and those just before it

    def reserve(self, count: int) -> None:
        self._limit = max(self._limit, count)

    def reserve_recent(self) -> None:
        """A pass could not be made up for, so next time all that came with it are kept."""
        self.reserve(min(self._streak, _RECENT))

    def note_of(self, ticket: int) -> Any:
        return self._notes.get(ticket)

    def keep(self, item: T, note: Any = None) -> int:
        """A `note` is small, so it outlasts the item."""
        with self._lock:
            ticket, self._next = self._next, (self._next + 1) % _TICKETS
            self._waiting[ticket], self._unclaimed = item, self._unclaimed + 1
            if note is not None:
                self._notes[ticket] = note
            if len(self._notes) > _RECENT:
                del self._notes[next(iter(self._notes))]
            # Freed after the lock is, since that runs the frameworks' code.
            dropped = list(self._claimed.values())
            self._claimed.clear()
            if len(self._waiting) > self._limit:
                dropped.append(self._waiting.pop(next(iter(self._waiting))))
        return ticket

    def claim(self, ticket: int) -> T | None:
        with self._lock:
            earlier = self._claimed
            self._streak, self._unclaimed = self._unclaimed or self._streak, 0
            item = self._waiting.pop(ticket, None) or earlier.get(ticket)
            if item is not None:
                self._claimed = {ticket: item}
                self._notes.pop(ticket, None)
            elif ticket >= 0:
                self.reserve((self._next - ticket) % _TICKETS)
        return item
