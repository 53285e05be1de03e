"""Writes what `torch.load` reads under its safe defaults."""

import functools
import math
import pickle
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.dtypes import FLOAT8_DTYPES, itemsize
from interop._convert import read_entries
from interop._core import Buffer
from interop._storage.formats import annex
from interop._storage.io.zip_writer import Member, write_zip
from interop._storage.pickle.pickler import (
    Pickler,
    call_code,
    global_code,
    int_code,
    ints_code,
    text_code,
    tuple_code,
)
from interop._storage.pickle.torch_globals import STORAGE_NAMES
from interop._storage.records.capture import canonical_entries
from interop._storage.records.four_bits import FLOAT4, packed
from interop._storage.records.rebuilding import untied
from interop._storage.records.tensors import DenseRecord, RaggedRecord, Record, SparseRecord, Write, record_of

NO_HOOKS = call_code("collections", "OrderedDict")
_ROOT = "archive/"
_UNTYPED = {
    "uint16",
    "uint32",
    "uint64",
    f"{FLOAT4}_x2",
    *FLOAT8_DTYPES,
}  # Python has no storage class for these


@functools.lru_cache(256)
def _around_key(dtype: str, shape: tuple[int, ...], is_typed: bool) -> tuple[bytes, bytes]:
    """The call that rebuilds a tensor, before and after its storage's key. Models repeat a few of these."""
    strides = [math.prod(extent or 1 for extent in shape[axis + 1 :]) for axis in range(len(shape))]
    view = int_code(0) + ints_code(shape) + ints_code(strides) + pickle.NEWFALSE + NO_HOOKS
    if is_typed:
        version, kind, count = 2, global_code("torch", f"{STORAGE_NAMES[dtype]}Storage"), math.prod(shape)
    else:
        version, kind = 3, global_code("torch.storage", "UntypedStorage")
        count = math.prod(shape) * itemsize(dtype.removesuffix("_x2"))
        view += global_code("torch", dtype)
    start = global_code("torch._utils", f"_rebuild_tensor_v{version}") + pickle.MARK * 2
    end = text_code("cpu") + int_code(count) + pickle.TUPLE + pickle.BINPERSID
    return start + text_code("storage") + kind, end + view + pickle.TUPLE + pickle.REDUCE


def dense_code(storages: list[DenseRecord], record: DenseRecord, untyped_as: str | None = None) -> bytes:
    """The tensor gets a new storage, which is of its dtype's class unless a dtype is named."""
    storages.append(record)
    around = _around_key(untyped_as or record.dtype, record.shape, untyped_as is None)
    return text_code(str(len(storages) - 1)).join(around)


def scalar_entries(record: SparseRecord, index_dtype: str | None = None) -> tuple[str, list[DenseRecord]]:
    """CSR or COO in torch's form, sorted and without repeats: the layout, and the indices and values."""
    axes, values = canonical_entries(record)
    if record.layout == "csr" and len(axes) == 2:
        layout, indices = "csr", [axes[0].searchsorted(np.arange(record.shape[0] + 1)), axes[1]]
    else:
        layout, indices = "coo", [np.stack(axes)]
    keeps_width = layout == "csr" and record.backend == "torch"
    dtype = index_dtype or (record.indices.dtype if keeps_width else "int64")
    return layout, [*(record_of(Buffer.from_numpy(x.astype(dtype, copy=False))) for x in indices), values]


def write_archive(
    storages: list[DenseRecord], files: dict[str, bytes], annex_text: bytes, write: Write
) -> None:
    files = {**files, "version": b"3\n", "byteorder": b"little"}
    files |= {annex.MEMBER: annex_text} if annex_text else {}
    members: dict[str, Member] = {_ROOT + name: (data, None) for name, data in files.items()}
    members |= {f"{_ROOT}data/{number}": (b"", record) for number, record in enumerate(storages)}
    write_zip(members, write)


def _are_ordered(indices: DenseRecord) -> bool:
    steps = np.diff(indices.fetch().to_numpy())
    return bool(len(steps)) and bool((np.take_along_axis(steps, (steps != 0).argmax(0)[None], 0) > 0).all())


class _TorchPickler(Pickler):
    what = "A torch file"
    empty_counter = call_code("collections", "Counter")  # MultiStepLR needs its milestones to be one

    def __init__(self) -> None:
        super().__init__()
        self.storages: list[DenseRecord] = []
        # Sorted entries are made to learn their number and again to be written, so that one set is held.
        self.entries_of = functools.lru_cache(1)(scalar_entries)

    def value_code(self, value: Any) -> bytes:
        if type(value) not in (bytes, bytearray):
            return super().value_code(value)
        code = call_code("_codecs", "encode", text_code(value.decode("latin-1")), text_code("latin1"))
        return code if type(value) is bytes else call_code("builtins", "bytearray", code)

    def add_tensor(self, record: Record) -> None:
        if isinstance(record, RaggedRecord):
            raise self.refusal("a ragged tensor", "Store its values and its offsets.")
        self.parts.append(self.dense(record) if isinstance(record, DenseRecord) else self.sparse(record))

    def dense(self, record: DenseRecord) -> bytes:
        dtype = record.dtype
        if dtype == FLOAT4 and record.shape and record.shape[-1] % 2 == 0:
            pairs, shape = packed(record), (*record.shape[:-1], record.shape[-1] // 2)
            record = DenseRecord("uint8", shape, lambda: _reshaped(pairs.fetch(), shape))
            dtype = f"{FLOAT4}_x2"
        elif dtype not in STORAGE_NAMES:
            raise self.refusal(
                f"the dtype {dtype}" + " with an odd last axis" * (dtype == FLOAT4), "Cast it."
            )
        return dense_code(self.storages, record, dtype if dtype in _UNTYPED else None)

    def sparse(self, record: SparseRecord) -> bytes:
        if math.prod(record.shape) >= 2**63 or record.dtype == FLOAT4:
            raise self.refusal(f"a sparse {record.dtype} tensor of shape {record.shape}")
        if record.backend == "torch" and not record.is_plain:
            read_entries(record.fetch())  # torch.load checks no index
            layout, parts = record.layout, list(record.parts.values())[::-1]
            is_ordered = layout == "coo" and _are_ordered(record.indices)
        else:
            (layout, made), is_ordered = self.entries_of(record), True
            parts = [self._made_again(record, number, part) for number, part in enumerate(made)]
        data = [*map(self.dense, parts), call_code("torch", "Size", ints_code(record.shape))]
        data += [self.value_code(is_ordered)] * (layout == "coo")
        kind = call_code("torch.serialization", "_get_layout", text_code(f"torch.sparse_{layout}"))
        return call_code("torch._utils", "_rebuild_sparse_tensor", kind, tuple_code(*data))

    def _made_again(self, record: SparseRecord, number: int, part: DenseRecord) -> DenseRecord:
        entries_of = self.entries_of
        return DenseRecord(part.dtype, part.shape, lambda: entries_of(record)[1][number].fetch())


def _reshaped(buffer: Buffer, shape: tuple[int, ...]) -> Buffer:
    return Buffer.from_numpy(buffer.to_numpy().reshape(shape))


def write(tree: Tree, write: Write, metadata: dict[str, str]) -> None:
    tree, pickler = untied(tree), _TorchPickler()
    pickler.add(tree)
    code = b"".join([pickle.PROTO + b"\2", *pickler.parts, pickle.STOP])  # type: ignore[list-item]
    text = annex.to_annex(annex.tags_of(tree, of_dicts=False), metadata)
    write_archive(pickler.storages, {"data.pkl": code}, text, write)
