"""What stands on the unpickler's stack besides plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop._storage.failures import corrupt
from interop._storage.io.random_access import Source


@dataclass(frozen=True)
class Global:
    """A name in a pickle. `call` stands in for calling it, and `label` for the object itself."""

    name: str
    call: Callable[..., Any] | None = None
    label: Any = None


class NotRebuilt(Exception):
    """A stand-in cannot do what this call asks, so the call becomes an Opaque."""


@dataclass
class Annotated:
    """What a stand-in gives for a value whose attributes are not kept."""

    value: Any
    attributes: Any


class Pending:
    """An object that the pickle makes first and fills in later, or that is read only at the end."""

    def build(self, state: Any) -> None:
        raise corrupt("the pickle gives state to an object that takes none")

    def finish(self) -> Any:
        """What it stands for. Anything inside that is finished in its turn."""
        raise NotImplementedError


class LongBytes(Pending):
    def __init__(self, source: Source, kind: Callable[[bytes], Any]) -> None:
        self.source, self.kind = source, kind

    def __len__(self) -> int:
        return self.source.size

    def finish(self) -> Any:
        return self.kind(self.source.read(0, self.source.size))
