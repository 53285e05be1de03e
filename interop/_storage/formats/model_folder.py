"""A model's folder, as Hugging Face's libraries and Keras write it."""

import errno
import fnmatch

from interop._base.aliases import Tree
from interop._storage.failures import shown
from interop._storage.io.contents import Folder
from interop._storage.io.places import Place

# In Transformers' order of preference.
_WEIGHTS = [
    name + index
    for name in (
        *("model.safetensors", "pytorch_model.bin"),
        *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
        *("flax_model.msgpack", "tf_model.h5", "model_state.pdparams"),
        *("adapter_model.safetensors", "adapter_model.bin"),
    )
    for index in ("", ".index.json")
]
_OTHER_NAMES = ("*.index.json", "*.index.*.json", "*.weights.json", "*.safetensors")


def weights_in(folder: Place) -> str | None:
    names = folder.names()
    if usual := next((name for name in _WEIGHTS if (name in names if names else folder.has(name))), None):
        return usual
    matches = next(filter(None, (fnmatch.filter(names, pattern) for pattern in _OTHER_NAMES)), [])
    return matches[0] if len(matches) == 1 else None


def _parts_with_weights(folder: Place) -> list[str]:
    return [name for name in folder.names() if set(folder.joined(name).names()) & set(_WEIGHTS)]


def read(folder: Folder) -> Tree:
    name = str(weights_in(folder.place))
    adapters = [] if "adapter" in name else fnmatch.filter(folder.place.names(), "adapter_model.*")
    if others := [*_parts_with_weights(folder.place), *adapters]:
        folder.reading.notes.append(f"The folder has more weights in {shown(others)}, which were not read.")
    return folder.read_file(folder.place.inside(name))


def refusal(folder: Place) -> IsADirectoryError:
    """For a folder that no format recognises."""
    if parts := _parts_with_weights(folder):
        problem = f"It is a folder of several models, {shown(parts)}. Pass one of them."
    else:
        problem = (
            f"It is a folder, and not one checkpoint: it holds {shown(folder.names())}. Pass the checkpoint "
            "in it, or for shards their .index.json file."
        )
    return IsADirectoryError(errno.EISDIR, problem)
