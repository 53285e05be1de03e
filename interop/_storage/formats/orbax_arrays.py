"""The arrays of an Orbax tree, through TensorStore."""

import math
import os
import re
from typing import Any

from interop._base.dtypes import KNOWN_DTYPES, itemsize
from interop._base.opaque import Opaque
from interop._base.sharding import Box
from interop._core import Buffer
from interop._storage.failures import imported
from interop._storage.io.places import Place, outside_error
from interop._storage.io.reading import Reading
from interop._storage.limits import require_proportion
from interop._storage.records.tensors import DenseRecord


class Arrays:
    def __init__(self, folder: Place, metadata: dict[str, Any], reading: Reading) -> None:
        self.tensorstore = imported("tensorstore", "An Orbax checkpoint")
        self.root, self.stored = folder.on_disk(reading)
        self.context, self.expanded = self.tensorstore.Context(), 0
        self.is_ocdbt = os.path.exists(os.path.join(self.root, "manifest.ocdbt"))
        self.options = {
            "driver": "zarr3" if metadata.get("use_zarr3") else "zarr",
            # Older releases leave out a chunk that is all zeros. For the others, one that is missing is lost.
            "fill_missing_data_reads": not metadata.get("store_array_data_equal_to_fill_value"),
        }

    def open(self, name: str) -> Any:
        if os.path.isabs(name) or ".." in re.split(r"[\\/]", name):
            raise outside_error(name, "the checkpoint's")
        files = {"driver": "file", "path": self.root + os.sep}
        base = {"driver": "ocdbt", "base": files} if self.is_ocdbt else files
        spec = {**self.options, "kvstore": base, "path": name}
        store = self.tensorstore.open(spec, read=True, context=self.context).result()
        dtype, shape = store.dtype.name, tuple(store.shape)
        chunk = math.prod(store.chunk_layout.read_chunk.shape or ()) * store.dtype.numpy_dtype.itemsize
        self.expanded += max(math.prod(shape) * (itemsize(dtype) if dtype in KNOWN_DTYPES else 1), chunk)
        require_proportion(self.expanded, self.stored)
        if dtype in ("int2", "uint2"):
            wide = store.astype("uint8" if dtype.startswith("u") else "int8")
            return Opaque("jax.Array", (shape, dtype), _record(wide))
        return _record(store) if dtype in KNOWN_DTYPES else Opaque("jax.Array", (shape, dtype))


def _record(store: Any) -> DenseRecord:
    def fetch_box(box: Box = ()) -> Buffer:
        return Buffer.from_numpy(store[tuple(slice(*span) for span in box)].read().result())

    return DenseRecord(store.dtype.name, tuple(store.shape), fetch_box, None, fetch_box)
