"""A file or a folder as detection and the readers are given it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.io.archives import Archive
from interop._storage.io.places import Place
from interop._storage.io.random_access import Source
from interop._storage.io.reading import Reading

_HEAD_BYTES = 512
ReadFile = Callable[[Place], Tree]  # gives the records of another file, whatever its format


class Contents:
    """A file's bytes. A shard has a place and no `read_shard`, since it must not lead to other files."""

    def __init__(
        self,
        source: Source,
        reading: Reading | None = None,
        place: Place | None = None,
        read_shard: ReadFile | None = None,
    ) -> None:
        self.source, self.reading = source, reading or Reading()
        self.place, self.read_shard = place, read_shard
        self.name, self.is_shard = place.name if place else "", bool(place and not read_shard)
        self.head = source.peek(0, _HEAD_BYTES)
        self.is_zip = self.head.startswith((b"PK\3\4", b"PK\5\6"))

    @cached_property
    def archive(self) -> Archive | None:
        return Archive(self.source) if self.is_zip else None

    def leading_place(self, what: str, wanted: str = "path") -> Place:
        """Where it lies, for a file that is `what` and needs those beside it."""
        if self.place is None or self.is_shard:
            raise InteropValueError(f"It is {what}.", f"Pass its {wanted} to interop.load.")
        return self.place


@dataclass
class Folder:
    place: Place
    reading: Reading
    read_file: ReadFile
