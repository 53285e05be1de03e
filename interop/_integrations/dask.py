"""Dask's collections, which have no values until they are computed."""

from typing import Any

import numpy as np

from interop._base.dtypes import KNOWN_DTYPES
from interop._base.spec import Spec
from interop._protocol.producers import offers


def is_collection(x: Any) -> bool:
    return offers(x, "__dask_graph__") and x.__dask_graph__() is not None


def example_of(x: Any) -> Any:
    """An empty object of the type that computing it gives."""
    return getattr(x, "_meta", None)


def known_spec(x: Any) -> Spec | None:
    """None if only computing it can tell, as for a frame or after a filter."""
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.name in KNOWN_DTYPES and all(type(n) is int for n in x.shape):
        return Spec(None, dtype.name, tuple(x.shape))
    return None
