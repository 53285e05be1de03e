"""torch's nested tensors."""

from typing import Any

import numpy as np
import torch

from interop.backend import (
    Backend,
    Deferred,
    InteropTypeError,
    InteropValueError,
    Ragged,
    Spec,
    Tensor,
    host_array,
    nesting_error,
)


class RaggedAdapter(Backend):
    def import_ragged(self, ragged: Ragged, lengths: Any) -> Tensor:
        # Without it, torch takes the total length for the longest row's, and pads to that.
        most = None if lengths is None else int(lengths.max(initial=0))
        values, offsets = ragged.values, ragged.offsets
        offsets = offsets if offsets.dtype in (torch.int32, torch.int64) else offsets.long()
        return torch.nested.nested_tensor_from_jagged(values, offsets, max_seqlen=most)

    def _export_jagged(self, x: Tensor) -> Ragged:
        _jagged_shape(x)
        return Ragged(_values_of(x), x.offsets()) if x.lengths() is None else self._without_holes(x)

    def _export_strided_rows(self, x: Tensor) -> Ragged:
        inner, rows = nested_shape(x)[2:], x.unbind()
        offsets = np.cumsum([0, *map(len, rows)])
        if x.is_contiguous() and (flat := _values_of(x)).numel() == offsets[-1] * np.prod(inner, dtype=int):
            return Ragged(flat.view(int(offsets[-1]), *inner), offsets)
        return Ragged(self._gathered(x, int(offsets[-1]), lambda: torch.cat(rows)), offsets)

    def _gathered(self, x: Tensor, count: int, gather: Any) -> Deferred:
        found = self.describe(x)
        values = Spec(
            self.name, found.dtype, (count, *found.shape[2:]), found.device, "dense", x.requires_grad
        )
        return Deferred("its rows do not lie end to end", values, gather)

    def _without_holes(self, x: Tensor) -> Ragged:
        values, lengths = x.values(), host_array(x.lengths()).astype(np.int64)
        starts = host_array(x.offsets())[:-1].astype(np.int64)
        if (
            len(starts) != len(lengths)
            or ((starts < 0) | (lengths < 0) | (lengths > len(values) - starts)).any()
        ):
            raise InteropValueError(
                f"The nested tensor's offsets and lengths reach outside its {len(values)} values.",
                "Build it again from valid ones.",
            )
        offsets = np.concatenate([[0], lengths.cumsum()])

        def gather() -> Tensor:
            places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
            return values[torch.from_numpy(places).to(values.device)]

        return Ragged(self._gathered(x, int(offsets[-1]), gather), offsets)


def _values_of(x: Tensor) -> Tensor:
    if torch.is_grad_enabled() or not x.requires_grad:
        return x.values()
    with torch.inference_mode(False), torch.enable_grad():  # or they would not say that they are tracked
        return x.values()


def _jagged_shape(x: Tensor) -> tuple[int, ...]:
    rows, _, *inner = x.shape
    if any(isinstance(extent, torch.SymInt) for extent in inner):
        raise nesting_error("The nested tensor", "Transpose it back, so that its ragged axis is its second.")
    return rows, -1, *inner


def nested_shape(x: Tensor) -> tuple[int, ...]:
    if x.layout is torch.jagged:
        return _jagged_shape(x)
    if x.dim() < 2:
        raise InteropTypeError(
            "The nested tensor's rows have no axis, so it is not ragged.", "Use torch.stack(x.unbind())."
        )
    try:
        return x.size(0), -1, *map(x.size, range(2, x.dim()))
    except RuntimeError:  # which is how torch says that an axis is irregular
        raise nesting_error("The nested tensor", "Pad it with interop.stack(x.unbind(), pad=0).") from None
