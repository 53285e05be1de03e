"""A model's folder, as Hugging Face's libraries, Keras and Paddle write it."""

import errno
import fnmatch
import posixpath
import re
from typing import Any

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.failures import shown
from interop._storage.formats.unread_files import weights_under
from interop._storage.io.contents import Folder
from interop._storage.io.places import Place
from interop._storage.limits import read_json

# In Transformers' order of preference.
_MODELS = (
    *("model.safetensors", "pytorch_model.bin"),
    *("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
    *("flax_model.msgpack", "tf_model.h5", "model_state.pdparams"),
)
_ADAPTERS = ("adapter_model.safetensors", "adapter_model.bin")
_OTHER_NAMES = ("*.index.json", "*.index.*.json", "*.weights.json", "*.pdiparams", "*.safetensors")
_RANK_FILES = (
    "shard-*-model-*-of-*.safetensors"  # of which any one leads to the error that says what they are
)


def config_in(folder: Place) -> dict[str, Any]:
    if not folder.has("config.json"):
        return {}
    config = read_json(folder.inside("config.json").read(), "its config.json", repeats=True)
    return config if isinstance(config, dict) else {}


def _first_of(usual: tuple[str, ...], folder: Place) -> list[str]:
    names = (name + index for name in usual for index in ("", ".index.json"))
    return next(([name] for name in names if folder.has(name)), [])


def _variants(names: list[str]) -> list[str]:
    """Such as model.fp16.safetensors, or the index of that variant's shards."""
    for usual in _MODELS:
        stem, suffix = usual.split(".")
        forms = rf"{stem}\.(?!.*-of-)[^.]+\.{suffix}|{stem}\.{suffix}\.(?:index\.[^.]+|[^.]+\.index)\.json"
        if found := list(filter(re.compile(forms).fullmatch, names)):
            return found
    return []


def _others(names: list[str]) -> list[str]:
    names = [name for name in names if not name.startswith(("adapter_", "."))]
    found = (fnmatch.filter(names, pattern) for pattern in _OTHER_NAMES)
    return fnmatch.filter(names, _RANK_FILES)[:1] or next(filter(None, found), [])


def weights_in(folder: Place) -> list[str]:
    """The files that have an equal claim to be the model. An adapter is that only if nothing else is."""
    if named := _named_in_config(folder):
        return [named]
    names = folder.names()
    return _first_of(_MODELS, folder) or _variants(names) or _others(names) or _first_of(_ADAPTERS, folder)


def _named_in_config(folder: Place) -> str | None:
    try:
        named = config_in(folder).get("transformers_weights")
    except InteropValueError:
        return None  # Transformers could not read it either, so it is another tool's
    return named if isinstance(named, str) else None


def has_one_model(folder: Place) -> bool:
    return len(weights_in(folder)) == 1


def read(folder: Folder) -> Tree:
    return folder.read_file(folder.place.inside(weights_in(folder.place)[0]))


def refusal(folder: Place) -> OSError:
    """For a folder that no format recognises."""
    if not (names := folder.names()) and folder.named_as_folder:
        return FileNotFoundError(
            errno.ENOENT, "There is no such folder, or it has no checkpoint of a usual name"
        )
    inner = dict.fromkeys(filter(None, map(posixpath.dirname, weights_under(folder, set()))))
    if parts := weights_in(folder) or list(inner):
        problem = f"It is a folder of several models, {shown(parts)}. Pass one of them."
    else:
        problem = (
            f"It is a folder, and not one checkpoint: it holds {shown(names)}. Pass the checkpoint in it, or "
            "for shards their .index.json file."
        )
    return IsADirectoryError(errno.EISDIR, problem)
