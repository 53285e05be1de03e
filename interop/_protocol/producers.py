"""The public protocols by which any object can offer its memory."""

import array
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from interop._base import cuda
from interop._base.aliases import Tensor
from interop._base.errors import InteropBufferError, summary
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._core import Buffer, SharingStreams, allocate
from interop._protocol.forms import Deferred, Sparse

_PROTOCOLS = (
    "__dlpack__",
    "__cuda_array_interface__",
    "__array__",
    "__array_interface__",
    "__array_struct__",
)
_NEVER_PRODUCERS = (type, np.generic)
_CUDA, _PINNED = 2, 3  # of DLDeviceType


def offers(x: object, protocol: str) -> bool:
    # Not hasattr(x): proxies and attribute dictionaries answer to any name.
    return hasattr(type(x), protocol) or protocol in getattr(x, "__dict__", ())


@lru_cache(1024)
def _class_has_protocol(cls: type) -> bool:
    return issubclass(cls, memoryview | array.array | Sparse | Ragged | Deferred) or any(
        hasattr(cls, name) for name in _PROTOCOLS
    )


def has_protocol(x: object) -> bool:
    if isinstance(x, _NEVER_PRODUCERS):
        return False
    cls: Any = type(x)
    if _class_has_protocol(cls):
        return True
    own = getattr(x, "__dict__", ())
    return any(name in own for name in _PROTOCOLS) if own else False


def _ask_for_capsule(x: Tensor, options: dict[str, Any], sharing: bool) -> Any:
    if sharing:
        try:
            return x.__dlpack__(max_version=(1, 1), copy=False, **options)
        except BufferError as error:
            raise InteropBufferError(
                f"copy=False, but the producer will not share its memory ({summary(error)}).",
                "Leave copy=None to allow a copy.",
            ) from error
        except (TypeError, ValueError, NotImplementedError):
            pass  # it does not know the argument
    try:
        return x.__dlpack__(max_version=(1, 1), **options)
    except TypeError as error:
        if type(error) is not TypeError:  # a producer from before DLPack 1.0 raises the plain one
            raise
        return x.__dlpack__(**options)


def export_producer(
    x: Tensor, streams: Callable[[str], int | None], immutable: bool, flagged: bool
) -> Buffer | Deferred:
    """By `__dlpack__`. A legacy capsule cannot say that it is read-only, so the last two arguments do."""
    kind, index = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, 0)
    device, sharing = f"cuda:{index or 0}", isinstance(streams, SharingStreams)
    consumer = streams(device) if kind == _CUDA else None
    # Always a stream by name, since with none torch orders nothing, whatever the standard says.
    stream = consumer or cuda.LEGACY_STREAM if kind == _CUDA else None
    try:
        capsule = _ask_for_capsule(x, {"stream": stream} if stream else {}, sharing)
    except (TypeError, RuntimeError):  # it takes no stream, as TensorFlow does not
        if stream is None:
            raise
        capsule, consumer, stream = _ask_for_capsule(x, {}, sharing), None, None
    buffer = Buffer.from_capsule(capsule, immutable or (flagged and '"dltensor"' in repr(capsule)))
    if kind == _PINNED and cuda.driver() is not None:
        cuda.finish(device, cuda.LEGACY_STREAM)  # a copy may still be filling it
    if not buffer.device.startswith("cuda") or not buffer.nbytes or cuda.driver() is None:
        return buffer
    # The address is asked, since managed memory always claims device 0.
    home = cuda.home_of(buffer.address)
    if home != cuda.Home(device):
        cuda.finish(home.device, None, home.context)
    elif consumer is None:
        cuda.finish(device, stream)
    return at_home(buffer, home)


def at_home(buffer: Buffer, home: cuda.Home) -> Buffer | Deferred:
    """For finished CUDA memory of a library that has no adapter."""
    if home.context is None:
        return buffer if buffer.device == home.device else buffer.view(device=home.device)
    found = Spec(None, buffer.dtype, buffer.shape, home.device)
    return Deferred("it belongs to a CUDA context of its own", found, lambda: download(buffer))


def download(buffer: Buffer) -> Buffer:
    """A host copy of CUDA memory, made by the driver."""
    if not buffer.nbytes:
        return allocate(buffer.shape, buffer.dtype)
    if buffer._stream is not None:
        cuda.finish(buffer.device, buffer._stream)
    shape, strides = buffer.shape, buffer.strides
    below = -sum(min(0, stride * (extent - 1)) for extent, stride in zip(shape, strides, strict=True))
    span = allocate((buffer.end_address - buffer.address + below,), "uint8")
    cuda.download(buffer.address - below, span.address, span.nbytes)
    view = Buffer.from_address(span.address + below, buffer.dtype, shape, strides, owner=span)
    return view if view.contiguous else view._copy()
