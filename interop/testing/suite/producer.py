"""A DLPack producer written against the specification alone, which counts its deleter's calls."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from interop.testing.samples import Array, aligned

_Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_NAME = b"dltensor_versioned"
_immortal: list[object] = []  # a deleter may be called at any later time


class Managed(ctypes.Structure):
    _fields_: ClassVar[Any] = [
        *[(name, ctypes.c_uint32) for name in ("major", "minor")],
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        *[(name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")],
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        *[(name, ctypes.c_void_p) for name in ("shape", "strides")],
        ("byte_offset", ctypes.c_uint64),
    ]


class CountingProducer:
    """Exports float32 values. `fields` overrides parts of the DLPack struct."""

    def __init__(self, values: Array, **fields: Any) -> None:
        self.values, self.fields = aligned(values.astype(np.float32)), fields
        self.shape = np.array(values.shape, np.int64)
        self.exported = self.deleted = 0
        _immortal.append(self)

    def _count(self, managed: int) -> None:
        self.deleted += 1

    def __dlpack__(self, **options: Any) -> Any:
        tensor = {"data": self.values.ctypes.data, "ndim": self.values.ndim, "shape": self.shape.ctypes.data}
        float32_on_host = {"device_type": 1, "code": 2, "bits": 32, "lanes": 1}
        managed = Managed(
            **{"major": 1, "deleter": _Deleter(self._count)} | tensor | float32_on_host | self.fields
        )
        _immortal.append(managed)
        self.exported += 1
        return _new_capsule(ctypes.addressof(managed), _NAME, None)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.fields.get("device_type", 1), self.fields.get("device_id", 0)


def settle(done: Callable[[], bool] = lambda: False, *, thorough: bool = True) -> None:
    """Lets the frameworks, and interop, run the releases that they have queued. A full collection is slow."""
    for generation in (0, 0, 0, 2, 2) if thorough else (0, 0, 0):
        if not done():
            gc.collect(generation)
