from contextlib import AbstractContextManager
from operator import methodcaller
from typing import Any

import cupy
import numpy as np

from interop.backend import split_device
from interop.testing.kit import Kit, Views
from interop.testing.operations import Operations
from interop.testing.samples import SLOW_CYCLES, Array, Shape, csr_indices, strided_views

_SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


def _on(device: str) -> Any:
    return cupy.cuda.Device(split_device(device)[1])


class NativeKit(Kit):
    def make(self, values: Array, device: str = "cuda:0") -> Any:
        with _on(device):
            return cupy.array(values, order="C")

    def views(self, values: Array, device: str = "cuda:0") -> Views:
        x = self.make(values, device)
        yield from strided_views(x, values, "reversed")
        yield "permuted", x.transpose(2, 0, 1), values.transpose(2, 0, 1)

    def read(self, x: Any) -> Array:
        return np.asarray(x.get())

    def address(self, x: Any) -> int:
        return int(x.data.ptr)

    def device(self, x: Any) -> str:
        return f"cuda:{(x if self.is_tensor(x) else x.data).device.id}"

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, cupy.ndarray)

    def operate(self, x: Any) -> Array:
        with x.device:
            return self.read(x.copy())

    def overwrite(self, x: Any) -> bool:
        with x.device:
            x.fill(0)
        return True

    def later_writes(self) -> Operations:
        def subtract(x: Any) -> None:
            with x.device:
                x[...] = self.make(self.read(x) - 1, self.device(x))

        return {"an assignment": subtract}

    def _late(self, x: Any) -> Any:
        with x.device:
            late = cupy.zeros_like(x)
            cupy.RawKernel(_SPIN, "spin")((1,), (1,), (np.int64(SLOW_CYCLES),))
            late[...] = x
        return late

    def _side_stream(self, device: str) -> AbstractContextManager[Any]:
        with _on(device):
            stream: AbstractContextManager[Any] = cupy.cuda.Stream(non_blocking=True)
        return stream

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        if x.format == "coo":
            return "coo", np.stack([x.row.get(), x.col.get()]), x.data.get(), x.shape
        return "csr", csr_indices(x.indptr.get(), x.indices.get()), x.data.get(), x.shape

    def sparse_values(self, x: Any) -> Any:
        return x.data

    def densify(self, x: Any) -> Array:
        with x.data.device:
            return self.read(x.toarray())

    def multiply(self, x: Any, dense: Array) -> Array | None:
        with x.data.device:
            return self.read(x @ cupy.asarray(dense))

    def flags_canonical(self, x: Any) -> bool | None:
        return bool(x.has_canonical_format)

    def operations(self) -> Operations:
        return super().operations() | {
            "concatenation": lambda x: cupy.concatenate([x, x], -1),
            "a cast": lambda x: x.astype(cupy.float32),
        }

    def make_sparse(self, dense: Array, layout: str, device: str = "cuda:0") -> Any:
        import cupyx.scipy.sparse
        import scipy.sparse

        with _on(device):
            return getattr(cupyx.scipy.sparse, f"{layout}_matrix")(
                scipy.sparse.csr_matrix(dense).asformat(layout)
            )

    def clean_ups(self) -> Operations:
        return {name: methodcaller(name) for name in ("eliminate_zeros", "sum_duplicates")}
