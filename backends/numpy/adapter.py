"""The adapter for NumPy."""

import numpy as np

from interop.backend import (
    ALL_DTYPES,
    FOUR_BIT_DTYPES,
    STANDARD_DTYPES,
    Buffer,
    Capabilities,
    Deferred,
    OwnCalls,
    Shortcuts,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    allocate,
    is_numeric,
    refuse_masked,
)

from . import shortcut
from .sparse import SparseAdapter, dtype_name, export_scipy, scipy_sparse

_PLAIN_DTYPES = frozenset(map(np.dtype, STANDARD_DTYPES))


class Adapter(SparseAdapter):
    name = "numpy"
    aliases = ("np", "scipy")
    types = (np.ndarray,)
    optional_types = ("scipy.sparse:sparray", "scipy.sparse:spmatrix")
    capabilities = Capabilities(
        dtypes=ALL_DTYPES | FOUR_BIT_DTYPES,
        strides="any",
        alignment=0,
        memory="flagged",
        sparse=SparseCapabilities(
            dtypes=STANDARD_DTYPES - {"float16"},
            index_form="vectors",
            index_dtypes=("int32", "int64"),
            csr_index_dtypes=("int32", "int64"),
            keeps_index_dtype=False,  # scikit-learn's kernels take only int32
            compacts_in_place=True,
            more_layouts=frozenset({"csc", "bsr"}),
        ),
    )

    def shortcuts(self) -> Shortcuts:
        return Shortcuts(export=shortcut.export, import_dense=Buffer.to_numpy)

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse:
        if isinstance(x, np.ndarray):
            refuse_masked(x)
            return Buffer.from_numpy(x)
        return export_scipy(x)

    def import_dense(self, buffer: Buffer) -> Tensor:
        return buffer.to_numpy()

    def review(self, result: Spec) -> str | None:
        if result.layout != "dense":
            scipy_sparse()
        elif result.dtype not in STANDARD_DTYPES:
            allocate((0,), result.dtype).to_numpy()  # which raises without ml_dtypes
        return None

    def describe(self, x: Tensor) -> Spec:
        refuse_masked(x)
        layout = "dense" if isinstance(x, np.ndarray) else x.format
        return Spec(self.name, dtype_name(x.dtype), tuple(map(int, x.shape)), "cpu", layout)

    def is_plain(self, x: Tensor) -> bool:
        return type(x) is np.ndarray and x.dtype in _PLAIN_DTYPES

    def is_numeric(self, x: Tensor) -> bool:
        return is_numeric(x.dtype)

    def own_calls(self) -> OwnCalls:
        return OwnCalls(self.name)

    def device_of(self, x: Tensor) -> str:
        return "cpu"
