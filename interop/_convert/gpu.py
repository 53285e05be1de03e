"""Shares and copies device memory so that two frameworks' queued work stays in order. See docs/gpu.md."""

from interop._base import cuda
from interop._base.aliases import Tensor
from interop._base.errors import InteropBufferError
from interop._convert.conversion import Conversion
from interop._convert.exported import Dense, export_copy
from interop._convert.narrowing import narrowing_of
from interop._core import Buffer, Fence, LoadedBackend


def _lent(buffer: Buffer, stream: int | None, keep: Fence | None = None) -> Buffer:
    lent = buffer.view(keep=keep)
    lent._stream = stream
    return lent


def share(buffer: Buffer, source: LoadedBackend, target: LoadedBackend, must_share: bool = False) -> Tensor:
    """For a Buffer that `source` has exported for `target`."""
    device = buffer.device
    stream = target.adapter.stream(device)  # kept as it is, since it may keep its stream alive
    stream = None if stream == cuda.PER_THREAD_STREAM else stream
    in_order = source.capabilities.stream_ordered and target.capabilities.stream_ordered
    if not buffer.nbytes or (in_order and stream is not None and stream == source.adapter.stream(device)):
        return target.share(_lent(buffer, stream), must_share)
    return target.share(_lent(buffer, stream, Fence(target, device, stream, buffer)), must_share)


def _landed(result: Tensor, backend: LoadedBackend, device: str) -> Tensor:
    if not backend.adapter.is_on(result, device):
        raise InteropBufferError(
            f"{backend.name} was asked for a copy on {device}, and made it on "
            f"{backend.adapter.device_of(result)}.",
            'It may lack that dtype on the device: pass another dtype, or device="cpu".',
        )
    return result


def copy(x: Tensor, backend: LoadedBackend, device: str, dtype: str) -> Tensor:
    return _landed(backend.adapter.copy(x, device, dtype), backend, device)


def upload(buffer: Buffer, target: LoadedBackend, device: str) -> Tensor:
    return _landed(target.adapter.upload(target.prepare(buffer), device), target, device)


def _holds(backend: LoadedBackend, device: str, dtype: str) -> bool:
    has_dtype = dtype in backend.capabilities.dtypes and not narrowing_of(dtype, backend)
    return has_dtype and backend.adapter.has_device(device)


def _can_read(target: LoadedBackend, buffer: Buffer) -> bool:
    return _holds(target, buffer.device, buffer.dtype) and target.can_share(buffer, must_share=True)


def _copy_by_target(buffer: Buffer, source: LoadedBackend, wanted: Conversion) -> Tensor:
    target = wanted.request.target
    lent = target.share(_lent(buffer, target.stream_for(buffer.device)), True)
    result = copy(lent, target, wanted.device, wanted.dtype)
    # Whatever the source does next to its memory must follow the copy. Exporting the copy orders that.
    follows = source.capabilities.stream_ordered and wanted.device == buffer.device
    if not isinstance(target.export(result, source if follows else None), Buffer):
        target.adapter.wait(buffer.device, None)
    return result


def copy_across(tensor: Dense, buffer: Buffer, wanted: Conversion) -> Tensor:
    """Has either framework make the copy. None if neither can, and the data must pass through the host."""
    source, target = tensor.source, wanted.request.target
    if wanted.narrowing and buffer.nbytes:
        extremes = source.adapter.finite_range(tensor.tensor)
        if extremes is None:
            return None
        wanted.narrowing.require_fit(extremes)
    must_own = target.capabilities.reuses_device_imports and not wanted.forced_copy
    if _holds(source, wanted.device, wanted.dtype) and not (must_own and _can_read(target, buffer)):
        made = source.adapter.copy(tensor.tensor, wanted.device, wanted.dtype)
        if source.adapter.is_on(made, wanted.device):
            tensor, buffer = export_copy(made, target)
            if buffer.device == wanted.device and target.can_share(buffer):
                return share(buffer, tensor.source, target)
    return _copy_by_target(buffer, tensor.source, wanted) if _can_read(target, buffer) else None
