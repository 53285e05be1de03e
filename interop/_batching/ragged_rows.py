"""Reads a ragged tensor along its first axis."""

from typing import Any, cast

from interop._base.aliases import Tensor
from interop._base.errors import traced_error
from interop._base.ragged import Ragged
from interop._batching.shaping import Masked
from interop._batching.tensor_rows import Index, TensorRows
from interop._convert import Fill, assemble, classify, deliver, guarded, read_ragged, require_ragged_target
from interop._core import LoadedBackend, Request, length_mask
from interop._protocol.forms import Deferred


class RaggedRows:
    """The offsets are checked once, and the values are then cut as a dense tensor."""

    def __init__(self, x: Tensor, source: LoadedBackend) -> None:
        ragged = guarded(x, None, lambda: read_ragged(cast(Ragged, source.export(x))))
        if ragged.offsets is None:
            raise traced_error("The ragged tensor's vector of offsets")
        values = (
            guarded(x, None, ragged.values.make) if isinstance(ragged.values, Deferred) else ragged.values
        )
        self.values = TensorRows(values, cast(LoadedBackend, classify(values, alone=True)))
        self.offsets, self.length, self.home = ragged.offsets, len(ragged.offsets) - 1, self.values.home

    def in_graph(self) -> bool:
        return self.values.in_graph()

    def _span(self, start: int, stop: int) -> slice:
        return slice(int(self.offsets[start]), int(self.offsets[stop]))

    def _offsets_of(self, rows: slice) -> Any:
        return self.offsets[rows.start : rows.stop + 1] - self.offsets[rows.start]

    def take(self, index: Index, request: Request | None) -> Any:
        if isinstance(index, int):
            return self.values.take(self._span(index, index + 1), request)
        require_ragged_target(request or self.home, self.values.found)
        values = self.values.take(self._span(index.start, index.stop), request)
        return assemble(values, self._offsets_of(index), request or self.home)

    def take_padded(self, rows: slice, request: Request | None, fill: Fill, with_mask: bool) -> Masked:
        """To the longest of these rows."""
        request, offsets = request or self.home, self._offsets_of(rows)
        part = Ragged(self.values.unconverted(self._span(rows.start, rows.stop), request), offsets)
        padded = deliver(part, request.replace(pad=fill))
        if not with_mask:
            return Masked(padded, None)
        lengths, found = offsets[1:] - offsets[:-1], self.values.found
        mask = length_mask(lengths, (len(lengths), int(lengths.max()), *found.shape[1:]))
        return Masked(padded, deliver(mask, request, near=found.device))

    def take_all(self) -> list[Any] | None:
        """A framework's own split has one backward pass, where a slice of each row would have as many."""
        values, lengths = self.values, (self.offsets[1:] - self.offsets[:-1]).tolist()
        if not (lengths and self.in_graph()):
            return None
        return guarded(values.x, values.source.name, lambda: values.source.own_calls.split(values.x, lengths))
