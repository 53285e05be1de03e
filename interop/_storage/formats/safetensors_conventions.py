"""What other tools mean by a safetensors file, where the file does not say it plainly."""

import json
import re

from interop._base.aliases import Tree
from interop._base.errors import InteropValueError
from interop._storage.failures import shown
from interop._storage.formats.model_folder import config_in
from interop._storage.io.contents import Contents
from interop._storage.native import safetensors
from interop._storage.records.tensors import DenseRecord, relabelled

_OFFSETS_KEY, _VERSION_KEY = "DCP_SHARDING_INFO", "DCP_VERSION"
_WHOLE_NAME = re.compile(r"model(?:-\d+-of-\d+)?\.safetensors")
_HAVE_BFLOAT16 = ("pt", "tf", "flax", "mlx")


def _require_whole(offsets: str, contents: Contents) -> None:
    """The first rank's pieces start at 0, and no file has a whole shape, so there only the name tells."""
    is_inner = any(any(about["saved_offsets"]) for about in json.loads(offsets).values())
    is_ranks = contents.name.startswith("shard-")
    if not (is_inner or is_ranks) and (contents.is_shard or _WHOLE_NAME.fullmatch(contents.name)):
        return
    is_sure = is_inner or is_ranks
    raise InteropValueError(
        f"It {'is' if is_sure else 'may be'} one rank's piece of a torch distributed checkpoint, "
        "whose tensors "
        "are parts of larger ones. No file says how large those are.",
        "Read the folder with torch's dcp.load and HuggingFaceStorageReader, or save it with "
        "enable_consolidation=True."
        + " If it is whole, name it model.safetensors and load that."
        * (not is_sure),
    )


def _is_paddles_bfloat16(names: list[str], contents: Contents) -> bool:
    """PaddleNLP saves through NumPy, which Paddle gives bfloat16 as uint16."""
    if contents.reading.format == "paddle":
        return True
    try:
        return bool(contents.place and config_in(contents.place.parent).get("dtype") == "bfloat16")
    except (InteropValueError, PermissionError):
        contents.reading.notes.append(
            "The config.json beside it could not be read, "
            f"and may say that the uint16 tensors {shown(names)} "
            'are bfloat16. If Paddle wrote them, pass format="paddle".'
        )
        return False


def read(contents: Contents) -> Tree:
    arrays, description, metadata, _ = header = safetensors.read_whole(contents.source)
    if description is None:
        if _OFFSETS_KEY in metadata:
            _require_whole(metadata.pop(_OFFSETS_KEY), contents)
            metadata.pop(_VERSION_KEY, None)
        names = [name for name, x in arrays.items() if isinstance(x, DenseRecord) and x.dtype == "uint16"]
        if names and metadata.get("format") not in _HAVE_BFLOAT16 and _is_paddles_bfloat16(names, contents):
            arrays |= {name: relabelled(arrays[name], "bfloat16") for name in names}
    contents.reading.add_metadata(metadata)
    return header.tree()
