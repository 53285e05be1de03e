"""MLX. It copies whatever it is given, and its arrays can be read in place.

`mlx.core.from_dlpack` does not help: without Metal it copies host memory too, and refuses copy=False.
"""

import copy
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from interop.backend import (
    STANDARD_DTYPES,
    Backend,
    Buffer,
    Capabilities,
    Deferred,
    OwnCalls,
    Sparse,
    Spec,
    Streams,
    Tensor,
    traced_error,
)

_DTYPES = {
    name: getattr(mx, "bool_" if name == "bool" else name)
    for name in STANDARD_DTYPES - {"complex128"} | {"bfloat16"}
}


class _Calls(OwnCalls):
    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        return True  # an array does not tell whether mx.grad is tracing it

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        if x.dtype == mx.complex64 and dtype == "bool":
            x = x != 0  # a cast would look at the real part alone
        # Where it has nothing to do, a cast keeps the memory.
        return mx.contiguous(mx.where(True, x, x) if x.dtype == _DTYPES[dtype] else x.astype(_DTYPES[dtype]))

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        return mx.stack(list(tensors))

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        return mx.concatenate(list(tensors))

    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        if shape is None:
            return super().pad(x, shape, fill)
        widths = [(0, wanted - extent) for wanted, extent in zip(shape, x.shape, strict=True)]
        return mx.pad(x, widths, constant_values=mx.array(fill, x.dtype))

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        return x[index]

    def guarded(self, outputs: list[Tensor], inputs: Sequence[Tensor], error: Exception) -> list[Tensor]:
        places = [index for index, y in enumerate(outputs) if mx.issubdtype(y.dtype, mx.inexact)]
        sources = [x for x in inputs if mx.issubdtype(x.dtype, mx.inexact)]
        if not (places and sources):
            return outputs

        def refuse(*arguments: object) -> None:
            raise error

        bridge = mx.custom_function(lambda *_: [outputs[index] for index in places])
        bridge.vjp(refuse)
        bridge.jvp(refuse)
        attached = dict(zip(places, bridge(*sources), strict=True))
        return [attached.get(index, y) for index, y in enumerate(outputs)]


class Adapter(Backend):
    name = "mlx"
    aliases = ("mx", "mlx.core")
    types = (mx.array,)
    # An in-place operation gives an array new memory, which other arrays may be sharing.
    capabilities = Capabilities(
        dtypes=frozenset(_DTYPES), copied_dtypes=frozenset(_DTYPES), memory="immutable", exact_booleans=True
    )

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse:
        self.evaluate(x)
        # Assigning to an array rebinds that object, so a second one has to hold the memory. The buffer
        # protocol gives a host address on every device; DLPack would not on Metal.
        alias = copy.copy(x)
        if x.dtype == mx.bfloat16:
            alias = alias.view(mx.uint16)
        buffer = Buffer.from_numpy(np.asarray(memoryview(alias)), True)
        return buffer.view("bfloat16") if x.dtype == mx.bfloat16 else buffer

    def import_dense(self, buffer: Buffer) -> Tensor:
        if buffer.dtype == "bfloat16":
            result = mx.array(buffer.view("uint16").to_numpy()).view(mx.bfloat16)
            mx.eval(result)
            return result
        return mx.array(buffer.to_numpy(), dtype=_DTYPES[buffer.dtype])  # unasked, float64 becomes float32

    def describe(self, x: Tensor) -> Spec:
        return Spec(self.name, str(x.dtype).rpartition(".")[2], tuple(x.shape))

    def is_plain(self, x: Tensor) -> bool:
        return True

    def is_variable(self, x: Tensor) -> bool:
        return True

    def own_calls(self) -> OwnCalls:
        return _Calls(self.name)

    def evaluate(self, x: Tensor) -> None:
        try:
            mx.eval(x)
        except ValueError as error:
            raise traced_error("The MLX array") from error
