"""Joins rows of different lengths on the host, and converts a ragged tensor to a padded one."""

from collections.abc import Callable
from typing import Any

from interop._base import memory
from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropValueError, traced_error
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.casts import cast
from interop._convert.conversion import Conversion, choose_dtype, require_copy_allowed
from interop._convert.exported import Dense, export_dense
from interop._convert.narrowing import Narrowing
from interop._convert.neutral import NEUTRAL
from interop._convert.provisional import Provisional
from interop._convert.ragged.fills import Fill, fill_item
from interop._convert.ragged.read import CheckedRagged
from interop._core import Buffer, Request, RowWriter
from interop._protocol.forms import Deferred


def join_rows(
    rows: list[Buffer] | Buffer, lengths: Array, dtype: str, narrowing: Narrowing | None, fill: Fill | None
) -> Buffer:
    """Padded with `fill`, or else end to end. `rows` may be one Buffer in which they lie end to end."""
    if fill is None:
        count, item, width = int(lengths.sum()), None, 0
    else:
        count, width = len(lengths), int(lengths.max(initial=0))
        item = Buffer.from_numpy(fill_item(fill, dtype))

    def write(rows: list[Buffer] | Buffer) -> Buffer | None:
        example = rows[0] if isinstance(rows, list) else rows
        writer = RowWriter(example, dtype, count, item, width, narrowing is not None)
        is_done = writer.write_all(rows) if isinstance(rows, list) else writer.write_spans(rows, lengths)
        return writer.result if is_done else None

    def widen(buffer: Buffer) -> Buffer:
        return cast(buffer, dtype, narrowing)

    # NumPy makes, or refuses, the casts that the kernels decline.
    joined = write(rows) or write(list(map(widen, rows)) if isinstance(rows, list) else widen(rows))
    assert joined is not None
    if narrowing:
        narrowing.warn_if_rounding()
    return joined


def pad_in_graph(tensors: list[Tensor], shape: tuple[int, ...], fill: Array, request: Request) -> Tensor:
    """By the framework's own calls. The tensors are its own, and each is padded to `shape`."""
    calls = request.target.own_calls
    return calls.stack([x if tuple(x.shape) == shape else calls.pad(x, shape, fill.item()) for x in tensors])


def _common_length(lengths: Array) -> int:
    if len(lengths) and lengths.min() != lengths.max():
        raise InteropValueError(
            f"The ragged tensor has rows of {lengths.min()} to {lengths.max()} items, so it is not dense.",
            "Pass pad= with a fill value, to pad its rows to one length.",
        )
    return int(lengths.max(initial=0))


class PaddedConversion(Conversion):
    """The rows are written once, in the result's dtype. `plan` then takes that as any dense tensor."""

    def __init__(
        self, x: Tensor, ragged: CheckedRagged, request: Request, plan: Callable[[Any, Request], Conversion]
    ) -> None:
        self.x, self.ragged, self.request = x, ragged, request
        target, found, lengths = request.target, ragged.values_spec, ragged.lengths
        self.in_graph = ragged.source is target and target.own_calls.in_graph((ragged.values,))
        if lengths is None and not (self.in_graph and request.pad is not None):
            raise traced_error("The ragged tensor's vector of offsets")
        self.dtype, self.narrowing = choose_dtype(found.dtype, request)
        self.fill = request.pad if request.pad is not None else 1  # which is then never written
        fill_item(self.fill, self.dtype)
        self.reason = "its rows are laid out anew, at one length"
        require_copy_allowed(self.reason, request)
        self.rest = request.replace(pad=None, dtype=None, copy=None)
        if lengths is None:
            self.device = found.device
            return
        width = _common_length(lengths) if request.pad is None else int(lengths.max(initial=0))
        self.new_shape = self.shape = (len(lengths), width, *found.shape[1:])
        memory.require_tensor(self.shape, self.dtype)
        result = plan(
            Deferred(self.reason, Spec(None, self.dtype, self.shape, found.device), self._make), self.rest
        )
        self.device, self.layout, self.sharding = result.device, result.layout, result.sharding
        self.rest = self.rest if request.placement else self.rest.replace(device=self.device)

    def _values(self) -> Dense:
        source, values = self.ragged.source, self.ragged.values
        form = source.export(values)
        if isinstance(form, Provisional):
            return export_dense(form.settle(self.request.dtype))
        return export_dense(values, source)

    def _make(self) -> Buffer:
        assert self.ragged.lengths is not None
        return join_rows(self._values().on_host(), self.ragged.lengths, self.dtype, self.narrowing, self.fill)

    def check(self) -> None:
        if not self.in_graph:
            self.check_values(self._values())

    def run(self) -> Tensor:
        target, lengths = self.request.target, self.ragged.lengths
        if not self.in_graph or (lengths is not None and not len(lengths)):
            return self.rest.convert(self._make(), NEUTRAL)
        cast_within, fill = Request(target, dtype=self.request.dtype), fill_item(self.fill, self.dtype)
        if lengths is None:
            whole = cast_within.convert(self.x, NEUTRAL if type(self.x) is Ragged else target)
            padded = target.own_calls.pad(whole, None, fill.item())
        else:
            rows = target.own_calls.split(cast_within.convert(self.ragged.values, target), lengths.tolist())
            padded = pad_in_graph(rows, self.shape[1:], fill, self.request)
        return self.rest.convert(padded, target)
