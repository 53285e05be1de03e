"""What a backend declares about the memory that it can take."""

from dataclasses import dataclass
from typing import Literal

from interop._base.dtypes import STANDARD_DTYPES


@dataclass(frozen=True, kw_only=True)
class SparseCapabilities:
    """The sparse tensors that a backend can be given."""

    dtypes: frozenset[str]
    # COO indices come as a tuple of vectors, an (ndim, nnz) matrix or an (nnz, ndim) matrix.
    index_form: Literal["vectors", "axes_first", "entries_first"]
    index_dtypes: tuple[str, ...] = ("int64",)
    csr_index_dtypes: tuple[str, ...] = ()  # none if there is no CSR
    min_rank: int = 1
    max_rank: int = 64
    max_elements: int | None = None  # the product of the shape
    max_csr_extent: int | None = None
    # Indices get the first of the dtypes that is wide enough. If True, ones that have another keep it.
    keeps_index_dtype: bool = True
    # Methods such as eliminate_zeros rewrite its arrays in place, so they are shared all or none.
    compacts_in_place: bool = False
    # Of "csc" and "bsr", which take the index dtypes of CSR.
    more_layouts: frozenset[str] = frozenset()
    # CSR with batch dimensions: batches must have "equal" counts of entries, are "padded" to one count, or
    # lie "end_to_end" in one batch dimension, with flat row pointers that start again at 0.
    csr_batches: Literal["equal", "padded", "end_to_end"] | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The memory that a backend can take. The defaults suit a cautious DLPack consumer."""

    dtypes: frozenset[str] = STANDARD_DTYPES
    # "forward" is any but negative. "permuted" is shared only under copy=False.
    strides: Literal["any", "forward", "permuted", "contiguous"] = "contiguous"
    # A power of two, raised to the item size. 0 takes any address, and strides that split elements.
    alignment: int = 1
    max_rank: int = 64
    # "writable" tensors ignore a read-only flag, "flagged" ones honour it, "immutable" ones never change,
    # and so are given only memory that nobody can write.
    memory: Literal["writable", "flagged", "immutable"] = "writable"
    # What a deleter called by this framework may do; see docs/ownership.md.
    release: Literal["if_gil", "taking_gil", "later"] = "if_gil"
    # The framework cannot hold two imports of one device address.
    unique_addresses: bool = False
    # import_dense copies these itself, from contiguous host memory.
    copied_dtypes: frozenset[str] = frozenset()
    # These are shared only when contiguous, whatever `strides` says.
    contiguous_dtypes: frozenset[str] = frozenset()
    # These 64-bit dtypes are missing while Backend.narrowing() says so.
    narrowed_dtypes: frozenset[str] = frozenset()
    dense: bool = True
    sparse: SparseCapabilities | None = None
    # Some of its functions go wrong on all but contiguous memory, so views are shared only under copy=False.
    mishandles_views: bool = False
    # Its own booleans are always the bytes 0 and 1, so they need no check.
    exact_booleans: bool = False
    # It queues its work on the stream that Backend.stream names, and reuses freed memory in that order.
    stream_ordered: bool = False
    # It may write a result over a GPU import, so those are shared only under copy=False.
    reuses_device_imports: bool = False
