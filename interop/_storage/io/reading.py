"""What the readers share during one load."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

from interop._storage.failures import corrupt
from interop._storage.records.keys import Selection
from interop._storage.records.paths import Path


@dataclass
class Reading:
    """Records can be fetched until `stack` closes. `notes` are sentences about data that was not read."""

    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    mapped: bool = False
    selection: Selection | None = None
    format: str | None = None  # that the caller has named
    streaming: bool = False  # each tensor is dropped before the next is fetched, so none need share memory
    notes: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    accounted: set[str] = field(default_factory=set)  # the identities of the places that need no note

    def wants(self, path: Path) -> bool:
        return self.selection is None or self.selection.may_take(path)

    def add_metadata(self, found: Any) -> None:
        """Where shards disagree, the first one counts."""
        if not (isinstance(found, dict) and all(isinstance(text, str) for text in found.values())):
            raise corrupt("its metadata is not a mapping to strings")
        self.metadata |= {key: text for key, text in found.items() if key not in self.metadata}
