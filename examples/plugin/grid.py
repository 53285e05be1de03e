"""A toy framework and its backend. Install this folder, then run `interop check --backend grid`."""

from typing import Any

import numpy as np

from interop.backend import Backend, Buffer, Capabilities


class Grid:
    """A tensor that speaks DLPack. It keeps its values in a NumPy array."""

    def __init__(self, producer: Any) -> None:
        self.values = np.from_dlpack(producer)

    def __dlpack__(self, **options: Any) -> Any:
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.values.__dlpack_device__()


class GridBackend(Backend):
    name = "grid"
    types = (Grid,)
    capabilities = Capabilities(strides="any", memory="flagged")

    def import_dense(self, buffer: Buffer) -> Grid:
        return Grid(buffer)
