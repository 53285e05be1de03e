"""Where a file or folder is, and which others it may lead to."""

import contextlib
import os
from pathlib import Path, PurePath

from interop._base.errors import InteropValueError
from interop._storage.failures import corrupt, shown
from interop._storage.io.random_access import Source, open_source
from interop._storage.io.reading import Reading


def outside_error(name: str, whose: str) -> InteropValueError:
    return InteropValueError(
        f"The path {shown(name)} leads outside {whose} folder.",
        "Put the checkpoint's files in its folder, and name them by relative paths. If you trust the link or "
        "path, load the file that it leads to.",
    )


def _is_blob(real: Path, folder: Path) -> bool:
    """Hugging Face's cache links a model's files to the model's blobs, and those to blobs that all share."""
    if real.parent.name == "blobs":
        return real.parent.parent in folder.parents[:4]
    store = real.parent.parent
    is_shared = store.name == "blobs" and real.name[:2] == real.parent.name and store.parent in folder.parents
    return is_shared and (store / ".huggingface-shared-blobs").is_file()


class Place:
    """A path on this machine. RemotePlace does the same for a URL."""

    named_as_folder = False  # a URL that ends with a slash, which is taken for a folder unseen

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return PurePath(self.path).name

    @property
    def parent(self) -> "Place":
        return Place(os.path.dirname(os.path.abspath(self.path)))

    def identity(self) -> str:
        """The same for every spelling of one file."""
        return os.path.realpath(self.path)

    def is_file(self) -> bool:
        return os.path.isfile(self.path)

    def is_folder(self) -> bool:
        return os.path.isdir(self.path)

    def entries(self) -> dict[str, bool]:
        """Whether each name in it is a folder's, in order. Whatever is no folder has none."""
        if not self.is_folder():
            return {}
        with os.scandir(self.path) as found:
            return dict(sorted((entry.name, os.path.isdir(entry)) for entry in found))

    def names(self) -> list[str]:
        return list(self.entries())

    def joined(self, name: str) -> "Place":
        """Unchecked, and so only for looking at what exists."""
        return Place(os.path.join(self.path, name))

    def has(self, name: str) -> bool:
        return self.joined(name).is_file()

    def inside(self, name: str, index: "Place | None" = None) -> "Place":
        """What a checkpoint names in this folder. `index` is the file that names it."""
        place = self.joined(name)
        # The name is judged first, since on Windows resolving one can contact another machine.
        if (
            PurePath(name).anchor
            or ".." in name.replace("\\", "/").split("/")
            or not self._holds(place, index)
        ):
            raise outside_error(name, "the index's" if index else "the checkpoint's")
        return place

    def _holds(self, place: "Place", index: "Place | None") -> bool:
        real, folder = Path(place.identity()), Path(self.identity())
        if real.exists() and not (real.is_file() or real.is_dir()):
            raise corrupt(f"{shown(place.name)} is not a regular file")
        is_beside_index = index is not None and real.parent == Path(index.identity()).parent
        return real.is_relative_to(folder) or _is_blob(real, folder) or is_beside_index

    def open(self, reading: Reading) -> Source:
        return open_source(self.path, reading.stack, mapped=reading.mapped)

    def read(self) -> bytes:
        """All of a file that describes others."""
        with contextlib.ExitStack() as stack:
            source = self.open(Reading(stack))
            return source.read(0, source.size)

    def on_disk(self, reading: Reading, prefix: str = "") -> tuple[str, int]:
        """For a library that opens files itself: this folder's path, and the size of its files.

        Only those whose names start with `prefix` count. Each is checked, since the library follows links.
        """
        size, seen = 0, set()
        names = [name for name in self.names() if name.startswith(prefix)]
        for name in names:
            place = self.inside(name)
            if place.identity() not in seen:
                seen.add(place.identity())
                names += [os.path.join(name, child) for child in place.names()]
                size += os.path.getsize(place.path) if place.is_file() else 0
        return os.path.abspath(self.path), size
