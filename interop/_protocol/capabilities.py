"""What a backend declares about the memory that it can take."""

from dataclasses import dataclass
from typing import Literal

from interop._base.dtypes import STANDARD_DTYPES


@dataclass(frozen=True, kw_only=True)
class SparseCapabilities:
    """Declares the sparse tensors that a backend can be given.

    Attributes:
        dtypes: The dtypes that their values can have.
        index_form: How COO indices come: as a tuple of "vectors", as an (ndim, nnz) matrix for "axes_first",
            or as an (nnz, ndim) matrix for "entries_first".
        index_dtypes: The dtypes of COO indices. Indices get the first that is wide enough.
        csr_index_dtypes: The same for the compressed layouts. Leave it empty if there is no CSR.
        min_rank: The fewest dimensions that a tensor can have.
        max_rank: The most dimensions that a tensor can have.
        max_elements: The largest product of a shape, if there is a limit.
        max_csr_extent: The largest dimension of a compressed tensor, if there is a limit.
        keeps_index_dtype: Whether indices that already have another of the dtypes keep it.
        compacts_in_place: Whether methods such as `eliminate_zeros` rewrite a tensor's arrays. All of its
            arrays are then shared, or none.
        more_layouts: Which of "csc" and "bsr" it has.
        csr_batches: How CSR holds batch dimensions, if it can. The batches have "equal" counts of entries,
            or are "padded" to one count, or lie "end_to_end" in one batch dimension, with flat row pointers
            that start again at 0.
    """

    dtypes: frozenset[str]
    index_form: Literal["vectors", "axes_first", "entries_first"]
    index_dtypes: tuple[str, ...] = ("int64",)
    csr_index_dtypes: tuple[str, ...] = ()
    min_rank: int = 1
    max_rank: int = 64
    max_elements: int | None = None
    max_csr_extent: int | None = None
    keeps_index_dtype: bool = True
    compacts_in_place: bool = False
    more_layouts: frozenset[str] = frozenset()
    csr_batches: Literal["equal", "padded", "end_to_end"] | None = None


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Declares the memory that a backend can take. The defaults suit a cautious DLPack consumer.

    interop copies, casts or refuses a tensor until it meets these, so `import_dense` never has to check them.

    Attributes:
        dtypes: The dtypes that the framework has.
        strides: The layouts that it takes: "any", "forward" for no negative stride, "permuted" for a
            transposition, or "contiguous". A transposition is shared only under `copy=False`.
        alignment: The alignment that it needs in bytes, a power of two up to 64, which is raised to the item
            size. With 0 it takes any address, and strides that split elements.
        max_rank: The most dimensions that a tensor can have.
        memory: It is "writable" if the framework ignores a read-only flag, "flagged" if it honours one, and
            "immutable" if its tensors never change. The last is given only memory that nobody can write.
        release: What interop's deleter may do when this framework calls it.
        unique_addresses: Whether it cannot hold two imports of one device address. See
            `Buffer.claim_address`.
        copied_dtypes: The dtypes that `import_dense` copies by itself, from contiguous host memory.
        contiguous_dtypes: The dtypes that it takes only in contiguous memory, whatever `strides` says.
        packed_dtypes: The 4-bit dtypes that it holds two to a byte, so that its last axis must be even.
        narrowed_dtypes: The 64-bit dtypes that it lacks whenever `Backend.narrowing` says so.
        dense: Whether it has dense tensors.
        sparse: Its `SparseCapabilities`, if it has sparse tensors.
        sharded: Whether it has meshes of its own, on which it holds sharded tensors.
        mishandles_views: Whether some of its functions need contiguous memory. Other layouts are then shared
            only under `copy=False`.
        exact_booleans: Whether its booleans are always the bytes 0 and 1, and so need no check.
        stream_ordered: Whether it queues its GPU work on the stream that `Backend.stream` names, and reuses
            freed memory in that order. Two such frameworks on one stream never wait for each other.
        reuses_device_imports: Whether it may write a result over imported GPU memory. That memory is then
            shared only under `copy=False`.
    """

    dtypes: frozenset[str] = STANDARD_DTYPES
    strides: Literal["any", "forward", "permuted", "contiguous"] = "contiguous"
    alignment: int = 1
    max_rank: int = 64
    memory: Literal["writable", "flagged", "immutable"] = "writable"
    release: Literal["if_gil", "taking_gil", "later"] = "if_gil"
    unique_addresses: bool = False
    copied_dtypes: frozenset[str] = frozenset()
    contiguous_dtypes: frozenset[str] = frozenset()
    packed_dtypes: frozenset[str] = frozenset()
    narrowed_dtypes: frozenset[str] = frozenset()
    dense: bool = True
    sparse: SparseCapabilities | None = None
    sharded: bool = False
    mishandles_views: bool = False
    exact_booleans: bool = False
    stream_ordered: bool = False
    reuses_device_imports: bool = False
