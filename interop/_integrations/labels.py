"""Refuses to store a table or a labelled array, since a file would keep only its numbers."""

from typing import Any

from interop._base.errors import InteropTypeError, type_name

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
