"""What the readers share during one load."""

import contextlib
from dataclasses import dataclass, field

from interop._storage.records.keys import Selection
from interop._storage.records.paths import Path


@dataclass
class Reading:
    """Records can be fetched until `stack` closes. `notes` are sentences about data that was not read."""

    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    mapped: bool = False
    selection: Selection | None = None
    notes: list[str] = field(default_factory=list)

    def wants(self, path: Path) -> bool:
        return self.selection is None or self.selection.may_take(path)
