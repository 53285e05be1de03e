"""Converts a ragged tensor to another, by converting its values."""

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropTypeError, traced_error
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.buffers import as_own
from interop._convert.classification import classify
from interop._convert.conversion import Conversion, Unchanged
from interop._convert.neutral import NEUTRAL
from interop._convert.ragged.read import CheckedRagged
from interop._core import Buffer, LoadedBackend, Request
from interop._protocol.topics.ragged import RaggedHooks


def require_ragged_target(request: Request, values: Spec | Buffer) -> None:
    target = request.target
    dtype, problem = request.dtype or values.dtype, None
    if request.layout or request.placement:
        problem = f"A ragged tensor cannot be {request.layout or 'sharded'}."
    elif not target.capabilities.dense:
        problem = f"{target.name} has no ragged tensors."
    elif dtype in target.capabilities.packed_dtypes and len(values.shape) < 2:
        problem = (
            f"{target.name} packs {dtype} in pairs along the last axis, which therefore cannot be ragged."
        )
    if problem:
        raise InteropTypeError(problem, "Pass pad= with a fill value, to pad its rows to one length.")


def has_own_type(target: LoadedBackend) -> bool:
    return type(target.adapter).import_ragged is not RaggedHooks.import_ragged


def assemble(values: Tensor, offsets: Array, request: Request, offsets_dtype: str = "int64") -> Tensor:
    """The target's ragged tensor, from values that are already its own and from checked offsets."""
    target = request.target
    beside = Request(
        target, device=target.adapter.device_of(values), commit=target.adapter.is_committed(values)
    )
    # torch combines two nested tensors only if they have the very same offsets.
    made = request.copies if request.copies is not None and has_own_type(target) else None
    key = None if made is None else (target, beside.device, offsets_dtype, offsets.tobytes())
    own = None if made is None else made.get(key)
    if own is None:
        own = beside.convert(as_own(offsets.astype(offsets_dtype)), NEUTRAL)
        if made is not None:
            made[key] = own
    return target.adapter.import_ragged(Ragged(values, own), offsets[1:] - offsets[:-1])


class RaggedConversion(Conversion):
    """`of_values` is the dense conversion of the values."""

    layout = "ragged"

    def __init__(self, ragged: CheckedRagged, request: Request, of_values: Conversion) -> None:
        self.ragged, self.request, self.of_values = ragged, request, of_values
        target, found = request.target, ragged.values_spec
        if isinstance(of_values, Unchanged):
            self.dtype, self.device = found.dtype, found.device
        else:
            self.dtype, self.device, self.reason = of_values.dtype, of_values.device, of_values.reason
        offsets = ragged.form.offsets
        self.keeps_offsets = classify(offsets) is target and (
            ragged.offsets is None or target.adapter.is_on(offsets, self.device)
        )
        if ragged.offsets is None and not self.keeps_offsets:
            raise traced_error("The ragged tensor's vector of offsets")

    def check(self) -> None:
        self.of_values.check()

    def run(self) -> Tensor:
        ragged, request = self.ragged, self.request
        target, values = request.target, self.of_values.run()
        if request.commit or (ragged.source is target and target.adapter.is_committed(ragged.values)):
            values = target.adapter.commit(values)
        if ragged.offsets is not None and (request.copy or not self.keeps_offsets):
            dtype = target.dtype_of(ragged.form.offsets) if self.keeps_offsets else "int64"
            return assemble(values, ragged.offsets, request, dtype)
        return target.adapter.import_ragged(Ragged(values, ragged.form.offsets), ragged.lengths)
