"""The commonest cases. Cython compiles this file, as an interpreted frame would be a third of a call."""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any
from weakref import ref

import torch

from interop.backend import STANDARD_DTYPES, Buffer, InteropBufferError

_Tensor, _Parameter, _STRIDED = torch.Tensor, torch.nn.Parameter, torch.strided
_is_neg, _is_conj, _is_pinned = _Tensor.is_neg, _Tensor.is_conj, _Tensor.is_pinned
_storage_of, _to_numpy = _Tensor.untyped_storage, _Tensor.numpy
_Storage: Any = torch.UntypedStorage.__base__  # whose methods have no wrappers in Python
_is_resizable, _address_of, _size_of = _Storage.resizable, _Storage.data_ptr, _Storage.nbytes
_is_shared, _slice_of = _Storage.is_shared, _Storage.__getitem__
_swap: Any = getattr(_Storage, "_swap_data_ptr_", None)
_NUMPY_DTYPES = frozenset(getattr(torch, name) for name in STANDARD_DTYPES)
_DOUBTFUL = frozenset({"int8", "uint8", "complex64", "complex128"})
_CARRIERS = {1: torch.uint8, 2: torch.int16}
_WHOLE = slice(None)

Borrow = Callable[[Any, Any], Buffer]


def anchor(storage: Any) -> Any:
    """A second storage that takes over the allocation, of which the first then has a slice.

    The address stays, so writes are still shared. `share_memory_` now drops only the slice, and `resize_`
    raises. The live storage is swapped once, so no other thread ever finds it empty.
    """
    noted, start = storage.__dict__.get("_interop_anchor"), _address_of(storage)
    holder = noted[0]() if noted is not None and noted[1] == start else None
    if holder is None:
        holder = _slice_of(storage, _WHOLE)
        spare = _slice_of(holder, _WHOLE)
        _swap(storage, spare)
        _swap(holder, spare)
        # Weak, or the old memory would outlast a move to shared memory.
        storage._interop_anchor = ref(holder), start, start + _size_of(storage)
    return holder


def _forbid_resizing(x: Any) -> None:
    """Growing a storage frees its memory. Tensor.numpy is the one public call that rules that out."""
    if x.dtype not in _NUMPY_DTYPES:
        _to_numpy(x.view(_CARRIERS[x.itemsize]))
    elif x.requires_grad:
        _to_numpy(x, force=True)
    else:
        _to_numpy(x)


def freed_error() -> InteropBufferError:
    return InteropBufferError(
        "The tensor's storage was shrunk or freed, as sharded training does between steps, so it holds no "
        "values.",
        "Gather the parameter first.",
    )


def export_host(x: Any, borrow: Borrow, can_anchor: bool) -> Buffer:
    """The storage is what is held, since `x.data = ...` and module.double() give x another one."""
    storage = _storage_of(x)
    noted = storage.__dict__.get("_interop_anchor")
    if noted is not None and (holder := noted[0]()) is not None:
        buffer = borrow(x, holder)
        if noted[1] <= buffer.address < noted[2]:  # or else it has moved since
            return buffer
    is_resizable = _is_resizable(storage)
    if is_resizable:
        # Asked first, since this also gives a copy-on-write tensor its own memory.
        end = _address_of(storage) + _size_of(storage)
        buffer = borrow(x, storage)
        if buffer.end_address > end and buffer.nbytes:
            raise freed_error()
    else:
        buffer = borrow(x, storage)
        if _is_shared(storage):  # it has moved already, and a slice of it would not count as shared
            return buffer
    if not can_anchor:
        buffer.movable = True
        buffer.on_share = MethodType(_forbid_resizing, x) if is_resizable else None
    elif buffer.nbytes:
        buffer.on_share = MethodType(anchor, storage)
    return buffer


def _read_host(x: Any, borrow: Borrow) -> Buffer:
    storage = _storage_of(x)
    end = _address_of(storage) + _size_of(storage)
    buffer = borrow(x, storage)
    if buffer.end_address > end and buffer.nbytes:
        raise freed_error()
    return buffer


def _is_as_it_seems(x: Any) -> bool:
    """DLPack passes off dtypes such as int4 as whole bytes, and says nothing of a pending conjugation."""
    return x.dtype in _NUMPY_DTYPES and not _is_conj(x)


def exporter(
    is_tracing: Callable[[], bool],
    borrow: Borrow,
    can_anchor: bool,
    uses_cuda: Callable[[], bool] | None,
    only_reads: bool = False,
) -> Callable[[Any], Any]:
    # A sparse tensor is found by a C++ exception, which is slow. Asking would slow every dense one, so that
    # starts only once the program has shown that it has others.
    asks_layout = False

    def export(x: Any) -> Any:
        nonlocal asks_layout
        if (type(x) is _Tensor or type(x) is _Parameter) and x.is_cpu and not (_is_neg(x) or is_tracing()):
            if asks_layout and x.layout is not _STRIDED:
                return None
            try:
                buffer = _read_host(x, borrow) if only_reads else export_host(x, borrow, can_anchor)
            except (RuntimeError, BufferError, TypeError):
                asks_layout |= x.layout is not _STRIDED
                return None
            may_be_filling = uses_cuda is not None and uses_cuda() and _is_pinned(x)
            if not may_be_filling and (buffer.dtype not in _DOUBTFUL or _is_as_it_seems(x)):
                return buffer
        return None

    return export


def stacker(
    is_tracing: Callable[[], bool],
    stack: Callable[[list[Any], list[int]], Any],
    uses_cuda: Callable[[], bool] | None,
) -> Callable[[list[Any]], Any]:
    """torch.stack would read past the end of a storage that was shrunk or freed."""

    def stack_rows(rows: list[Any]) -> Any:
        first = rows[0]
        if is_tracing() or not first.is_cpu or first.layout is not _STRIDED:
            return None
        ends, may_be_filling = [], uses_cuda is not None and uses_cuda()
        for x in rows:
            if type(x) is not _Tensor or _is_neg(x) or (may_be_filling and _is_pinned(x)):
                return None
            storage = _storage_of(x)
            ends.append(_address_of(storage) + _size_of(storage))
        joined = stack(rows, ends)
        return (
            None if joined and joined.dtype in _DOUBTFUL and not all(map(_is_as_it_seems, rows)) else joined
        )

    return stack_rows


def graph_test(
    is_tracing: Callable[[], bool],
    transforms: Callable[[], bool],
    dispatch_modes: Callable[[], int],
    is_capturing: Callable[[], bool],
    forward_ad: Any,
) -> Callable[[Sequence[Any]], bool]:
    def in_graph(tensors: Sequence[Any]) -> bool:
        for x in tensors:
            if x.requires_grad:
                return True
        if is_tracing() or transforms() or forward_ad._current_level >= 0:
            return True
        return dispatch_modes() > 0 and is_capturing()

    return in_graph
