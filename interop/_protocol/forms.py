"""The neutral forms that a tensor is exported to, beside the core's Buffer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from interop._base.errors import InteropValueError
from interop._base.sharding import Box, Sharding, whole_box
from interop._base.spec import Spec
from interop._core import Buffer


@dataclass(frozen=True)
class Deferred:
    """A dense tensor whose values exist only after a copy, which `make` performs if the plan allows it.

    `make` returns a tensor of any backend, or a Buffer, that nothing else refers to.
    """

    reason: str
    spec: Spec
    make: Callable[[], Any]


@dataclass(frozen=True)
class Sparse:
    """The neutral form of a sparse tensor. Its parts are dense tensors of any backend.

    An exported one is taken as found: the core checks and orders it. An imported one is canonical, in a
    layout that the target declares, and its parts are the target's own tensors.
    """

    shape: tuple[int, ...]
    # (nnz, *block, *dense dimensions), with any batch dimensions before those. They require a gradient if
    # the whole does.
    values: Any
    # COO: a tuple of vectors, or an (ndim, nnz) matrix. Compressed: each entry's column.
    indices: Any
    # Compressed only: (*batch, rows + 1). Batches' entries are stacked, or else laid end to end.
    pointers: Any = None
    # COO: the matrix is (nnz, ndim). Compressed: the pointers run over columns.
    transposed: bool = False
    block: tuple[int, int] | None = None
    # Entries past the last pointer are to be ignored.
    padded: bool = False
    # The values are a copy that the adapter had to gather, not the tensor's own memory.
    assembled: bool = False
    fill: Any = 0


@dataclass(frozen=True)
class Sharded:
    """The neutral form of a sharded tensor. Its shards are dense tensors of any backend.

    An imported one has the target's own sharding and tensors, each contiguous and on its device.
    """

    shape: tuple[int, ...]  # of the whole
    dtype: str
    sharding: Sharding
    shards: Sequence[Any]  # one for each of `sharding.local`; they require a gradient if the whole does
    # For errors: the framework's collective calls that make the tensor whole, and that place it anew.
    gather_call: str = "its framework's gather"
    reshard_call: str = "its framework's resharding"

    @property
    def whole(self) -> Box:
        return whole_box(self.shape)

    def local_boxes(self) -> set[Box]:
        return {self.sharding.box(position, self.shape) for position in self.sharding.local}

    def absent_error(self) -> InteropValueError:
        return InteropValueError(
            "It is sharded, and other processes hold parts of it. interop never communicates.",
            f"Gather it first, on every process, with {self.gather_call}.",
        )


Exported = Buffer | Deferred | Sparse | Sharded
