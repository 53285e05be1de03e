"""The neutral forms that a tensor is exported to, beside the core's Buffer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from interop._base.ragged import Ragged
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._core import Buffer


@dataclass(frozen=True)
class Deferred:
    """Stands for a dense tensor whose values exist only after a copy.

    Attributes:
        reason: Why there has to be a copy. `explain` and the error of `copy=False` repeat it.
        spec: The `Spec` of the values.
        make: Makes the copy, if the call allows one. It returns a tensor of any backend, or a `Buffer`, that
            nothing else refers to.
    """

    reason: str
    spec: Spec
    make: Callable[[], Any]


@dataclass(slots=True)  # not frozen, which would make it several times slower to build
class Sparse:
    """This is the neutral form of a sparse tensor. Its parts are dense tensors of any backend.

    An exported one is given as it is stored, and interop checks and orders it. An imported one is canonical,
    in a layout that the target declares, and its parts are the target's own tensors.

    Attributes:
        shape: The shape of the whole.
        values: Their shape is the batch dimensions, the count of entries, the block and the dense dimensions,
            as far as there are any. They require a gradient if the whole does.
        indices: For COO, a tuple of vectors or an (ndim, nnz) matrix. Otherwise each entry's column.
        pointers: For a compressed layout, where each row starts, with any batch dimensions first. The
            batches' entries are stacked, or else laid end to end.
        transposed: For COO, that the matrix is (nnz, ndim). Otherwise that the pointers run over columns.
        block: The size of each entry, if entries are blocks.
        padded: Whether entries past the last pointer are to be ignored.
        assembled: Whether the values are a copy that the adapter gathered, and not the tensor's own memory.
        fill: The value of an absent entry.
    """

    shape: tuple[int, ...]
    values: Any
    indices: Any
    pointers: Any = None
    transposed: bool = False
    block: tuple[int, int] | None = None
    padded: bool = False
    assembled: bool = False
    fill: Any = 0


@dataclass(frozen=True)
class Sharded:
    """This is the neutral form of a sharded tensor. Its shards are dense tensors of any backend.

    An imported one has the target's own sharding and tensors, each contiguous and on its device.

    Attributes:
        shape: The shape of the whole.
        dtype: The name of its dtype.
        sharding: Its `Sharding`.
        shards: One tensor for each of `sharding.local`. They require a gradient if the whole does.
        gather_call: For error messages, the framework's collective call that makes the tensor whole.
        reshard_call: For error messages, the framework's collective call that places it anew.
    """

    shape: tuple[int, ...]
    dtype: str
    sharding: Sharding
    shards: Sequence[Any]
    gather_call: str = "its framework's gather"
    reshard_call: str = "its framework's resharding"


def ragged_spec(values: Spec, rows: int) -> Spec:
    return replace(values, shape=(rows, -1, *values.shape[1:]), layout="ragged")


Exported = Buffer | Deferred | Sparse | Sharded | Ragged
