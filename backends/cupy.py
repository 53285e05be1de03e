"""CuPy. All of its tensors are on a GPU, so host data is uploaded."""

import sys
from collections.abc import Callable
from typing import Any

import cupy

from interop.backend import (
    STANDARD_DTYPES,
    Backend,
    Buffer,
    Capabilities,
    Deferred,
    OwnCalls,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    dtype_error,
    order_streams,
    split_device,
)

_LEGACY_STREAM = 1
_VERSION = tuple(map(int, cupy.__version__.split(".")[:2]))
# CuPy 14 imports ml_dtypes if it is there, which teaches NumPy the name.
_DTYPES = STANDARD_DTYPES | ({"bfloat16"} if _VERSION >= (14, 0) and "ml_dtypes" in sys.modules else set())
_HAS_SPARSE_ARRAYS = _VERSION >= (14, 2)  # which came with vectors and 64-bit indices
_INDEX_DTYPES = ("int32", "int64") if _HAS_SPARSE_ARRAYS else ("int32",)


class _Stream(int):
    """A stream's number that keeps it alive, since CuPy destroys a stream with its last reference."""

    owner: Any


def _kind() -> str:
    return "rocm" if cupy.cuda.runtime.is_hip else "cuda"


def _on(device: str) -> Any:
    return cupy.cuda.Device(split_device(device)[1])


class Adapter(Backend):
    name = "cupy"
    aliases = ("cp",)
    types = (cupy.ndarray,)
    optional_types = ("cupyx.scipy.sparse:spmatrix", *["cupyx.scipy.sparse:sparray"] * _HAS_SPARSE_ARRAYS)
    capabilities = Capabilities(
        dtypes=_DTYPES,
        strides="any",
        stream_ordered=True,  # its pool has an arena for each stream (cupy/cuda/memory.pyx)
        sparse=SparseCapabilities(
            dtypes=frozenset({"bool", "float32", "float64", "complex64", "complex128"}),
            index_form="vectors",
            index_dtypes=_INDEX_DTYPES,
            csr_index_dtypes=_INDEX_DTYPES,
            keeps_index_dtype=False,  # its constructors narrow whatever fits
            min_rank=1 if _HAS_SPARSE_ARRAYS else 2,
            max_rank=2,
            compacts_in_place=True,
        ),
    )

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse:
        if not isinstance(x, cupy.ndarray):
            return _export_sparse(x)
        found = self.describe(x)
        if found.dtype not in _DTYPES:
            raise dtype_error(found.dtype)
        if not found.device.startswith("cuda"):
            return Deferred(f"it is on {found.device}", found, lambda: self.copy(x, "cpu", found.dtype))
        order_streams(found.device, self.stream(found.device), streams(found.device))
        # Not by DLPack, which puts managed memory on device 0.
        return Buffer.from_address(
            x.data.ptr, found.dtype, x.shape, x.strides, owner=x.data, device=found.device
        )

    def import_dense(self, buffer: Buffer) -> Tensor:
        below = -sum(
            min(0, step * (extent - 1)) for extent, step in zip(buffer.shape, buffer.strides, strict=True)
        )
        with _on(buffer.device) as device:
            if not buffer.nbytes:
                return cupy.empty(buffer.shape, buffer.dtype)
            start = buffer.address - below
            memory = cupy.cuda.UnownedMemory(start, buffer.end_address - start, buffer, device.id)
            return cupy.ndarray(
                buffer.shape, buffer.dtype, cupy.cuda.MemoryPointer(memory, below), buffer.strides
            )

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        return lambda index: x[index, ...]

    def describe(self, x: Tensor) -> Spec:
        layout = "dense" if isinstance(x, cupy.ndarray) else x.format
        return Spec(self.name, x.dtype.name, tuple(x.shape), self.device_of(x), layout)

    def is_plain(self, x: Tensor) -> bool:
        return isinstance(x, cupy.ndarray) and x.dtype.name in _DTYPES

    def import_sparse(self, sparse: Sparse) -> Tensor:
        import cupyx.scipy.sparse

        layout = "coo" if sparse.pointers is None else "csr"
        parts = (sparse.values, sparse.indices, sparse.pointers)[: 2 if layout == "coo" else 3]
        make = getattr(cupyx.scipy.sparse, f"{layout}_{'matrix' if len(sparse.shape) == 2 else 'array'}")
        with sparse.values.device:
            result = make(parts, shape=sparse.shape)
        result.has_canonical_format = True
        return result

    def is_finished(self, x: Tensor) -> bool:
        with x.data.device:
            return x.format in ("coo", "csr") and bool(x.has_canonical_format)

    def device_of(self, x: Tensor) -> str:
        return f"{_kind()}:{(x if isinstance(x, cupy.ndarray) else x.data).device.id}"

    def has_device(self, device: str) -> bool:
        kind, index = split_device(device)
        return kind == _kind() and cupy.cuda.is_available() and index < cupy.cuda.runtime.getDeviceCount()

    def read_device(self, given: Any) -> str | None:
        return f"{_kind()}:{given.id}" if isinstance(given, cupy.cuda.Device) else None

    def current_device(self, kind: str) -> str:
        return f"{kind}:{cupy.cuda.Device().id if cupy.cuda.is_available() else 0}"

    def stream(self, device: str) -> int:
        current = cupy.cuda.get_current_stream(split_device(device)[1])
        stream = _Stream(current.ptr or _LEGACY_STREAM)
        stream.owner = current
        return stream

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        stays = device == self.device_of(x)
        with x.device:
            if x.dtype.kind == "c" and not dtype.startswith(("complex", "bool")):
                x = x.real  # CuPy would warn
            x = x.astype(dtype, order="C", copy=stays)
            if stays:
                return x
            if device == "cpu":
                return x.get()
            cupy.cuda.get_current_stream().synchronize()  # CuPy does not order two devices' streams
        return _finished_on(x, device)

    def upload(self, buffer: Buffer, device: str) -> Tensor:
        return _finished_on(buffer.to_numpy(), device)

    def value_range(self, x: Tensor) -> tuple[Any, Any] | None:
        with x.device:
            return tuple(cupy.stack([x.real.min(), x.real.max()]).get())

    def own_calls(self) -> OwnCalls:
        return OwnCalls(self.name)

    def finite_range(self, x: Tensor) -> tuple[Any, Any] | None:
        with x.device:
            parts = cupy.stack([x.real, x.imag]) if x.dtype.kind == "c" else x
            if parts.dtype.kind == "f":
                parts = cupy.where(cupy.isfinite(parts), parts, 0)
            return tuple(cupy.stack([parts.min(), parts.max()]).get())


def _finished_on(array: Any, device: str) -> Any:
    with _on(device):
        result = cupy.asarray(array, order="C")
        cupy.cuda.get_current_stream().synchronize()
    return result


def _export_sparse(x: Tensor) -> Sparse:
    if x.format in ("csr", "csc") and len(x.shape) == 2:
        return Sparse(x.shape, x.data, x.indices, x.indptr, transposed=x.format == "csc", padded=True)
    with x.data.device:
        coo = x.tocoo(copy=False)
    # A vector is stored as one row.
    return Sparse(x.shape, coo.data, (coo.row, coo.col)[-len(x.shape) :], assembled=x.format != "coo")
