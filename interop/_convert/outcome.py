"""Decides what a conversion gives: its dtype and device, and whether it shares, copies or is refused."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop._base.devices import GPU_KINDS, split_device
from interop._base.dtypes import FLOATING_DTYPES
from interop._base.errors import InteropBufferError, InteropTypeError, InteropValueError
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._convert.narrowing import Narrowing, narrowing_of
from interop._core import LoadedBackend, Request


@dataclass(slots=True)
class Outcome:
    """The result's dtype, device and layout."""

    dtype: str
    device: str
    layout: str = "dense"
    narrowing: Narrowing | None = None
    # Why the target would copy whatever it is given.
    forced_copy: str | None = None
    sharding: Sharding | None = None


@dataclass(slots=True)
class Step:
    """A decision, and the work that carries it out."""

    outcome: Outcome
    reason: str | None  # why it copies; None if it shares
    run: Callable[[], Any]
    unchanged: bool = False  # the result is the source itself
    # Raises what `run` would raise about the values, without making the result.
    check: Callable[[], None] | None = None


def choose_device(here: str, request: Request) -> str:
    backend, wanted = request.target.adapter, request.device
    if wanted is None:
        for device in (here, "cpu"):
            if backend.has_device(device):
                return device
        for kind in GPU_KINDS:  # a backend with no host tensors
            if backend.has_device(device := backend.current_device(kind)):
                return device
        raise InteropValueError(
            f"{backend.name} has no usable device in this process.", "Choose another target."
        )
    if wanted == "cpu" or ":" in wanted:
        return wanted
    if split_device(here)[0] == wanted and backend.has_device(here):
        return here
    return backend.current_device(wanted)


def choose_dtype(dtype: str, request: Request, layout: str = "dense") -> tuple[str, Narrowing | None]:
    target, wanted = request.target, request.dtype or dtype
    capabilities = target.capabilities
    held = (
        capabilities.dtypes
        if layout == "dense" or capabilities.sparse is None
        else capabilities.sparse.dtypes
    )
    if wanted not in held:
        wider = "float32" if wanted in FLOATING_DTYPES else "complex64" if "complex" in wanted else "int64"
        wider = wider if wider in held else min(held)
        raise InteropTypeError(
            f"{target.name} has no {'' if layout == 'dense' else 'sparse '}tensors of dtype {wanted}.",
            f"Pass a dtype that it has, such as dtype={wider!r}.",
            plain_remedy=f"Cast it first to a dtype that it has, such as {wider}.",
        )
    narrowing = narrowing_of(wanted, target)
    if narrowing and request.dtype:
        raise InteropTypeError(
            f"dtype={wanted!r} was asked for, and {target.name} lacks it at present.",
            f"To get it, {narrowing.switch}; or pass dtype={narrowing.narrow!r}.",
        )
    return narrowing.narrow if narrowing else wanted, narrowing


def choose_outcome(
    shape: tuple[int, ...], dtype: str, device: str, request: Request, layout: str = "dense"
) -> Outcome:
    target, (dtype, narrowing) = request.target, choose_dtype(dtype, request, layout)
    outcome = Outcome(dtype, choose_device(device, request), layout, narrowing)
    if target.reviews:
        outcome.forced_copy = target.adapter.review(
            Spec(target.name, outcome.dtype, shape, outcome.device, layout)
        )
    return outcome


def require_rank(rank: int, limit: int, target: LoadedBackend) -> None:
    if rank > limit:
        raise InteropValueError(
            f"The tensor has {rank} dimensions, and {target.name} takes a rank of at most {limit}.",
            "Reshape it first.",
        )


def require_copy_allowed(reason: str | None, request: Request) -> None:
    if reason and request.copy is False:
        raise InteropBufferError(
            f"copy=False, but the conversion to {request.target.name} needs a copy: {reason}.",
            "Leave copy=None to allow one.",
        )
