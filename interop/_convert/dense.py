"""Converts a dense tensor in general. The core does the commonest case, on the host, by itself."""

from interop._base import memory
from interop._base.aliases import Tensor
from interop._base.devices import is_host
from interop._base.dtypes import FOUR_BIT_DTYPES
from interop._convert import gpu
from interop._convert.casts import cast
from interop._convert.conversion import Conversion, has_handshake, require_copy_allowed, require_rank
from interop._convert.exported import Dense
from interop._convert.ties import once_for_ties
from interop._core import Buffer, Request


class DenseConversion(Conversion):
    def __init__(self, tensor: Dense, request: Request) -> None:
        self.tensor, found = tensor, tensor.spec
        self.choose(found.shape, found.dtype, found.device, request)
        require_rank(len(found.shape), request.target.capabilities.max_rank, request.target)
        self.reason = self.reason_to_copy(tensor)
        require_copy_allowed(self.reason, request)
        if self.reason and is_host(self.device):
            memory.require_tensor(found.shape, self.dtype)

    def check(self) -> None:
        self.check_values(self.tensor)

    def run(self) -> Tensor:
        if self.reason:
            return once_for_ties(self.tensor.form, self.request, self._copy)
        tensor, buffer = self.tensor.in_memory()
        must_share = self.request.copy is False
        if is_host(self.device):
            return self.request.target.share(self._relabelled(buffer), must_share)
        return gpu.share(buffer, tensor.source, self.request.target, must_share)

    def _relabelled(self, buffer: Buffer) -> Buffer:
        """For a framework's virtual CPUs, which are all one memory."""
        return buffer if buffer.device == self.device else buffer.view(device=self.device)

    def _copy(self) -> Tensor:
        found = self.tensor.spec
        has_kernels = FOUR_BIT_DTYPES.isdisjoint((found.dtype, self.dtype))
        is_among_devices = has_kernels and not (is_host(found.device) or is_host(self.device))
        result = self._copy_among_devices() if is_among_devices else self._from_host(self.tensor.on_host())
        if self.narrowing and 0 not in found.shape:
            self.narrowing.warn_if_rounding()
        return result

    def _copy_among_devices(self) -> Tensor:
        tensor, target = self.tensor, self.request.target
        self.check_integers(tensor)  # since a framework makes the cast
        if tensor.source is target and not (self.narrowing or self.forced_copy):
            return gpu.copy(tensor.tensor, target, self.device, self.dtype)
        tensor, buffer = tensor.in_memory(target)
        if not is_host(buffer.device) and has_handshake(buffer.device):
            is_done = (buffer.dtype, buffer.device) == (self.dtype, self.device) and not self.forced_copy
            if tensor.writer == "interop" and is_done and target.can_share(buffer):
                return gpu.share(buffer, tensor.source, target)
            if (result := gpu.copy_across(tensor, buffer, self)) is not None:
                return result
        return self._from_host(tensor.on_host())

    def _from_host(self, buffer: Buffer) -> Tensor:
        target = self.request.target
        if buffer.dtype != self.dtype:
            buffer = cast(buffer, self.dtype, self.narrowing)
        if not is_host(self.device):
            fits = buffer._is_canonical() and target.can_share(buffer, must_share=True)
            staged = buffer.view() if fits else buffer._copy()
            staged.on_share = None  # it is only read, to upload it
            return gpu.upload(staged, target, self.device)
        if buffer._writer == "interop" and target.can_share(buffer):
            return target.share(self._relabelled(buffer))
        return target.copy(buffer.view(device=self.device))
