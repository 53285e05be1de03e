"""Tells tensors from containers and plain values, and finds the backend that reads each."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from interop._base.aliases import Tensor
from interop._base.errors import InteropError, InteropTypeError, conversion_failed, type_name
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.neutral import NEUTRAL
from interop._convert.numbers import NUMBERS, SEQUENCES, holds_only_numbers
from interop._convert.unknown import UNKNOWN
from interop._core import Buffer, LoadedBackend
from interop._protocol.forms import Deferred, Sparse
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_of_type
from interop._trees.containers import PLAIN_TYPES, is_container
from interop._trees.hidden import REGISTER, hidden_tensors

T = TypeVar("T")
_TENSORS_WHEN_ALONE = (*NUMBERS, *SEQUENCES, np.generic)


def classify(x: object, *, alone: bool = False, numeric: bool = False) -> LoadedBackend | None:
    """The backend that reads `x`, or None if it is not a tensor.

    The two that stand for no framework, UNKNOWN and NEUTRAL, have no name.

    Args:
        alone: `x` is not a leaf of a container. Numbers and lists of them are then tensors, and anything but
            a tensor or a container is an error.
        numeric: A tensor of strings or the like counts as none. It can take a copy to tell.
    """
    cls = type(x)
    source = None if cls in PLAIN_TYPES else backend_of_type(cls)
    if source is None:
        if cls is Buffer or cls is Sparse or cls is Ragged or isinstance(x, Deferred):
            return NEUTRAL
        if alone and (isinstance(x, _TENSORS_WHEN_ALONE) or holds_only_numbers(x)):
            return UNKNOWN
        if cls in PLAIN_TYPES or not has_protocol(x) or is_container(x):
            if alone and not is_container(x):
                raise _not_a_tensor(x)
            return None
        source = UNKNOWN
    return None if numeric and not source.adapter.is_numeric(x) else source


def _not_a_tensor(x: object) -> InteropError:
    advice = "Pass a tensor, an object with __dlpack__ or __array__, numbers, or a container of tensors."
    if type(x).__name__ == "PyCapsule":
        advice = "A bare capsule cannot be synchronised or reused: pass the tensor that it came from."
    elif isinstance(x, str):
        advice = "Strings are not numeric: encode them as integers first."
    elif hidden_tensors(x):
        advice = REGISTER
    return InteropTypeError(f"A {type_name(x)} is not a tensor.", advice)


def guarded(x: object, target: str | None, work: Callable[[], T]) -> T:
    """Runs `work`, turning a framework's error into ours."""
    try:
        return work()
    except (InteropError, Warning):
        raise
    except Exception as error:
        raise conversion_failed(x, target, error) from error


def describe(x: Tensor, source: LoadedBackend) -> Spec:
    return guarded(x, None, lambda: source.adapter.describe(x))
