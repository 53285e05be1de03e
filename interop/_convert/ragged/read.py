"""Reads the parts of a ragged tensor, and checks its offsets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.dtypes import STANDARD_DTYPES
from interop._base.errors import InteropTracedError, InteropValueError
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.exported import host_array
from interop._convert.neutral import part_of_ragged
from interop._core import LoadedBackend


@dataclass
class CheckedRagged:
    form: Ragged
    source: LoadedBackend  # of the values
    values_spec: Spec
    offsets: Array | None  # our own copy, which no later write can spoil. None if they are traced.

    @property
    def values(self) -> Tensor:
        return self.form.values

    @cached_property
    def lengths(self) -> Array | None:
        return None if self.offsets is None else self.offsets[1:] - self.offsets[:-1]


def _bad_offsets(problem: str) -> InteropValueError:
    return InteropValueError(
        f"The ragged tensor's offsets {problem}.",
        "They must be a vector of integers that rises from 0 to the number of values.",
    )


def _checked(given: Array, count: int) -> Array:
    if not len(given):
        raise _bad_offsets("are empty")
    offsets = given.astype(np.int64, order="C")
    if offsets[0] != 0:
        raise _bad_offsets(f"start at {given[0]}")
    if (falls := offsets[1:] < offsets[:-1]).any():
        at = int(falls.argmax())
        raise _bad_offsets(f"go from {given[at]} to {given[at + 1]} at row {at}")
    if offsets[-1] != count >= 0:
        raise _bad_offsets(f"end at {given[-1]}, and it has {count} values")
    return offsets


def read_ragged(form: Ragged) -> CheckedRagged:
    source, values = part_of_ragged(form.values, "values")
    _, offsets = part_of_ragged(form.offsets, "offsets")
    if len(offsets.shape) != 1 or "int" not in offsets.dtype or offsets.dtype not in STANDARD_DTYPES:
        raise _bad_offsets(f"are {replace(offsets, sharding=None)}")
    try:
        return CheckedRagged(form, source, values, _checked(host_array(form.offsets), values.shape[0]))
    except InteropTracedError:
        return CheckedRagged(form, source, values, None)
