from typing import Any

import mlx.core as mx
import numpy as np

from interop.testing.kit import Kit, Views
from interop.testing.operations import Operations, for_float32, without
from interop.testing.samples import Array, strided_views


class NativeKit(Kit):
    def make(self, values: Array, device: str = "cpu") -> Any:
        if values.dtype.name == "bfloat16":
            return mx.array(values.view(np.uint16)).view(mx.bfloat16)
        return mx.array(values, dtype=mx.float64 if values.dtype == np.float64 else None)

    def views(self, values: Array, device: str = "cpu") -> Views:
        x = self.make(values)
        yield from strided_views(x, values, "reversed")
        yield "permuted", x.transpose(2, 0, 1), values.transpose(2, 0, 1)

    def _view(self, x: Any) -> Array:
        return np.asarray(x.view(mx.uint16)).view("bfloat16") if x.dtype == mx.bfloat16 else np.asarray(x)

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, mx.array)

    def operate(self, x: Any) -> Array:
        return self.read(mx.stack([x, x])[1])

    def operations(self) -> Operations:
        return without(super().operations(), "item at a position", "a mask index") | {
            "concatenation": lambda x: mx.concatenate([x, x], -1),
            "a cast": lambda x: x.astype(mx.float32),
            "its autograd": for_float32(mx.grad(lambda x: (x * x).sum())),
        }
