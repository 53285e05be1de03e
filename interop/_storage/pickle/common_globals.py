"""The allow-list for every pickle: stand-ins for Python's plain containers and for NumPy's arrays."""

import copy
import re
from typing import Any

import numpy as np

from interop._base.aliases import Array
from interop._base.dtypes import KNOWN_DTYPES, STANDARD_DTYPES, to_numpy
from interop._base.opaque import Opaque
from interop._core import Buffer
from interop._storage.failures import corrupt, shown
from interop._storage.io.random_access import MemorySource, Source
from interop._storage.limits import read_extents
from interop._storage.pickle.stand_ins import Global, LongBytes, NotRebuilt, Pending
from interop._storage.records.tagged import Tagged
from interop._storage.records.tensors import DenseRecord, array_record, written_by_jax
from interop._storage.records.values import bounded_key


def source_of_bytes(data: Any) -> Source:
    if isinstance(data, LongBytes):
        return data.source
    return MemorySource(data.encode("latin-1") if isinstance(data, str) else data)  # Python 2 wrote str


class _Dtype(Pending):
    def __init__(self, code: Any, *flags: Any) -> None:
        if isinstance(code, Global) and code.name.startswith("ml_dtypes.") and code.label:
            self.dtype = to_numpy(code.label)
        elif isinstance(code, str) and re.fullmatch(r"[biufcSUO]\d{1,6}", code):
            self.dtype = np.dtype("O" if code[0] == "O" else code)
        else:
            raise NotRebuilt

    def build(self, state: Any) -> None:
        if state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")

    def finish(self) -> str:
        return self.dtype.name


class PickledArray(Pending):
    def __init__(self) -> None:
        self.array: DenseRecord | Array | Opaque | None = None

    def build(self, state: Any) -> None:
        shape, kind, by_column, data = state[-4:]
        extents = read_extents(shape, "a shape")
        if isinstance(kind, Opaque) or kind.dtype.hasobject:
            self.array = Opaque("numpy.ndarray", (extents, kind, "F" if by_column else "C"))
            setattr(self.array, "items" if isinstance(data, list) else "state", data)
            return
        source = source_of_bytes(data)
        self.array = array_record(
            kind.dtype, extents, bool(by_column), source.size, lambda: source.take(0, source.size)
        )

    def finish(self) -> DenseRecord | Array | Opaque:
        if self.array is None:
            raise corrupt("the pickle has an array without data")
        return self.array


def _from_buffer(data: Any, kind: Any, shape: Any, order: Any, axes: Any = None) -> PickledArray:
    if order not in ("C", "F"):
        return _permuted(_from_buffer(data, kind, shape, "C"), read_extents(axes, "an order of axes"))
    array = PickledArray()
    array.build((shape, kind, order == "F", data))
    return array


def _permuted(array: PickledArray, axes: tuple[int, ...]) -> PickledArray:
    stored = array.finish()
    if isinstance(stored, Opaque):
        raise NotRebuilt
    if not isinstance(stored, DenseRecord):
        array.array = stored.transpose(axes)
        return array

    def fetch() -> Buffer:
        return Buffer.from_numpy(stored.fetch().to_numpy().transpose(axes))

    array.array = DenseRecord(stored.dtype, tuple(stored.shape[axis] for axis in axes), fetch, "numpy")
    return array


def _scalar(kind: Any, data: Any) -> Any:
    source = source_of_bytes(data)
    if kind.dtype.kind in "SU" and not kind.dtype.itemsize:
        return kind.dtype.type()
    (value,) = np.frombuffer(source.read(0, source.size), kind.dtype)
    return value


def _dict(items: Any = ()) -> dict[Any, Any]:
    return {bounded_key(key): item for key, item in (items.items() if isinstance(items, dict) else items)}


def _encode(text: str, encoding: str) -> bytes:
    if encoding not in ("latin1", "latin-1"):  # another codec would be imported
        raise corrupt(f"the pickle encodes bytes as {shown(encoding)}")
    return text.encode("latin-1")


def _bytearray(data: Any = b"", encoding: str = "latin1") -> Any:
    if isinstance(data, LongBytes):
        return LongBytes(data.source, bytearray)
    return bytearray(memoryview(_encode(data, encoding) if isinstance(data, str) else data))  # never a length


def _array_of_class(cls: Any, *placeholders: Any) -> PickledArray:
    """A subclass may give its state another meaning."""
    if getattr(cls, "name", None) not in ("numpy.ndarray", "numpy.matrix", "numpy.memmap"):
        raise NotRebuilt
    return PickledArray()


def _jax_array(function: Any, arguments: Any, state: Any, abstract: Any) -> Any:
    array = PickledArray()
    array.build(state)
    return written_by_jax(array.finish())


def _instance(cls: Any, base: Any, value: Any) -> Opaque:
    """How protocols 0 and 1 make an object. `value` is what it holds as an instance of `base`."""
    if isinstance(value, dict | list):
        return Opaque(cls.name, items=copy.copy(value))
    return Opaque(cls.name, value if isinstance(value, tuple) else () if value is None else (value,))


_CALLS: dict[str, Any] = {
    "collections.OrderedDict": _dict,
    "collections.Counter": lambda items=(): Tagged("Counter", _dict(items)),
    "collections.defaultdict": lambda factory=None: {},
    "builtins.set": lambda items=(): set(map(bounded_key, items)),
    "builtins.frozenset": lambda items=(): frozenset(map(bounded_key, items)),
    "builtins.complex": lambda real, imaginary: complex(float(real), float(imaginary)),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": _bytearray,
    "_codecs.encode": _encode,
    "copyreg._reconstructor": _instance,
    "jax._src.array._reconstruct_array": _jax_array,
    "numpy.dtype": _Dtype,
    **{f"numpy.{core}.multiarray._reconstruct": _array_of_class for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _from_buffer for core in ("core", "_core")},
}
GLOBALS = {
    **{name: Global(name, call) for name, call in _CALLS.items()},
    **{
        f"ml_dtypes.{name}": Global(f"ml_dtypes.{name}", label=name)
        for name in KNOWN_DTYPES - STANDARD_DTYPES
    },
}
