"""The CUDA driver calls that order one library's work after another's, and read memory that none owns.

Streams are numbered as DLPack does, and 1 and 2 are the driver's own handles for the default streams too.
"""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int, c_size_t, c_uint64, c_void_p, pointer
from typing import Any, NamedTuple

from interop._base.devices import split_device
from interop._base.errors import InteropBufferError

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_CONTEXT_ATTRIBUTE, _ORDINAL_ATTRIBUTE = 1, 9  # of CUpointer_attribute
_DISABLE_TIMING = 2
_NOT_READY = 600


class Home(NamedTuple):
    """Where an allocation belongs."""

    device: str
    context: int | None = None  # unless it is the device's primary one, which all the frameworks use


@functools.cache
def driver() -> Any:
    """The initialised driver library, or None on a machine without a GPU."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return library if library.cuInit(0) == 0 else None


def _call(function: str, *arguments: Any, also: int = 0) -> int:
    if driver() is None:
        raise InteropBufferError(
            "The tensor says that it is in CUDA memory, but this process has no CUDA device.",
            "Copy it to the host with the library that made it.",
        )
    status: int = getattr(driver(), function)(*arguments)
    if status not in (0, also):
        raise InteropBufferError(
            f"{function} failed with CUDA error {status}.",
            "Check that the tensor's memory and stream still exist, and that no earlier kernel failed.",
        )
    return status


def _handle(device: str) -> c_int:
    handle = c_int()
    _call("cuDeviceGet", pointer(handle), split_device(device)[1])
    return handle


_primary_contexts: dict[str, int | None] = {}


def _primary(device: str) -> int | None:
    """It is retained for good, as the frameworks retain it."""
    if device not in _primary_contexts:
        context = c_void_p()
        _call("cuDevicePrimaryCtxRetain", pointer(context), _handle(device))
        _primary_contexts[device] = context.value
    return _primary_contexts[device]


def _is_in_use(device: str) -> bool:
    """If not, nothing can be queued there, and making its context would take hundreds of megabytes."""
    if driver() is None:
        return False
    if device in _primary_contexts:
        return True
    flags, active = ctypes.c_uint(), c_int()
    _call("cuDevicePrimaryCtxGetState", _handle(device), pointer(flags), pointer(active))
    return bool(active.value)


@contextmanager
def _inside(device: str, context: int | None = None) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", c_void_p(context or _primary(device)))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", pointer(c_void_p()))


def _captures(stream: int) -> bool:
    status = c_int()
    if stream != LEGACY_STREAM:  # which cannot be captured, and fails if it is asked during some captures
        _call("cuStreamIsCapturing", c_void_p(stream), pointer(status))
    return bool(status.value)


def is_capturing(device: str, stream: int | None) -> bool:
    if stream is None or not _is_in_use(device):
        return False
    with _inside(device):
        return _captures(stream)


def finish(device: str, stream: int | None, context: int | None = None) -> None:
    """Blocks until a stream is idle, or the whole device if the stream is None."""
    if not (context or _is_in_use(device)):
        return
    with _inside(device, context):
        if stream is None:
            _call("cuCtxSynchronize")
        elif _captures(stream):
            raise InteropBufferError(
                "This conversion has to wait for the GPU, which would break the CUDA graph that is being "
                "captured.",
                "Convert the tensor before the capture, or between frameworks that use the capturing stream.",
            )
        elif _call("cuStreamQuery", c_void_p(stream), also=_NOT_READY):
            _call("cuStreamSynchronize", c_void_p(stream))


def order_streams(device: str, producer: int, consumer: int | None) -> None:
    """Makes one CUDA stream's later work follow all that another has queued.

    Args:
        device: The name of the device that both streams belong to.
        producer: The stream whose work comes first, numbered as DLPack does.
        consumer: The stream that waits. With None, the host waits.

    Raises:
        InteropError: The CUDA driver reports a failure.

    Example:
        >>> order_streams("cuda:0", 1, 1)  # a stream is already in order with itself
    """
    if consumer is None:
        finish(device, producer)
    elif consumer != producer and _is_in_use(device):
        with _inside(device):
            event = c_void_p()
            _call("cuEventCreate", pointer(event), _DISABLE_TIMING)
            try:
                _call("cuEventRecord", event, c_void_p(producer))
                _call("cuStreamWaitEvent", c_void_p(consumer), event, 0)
            finally:
                _call("cuEventDestroy_v2", event)  # the driver keeps it until the wait is over


def home_of(address: int) -> Home:
    ordinal, context = c_int(), c_void_p()
    _call("cuPointerGetAttribute", pointer(ordinal), _ORDINAL_ATTRIBUTE, c_uint64(address))
    # Memory from a pool or a virtual mapping has no context, and some drivers then fail.
    driver().cuPointerGetAttribute(pointer(context), _CONTEXT_ATTRIBUTE, c_uint64(address))
    device = f"cuda:{ordinal.value}"
    is_primary = _is_in_use(device) and context.value == _primary(device)
    return Home(device, None if is_primary else context.value)


def download(source: int, destination: int, nbytes: int) -> None:
    with _inside(*home_of(source)):
        _call("cuMemcpyDtoH_v2", c_void_p(destination), c_uint64(source), c_size_t(nbytes))
