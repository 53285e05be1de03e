"""The one rule for a folder: each file of weights in it is read, or is named."""

import contextlib
import re
from collections.abc import Iterator

from interop._storage.failures import listed, shown
from interop._storage.io.places import Place
from interop._storage.io.reading import Reading

_WEIGHTS = re.compile(
    r".*\.(?:safetensors|bin|pth?|pth\.tar|pt[2el]|ckpt|distcp|ot|h5|hdf5|keras|tflite|data-\d+-of-\d+|msgpack"
    r"|eqx|np[yz]|pd(?:params|iparams|opt|ema|states)|pkl|pickle|joblib|gguf|ggml|onnx|onnx_data)|_METADATA",
    re.IGNORECASE | re.DOTALL,
)
_DEPTH, _FOLDERS = 6, 1000


def weights_under(root: Place, accounted: set[str]) -> Iterator[str]:
    """The relative names of the files that look like weights, and of the folders that were not searched."""
    waiting, seen = [("", root)], {root.identity()}
    for number, (prefix, folder) in enumerate(waiting):
        entries = None
        if number < _FOLDERS and prefix.count("/") <= _DEPTH:
            with contextlib.suppress(PermissionError):
                entries = folder.entries()
        if entries is None:
            yield prefix or "."
        for name, is_folder in (entries or {}).items():
            if name.startswith(".") or not (is_folder or _WEIGHTS.fullmatch(name)):
                continue
            place = folder.joined(name)
            if place.identity() in accounted or place.identity() in seen:
                continue
            if not is_folder:
                yield prefix + name
            elif "_METADATA" not in (entries or ()):  # an Orbax tree has a folder for each array
                seen.add(place.identity())
                waiting.append((f"{prefix}{name}/", place))


def note_unread(folder: Place, reading: Reading) -> None:
    if names := list(weights_under(folder, reading.accounted)):
        reading.notes.append(
            f"The folder has more weights in {listed(list(map(shown, names)))}, which were not read. Load "
            "each by its own path."
        )
