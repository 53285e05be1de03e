"""PyTorch's devices and streams."""

from typing import Any

import torch

from interop.backend import Backend, Tensor, device_name, order_streams, split_device

from . import float4

_LEGACY_STREAM = 1


def _gpu_kind() -> str:
    """A ROCm build calls its devices cuda."""
    return "rocm" if torch.version.hip else "cuda"


class DeviceAdapter(Backend):
    def device_of(self, x: Tensor) -> str:
        if x.is_cpu:
            return "cpu"
        return device_name(_gpu_kind() if x.is_cuda else x.device.type, x.device.index)

    def has_device(self, device: str) -> bool:
        kind, index = split_device(device)
        if kind == "cpu":
            return index == 0
        if kind in ("cuda", "rocm"):
            return kind == _gpu_kind() and index < torch.cuda.device_count()
        module = getattr(torch, kind, None)
        return module is not None and hasattr(module, "device_count") and index < module.device_count()

    def current_device(self, kind: str) -> str:
        module = getattr(torch, kind.replace("rocm", "cuda"), None) if self.has_device(f"{kind}:0") else None
        return device_name(kind, getattr(module, "current_device", int)())

    def stream(self, device: str) -> int:
        # torch never destroys a stream, so the number stays good (c10/cuda/CUDAStream.h).
        return int(torch.cuda.current_stream(device).cuda_stream) or _LEGACY_STREAM

    def _finish_downloads(self) -> None:
        """A non-blocking copy may still be filling pinned memory, on the current stream of any GPU."""
        if torch.cuda.is_current_stream_capturing():
            return  # nothing is running, and a wait would end the capture
        if torch.version.hip:
            torch.cuda.current_stream().synchronize()
            return
        for index in range(torch.cuda.device_count()):
            order_streams(f"cuda:{index}", self.stream(f"cuda:{index}"), None)

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        x = x.detach()
        if x.is_complex() and not dtype.startswith(("complex", "bool")):
            x = x.real  # torch would warn
        # copy_ blocks if a side is the host, and orders both devices' streams if not (native/cuda/Copy.cu).
        wanted = x.dtype if dtype == float4.NAME else getattr(torch, dtype)
        return torch.empty(x.shape, dtype=wanted, device=device.replace("rocm", "cuda")).copy_(x)

    def value_range(self, x: Tensor) -> tuple[Any, Any] | None:
        x = x.detach().real
        return tuple(torch.stack((x.float() if x.itemsize == 1 else x).aminmax()).tolist())

    def finite_range(self, x: Tensor) -> tuple[Any, Any] | None:
        x = x.detach()
        if x.dtype is torch.uint64:
            return None  # torch cannot reduce it
        parts = torch.view_as_real(x) if x.is_complex() else x
        return tuple(torch.stack(parts.nan_to_num(0, 0, 0).aminmax()).tolist())
