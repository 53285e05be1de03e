"""Refuses an array that has more to it than its numbers, which are all that a file would keep."""

from typing import Any

import numpy as np

from interop._base.errors import InteropTypeError, type_name
from interop._trees.attributes import data_of

# By package and class: what would be lost, and plain values that hold all of it.
_LABELLED = {
    ("pandas", "DataFrame"): ("columns and index", "x.to_dict('tight')"),
    ("pandas", "Series"): ("name and index", "x.to_frame().to_dict('tight')"),
    ("pandas", "Index"): ("name and type", "x.to_frame().to_dict('tight')"),
    ("polars", "DataFrame"): ("columns", "x.to_dict(as_series=False)"),
    ("polars", "Series"): ("name", "x.to_frame().to_dict(as_series=False)"),
    ("pyarrow", "Table"): ("columns", "x.to_pydict()"),
    ("pyarrow", "RecordBatch"): ("columns", "x.to_pydict()"),
    ("dask", "FrameBase"): ("labels", "x.compute().reset_index().to_dict('tight')"),
    **{
        ("xarray", name): ("dimensions and coordinates", "x.to_dict()")
        for name in ("DataArray", "Dataset", "Variable")
    },
}


def _loss(x: Any) -> tuple[str, str] | None:
    classes = [(base.__module__.partition(".")[0], base.__name__) for base in type(x).__mro__]
    if found := next(filter(None, map(_LABELLED.get, classes)), None):
        return found
    if classes[0][0] == "pyarrow" and getattr(x, "null_count", None):
        return "nulls", "x.to_pylist()"
    if ("pandas", "ExtensionArray") in classes and x.isna().any():
        return "nulls", "x.to_numpy(object, na_value=None).tolist()"
    return None


def require_no_labels(x: Any) -> None:
    """For an array that no backend owns."""
    if loss := _loss(x):
        raise InteropTypeError(
            f"A {type_name(x)} would lose its {loss[0]}.",
            f"Store {loss[1]} to keep them, or interop.to(x, 'numpy') for the numbers alone.",
        )


def require_no_attributes(x: Any, backend: str) -> None:
    """NumPy's and torch's tensors have none, unless a program or a subclass gave them some."""
    if backend not in ("numpy", "torch") or not getattr(x, "__dict__", getattr(x, "__slots__", None)):
        return
    package = type(x).__module__.partition(".")[0]
    if backend == "numpy" and (package == "numpy" or not isinstance(x, np.ndarray)):
        return
    names = [name for name, value in data_of(x).items() if value is not None]
    if package == "torch":  # it marks its own parameters and buffers
        names = [name for name in names if not name.startswith("_") and name != "persistent"]
    if names:
        bare = "numpy.asarray(x)" if backend == "numpy" else "x.detach().as_subclass(torch.Tensor)"
        raise InteropTypeError(
            f"A {type_name(x)} would lose its attributes {names}.", f"Store {bare}, and them beside it."
        )
