"""The hooks for devices and their streams. The defaults suit a framework that has only the host."""

from itertools import takewhile
from typing import Any

from interop._base import cuda
from interop._base.aliases import Tensor
from interop._base.devices import GPU_KINDS, device_name
from interop._core import Buffer
from interop._protocol.topics.dense import DenseHooks


class DeviceHooks(DenseHooks):
    def has_device(self, device: str) -> bool:
        """Returns whether the framework can use `device`, a name such as "cuda:1", in this process."""
        return device == "cpu"

    def read_device(self, given: Any) -> str | None:
        """Returns the name of a device that is given as the framework's own object or spelling, else None."""
        return None

    def current_device(self, kind: str) -> str:
        """Returns the name of the device that a bare `kind`, such as "cuda", means at present."""
        return f"{kind}:0"

    def device_of(self, x: Tensor) -> str:
        """Returns the name of the device that `x` is on. The default asks `describe`."""
        return self.describe(x).device

    def is_on(self, x: Tensor, device: str) -> bool:
        """Returns whether all of `x` is on `device`."""
        return self.device_of(x) == device

    def is_committed(self, x: Tensor) -> bool:
        """Returns False if `x` is on its device only by default, so that the framework may move it."""
        return True

    def commit(self, x: Tensor) -> Tensor:
        """Returns `x`, a dense or sparse result, bound to the device that it is on, which was asked for."""
        return x

    def stream(self, device: str) -> int | None:
        """Returns the stream that will use an import on `device`, numbered as DLPack does, or None.

        It is asked more than once in a conversion, and has to give the same answer.
        """
        return None

    def wait(self, device: str, stream: int | None) -> None:
        """Returns once the work on `stream` of `device` is done. An import's source is then released."""
        if device.startswith("cuda"):
            cuda.finish(device, stream)

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        """Returns a contiguous, independent copy of `x` on `device`, with `dtype`.

        It is used when either side is not the host. A copy to the host is finished. One among devices may
        still be queued, provided that `export` orders it.

        Raises:
            NotImplementedError: The default always does.
        """
        raise NotImplementedError(f"{self.name} cannot copy to {device}")

    def upload(self, buffer: Buffer, device: str) -> Tensor:
        """Returns a finished copy on `device` of the host memory in `buffer`. The default uses `copy`."""
        return self.copy(self.import_dense(buffer), device, buffer.dtype)

    def finite_range(self, x: Tensor) -> tuple[Any, Any] | None:
        """Returns the least and greatest finite parts of `x`, which is not empty.

        Return None if its device cannot find them, and they are found on the host.
        """
        return None

    def value_range(self, x: Tensor) -> tuple[Any, Any] | None:
        """Returns the least and greatest real parts of the floats in `x`, infinities included, or None.

        Both are NaN if any value is.
        """
        return None


def all_devices(adapter: DeviceHooks) -> list[str]:
    found: list[str] = []
    for kind in ("cpu", *GPU_KINDS):
        found += takewhile(adapter.has_device, (device_name(kind, index) for index in range(64)))
    return found
