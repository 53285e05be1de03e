"""Reads one tensor along its first axis."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from interop._base import memory
from interop._base.aliases import Tensor
from interop._base.errors import InteropTracedError, InteropValueError, traced_error
from interop._batching.sparse_rows import sparse_cutter
from interop._convert import Dense, chunk_cutter, deliver, describe, export, for_lent_parts, guarded, part_of
from interop._core import Buffer, LoadedBackend, Request, split_plainly
from interop._protocol.forms import Sparse
from interop._protocol.registry import backend_named

Index = int | slice
_BYTES_PER_VIEW = 200  # about the least that any framework's tensor object takes


def home_of(source: LoadedBackend) -> LoadedBackend:
    """Where a source's tensors go when no target is named."""
    return source if source.name else backend_named("numpy")


def home_request(x: Tensor, source: LoadedBackend) -> Request:
    """For tensors that are made from `x` in its own framework."""
    return Request(home_of(source), commit=bool(source.name) and source.adapter.is_committed(x))


def no_first_axis(what: str) -> InteropValueError:
    return InteropValueError(
        f"{what} is 0-d, so it has no first axis to split.", "Give it one, or leave it out."
    )


def require_room_for(length: int) -> None:
    memory.require(length * _BYTES_PER_VIEW, f"A list of {length:,} tensors")


def _misbehaves(whole: Buffer, source: LoadedBackend) -> bool:
    """Whether the framework's own views of this memory would differ from tensors that it made."""
    view = whole.view()
    view.movable = False
    return not source.can_share(view)


def own_rows(x: Tensor) -> list[Tensor] | None:
    """Every row of a plain tensor on the host, as its framework's own views. None if it is not that plain."""
    found = Dense.quickly(x)
    if found is None or not found.spec.shape or found.source.own_calls.in_graph((x,)):
        return None
    require_room_for(found.spec.shape[0])
    return (
        None
        if _misbehaves(cast(Buffer, found.buffer), found.source)
        else found.source.adapter.all_row_views(x)
    )


class TensorRows:
    """The tensor is exported, checked and pinned once, however many rows are taken."""

    def __init__(self, x: Tensor, source: LoadedBackend) -> None:
        self.x, self.source, self.found = x, source, describe(x, source)
        if not self.found.shape:
            raise no_first_axis("The tensor")
        self.length, self.home = self.found.shape[0], home_request(x, source)
        if self.length < 0:
            raise InteropValueError(
                "The traced tensor's first axis has no known length.", "Give it a fixed one, and trace again."
            )
        self.is_plain = self.found.layout == "dense" and not self.found.sharding
        self.whole: Buffer | Sparse | None = None  # None for a traced tensor
        self.own_view: Callable[[Index], Any] | None = None
        self.cut_chunks = None if source.name else chunk_cutter(x)
        with suppress(InteropTracedError):
            if not self.cut_chunks:
                guarded(x, None, self._hold)

    def _hold(self) -> None:
        x, source = self.x, self.source
        exported = export(x, source)
        if isinstance(exported, Sparse):
            self.whole, self.cut_sparse = exported, sparse_cutter(exported, self.found.layout == "csr")
            return
        assert isinstance(exported, Dense)
        self.whole = exported.held()
        # Those views are outside the graph, and so would let another framework write to a tracked tensor.
        if self.is_plain and exported.writer != "autograd":
            self.own_view = source.adapter.row_views(x)

    def in_graph(self) -> bool:
        """Asked for each row, since a loop can open a tape of its own."""
        return self.source.own_calls.in_graph((self.x,))

    def _cut(self, index: Index) -> Buffer | Sparse:
        whole = self.whole
        if self.cut_chunks:
            return (
                part_of(self.cut_chunks(slice(index, index + 1)), 0)
                if isinstance(index, int)
                else self.cut_chunks(index)
            )
        if whole is None:
            raise traced_error(f"The {self.source.name} tensor")
        if isinstance(whole, Sparse):
            return self.cut_sparse(index)
        if whole.movable and not self.own_view:  # it may have been freed since the last row
            guarded(self.x, None, self._hold)
            whole = cast(Buffer, self.whole)
        return part_of(whole, index)

    def unconverted(self, index: Index, request: Request) -> Any:
        """The rows as a neutral form, or as the framework's own if they have to stay in its graph."""
        if request.target is self.source and self.in_graph():
            return guarded(self.x, self.source.name, partial(self.source.own_calls.rows, self.x, index))
        return self._cut(index)

    def take(self, index: Index, request: Request | None) -> Any:
        request, source, device = request or self.home, self.source, self.found.device
        target = request.target
        if target is source and self.in_graph():
            return request.convert(self.unconverted(index, request), source)
        part = self._cut(index)
        if request.device is None and target.adapter.has_device(device):
            request = request.replace(device=device, commit=target is self.home.target and self.home.commit)
        if isinstance(part, Sparse):
            request = for_lent_parts(request, source)
        elif self.own_view and (view := self.own_view(index)) is not None:
            # The framework tracks writes to its own view, and the view follows memory that it moves.
            unsafe = target is source and not source.is_immutable and _misbehaves(part, source)
            return (request.replace(copy=True) if unsafe else request).convert(view, source)
        return deliver(part, request)

    def take_all(self) -> list[Any] | None:
        """Every row in its own framework, or None if that is no quicker than taking each."""
        return guarded(self.x, self.home.target.name, self._take_all)

    def _take_all(self) -> list[Any] | None:
        source, whole = self.source, self.cut_chunks(slice(0, self.length)) if self.cut_chunks else self.whole
        if self.in_graph():
            return source.own_calls.unstack(self.x) if self.length else []
        if not isinstance(whole, Buffer):
            return None
        has_own = self.is_plain and bool(source.name) and not _misbehaves(whole, source)
        rows = source.adapter.all_row_views(self.x) if has_own else None
        on_cpu = rows is None and self.own_view is None and self.found.device == "cpu"
        return split_plainly(whole, self.home) if on_cpu else rows
