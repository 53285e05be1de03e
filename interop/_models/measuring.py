"""How far apart two outputs are, and how far they may be."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import kind_of, name_of
from interop._base.errors import InteropValueError
from interop._models.runs import as_numbers

# By dtype, how far a layer's outputs may be apart, relative to the largest of them.
_LIMITS = {"float64": 1e-7, "float32": 5e-5, "float16": 5e-3, "bfloat16": 3e-2}
_COARSEST_LIMIT, _MOST_IN_AN_OUTPUT = 0.25, 0.1
_CARRIED, _MOST_CARRIED = 4, 10  # a layer may multiply the error before it, up to some times the limit


@dataclass(frozen=True)
class Tolerance:
    limit: float  # for the coarsest dtype in either model
    rtol: float | None = None
    atol: float | None = None

    @staticmethod
    def check(**given: Any) -> None:
        for name, value in given.items():
            if value is not None and not (isinstance(value, Real) and float(value) >= 0):
                raise InteropValueError(
                    f"{name}={value!r} is not a tolerance.", "Pass a number of 0 or more."
                )

    @classmethod
    def of(
        cls, dtypes: Iterable[str], is_on_gpu: bool, rtol: float | None, atol: float | None
    ) -> "Tolerance":
        limits = [_LIMITS.get(name, _COARSEST_LIMIT) for name in dtypes if kind_of(name) == "float"]
        limit = max(limits, default=_LIMITS["float32"])
        # A GPU may multiply float32 with the ten bits of TensorFloat-32.
        return cls(_LIMITS["float16"] if is_on_gpu and limit == _LIMITS["float32"] else limit, rtol, atol)

    @property
    def is_default(self) -> bool:
        return self.rtol is None and self.atol is None

    @property
    def loose(self) -> float:
        """Within this, two values are the same ones, though perhaps not computed in the same way."""
        return min(max(20 * self.limit, 1e-3, self.rtol or 0), max(0.05, 2 * self.limit))

    def allowed(self, scale: float, carried: float, *, is_output: bool = False) -> float:
        """`carried` is the largest relative error of the layers before."""
        most = min(_MOST_CARRIED * self.limit, _MOST_IN_AN_OUTPUT if is_output else _COARSEST_LIMIT)
        default = min(self.limit + _CARRIED * carried, max(self.limit, most))
        return (self.atol or 0) + scale * (default if self.rtol is None else self.rtol)

    def may_be_rounding(self, gap: "Gap") -> bool:
        return gap.error <= max(self.loose, 5 * self.limit) * gap.scale


class Gap(NamedTuple):
    error: float  # the largest difference
    scale: float  # the largest value of the source; 0 for integers, which have to be equal


def gap_between(ours: Array, theirs: Array, *, may_be_masked: bool = False) -> Gap:
    """A NaN or an infinity has to be in both."""
    is_exact = kind_of(name_of(ours.dtype)) in ("int", "bool")
    ours, theirs = as_numbers(np.atleast_1d(ours)), as_numbers(np.atleast_1d(theirs))
    with np.errstate(all="ignore"):
        gaps, sizes = np.abs(ours - theirs), np.abs(ours)
        if not np.isfinite(error := gaps.max(initial=0)):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            gaps = np.nan_to_num(np.where(is_same, 0, gaps), nan=np.inf, posinf=np.inf)
            error, sizes = gaps.max(), np.where(np.isfinite(sizes), sizes, 0)
    scale = sizes.max(initial=0)
    if may_be_masked and error and (is_filler := (sizes == scale) & (gaps == 0)).any() and scale >= 1e4:
        scale = sizes[~is_filler].max()  # a fill such as -1e9 says nothing of the other values' rounding
    return Gap(float(error), 0.0 if is_exact else float(scale))


def _alignments(ours: Array, theirs: Array) -> Iterator[tuple[Array, Array]]:
    """The ways in which two models may arrange the same values."""
    if ours.size != theirs.size:
        # One of them may repeat for each item of a batch.
        count = min(ours.size, theirs.size)
        if ours.shape[-1:] == theirs.shape[-1:] and max(ours.size, theirs.size) % count == 0:
            one, other = np.broadcast_arrays(ours.reshape(-1, count), theirs.reshape(-1, count))
            yield one, other
        return
    yield ours, theirs.reshape(ours.shape)
    if ours.ndim == theirs.ndim > 2:
        for moved in (theirs.swapaxes(0, 1), np.moveaxis(theirs, 1, -1), np.moveaxis(theirs, -1, 1)):
            if moved.shape == ours.shape:
                yield ours, moved


def layer_gap(
    ours: Array, theirs: Array, tolerance: Tolerance, *, is_image: bool, has_rows: bool
) -> Gap | None:
    """None if they have no arrangement in common. With `has_rows`, the order of the rows is free."""
    if is_image and ours.squeeze().shape != theirs.squeeze().shape:
        return None
    first = None
    for pair in _alignments(ours, theirs):
        gap = gap_between(*pair)
        is_close = gap.error <= tolerance.loose * gap.scale
        if is_close or is_image:
            return gap
        first = first or (gap if ours.size == theirs.size else None)
    # A model may split an image into windows, which reorders the rows.
    if has_rows and ours.size == theirs.size and ours.ndim > 1:
        one, other = (np.sort(as_numbers(x).reshape(-1, ours.shape[-1]), 0) for x in (ours, theirs))
        gap = gap_between(one, other)
        if first and gap.error <= min(tolerance.allowed(gap.scale, tolerance.limit), first.error / 30):
            return gap
    return first
