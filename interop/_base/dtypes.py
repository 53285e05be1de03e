"""Dtypes are NumPy's and ml_dtypes' names."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from interop._base.errors import InteropTypeError, missing_package

# DLPack's type code and width in bits.
DLPACK_TYPES: dict[str, tuple[int, int]] = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bfloat16": (4, 16),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "int4": (0, 4),
    "uint4": (1, 4),
    "float4_e2m1fn": (17, 4),
}
KNOWN_DTYPES = frozenset(DLPACK_TYPES)
# A Buffer gives each of these a byte, as ml_dtypes does. DLPack packs them, so they never travel that way.
FOUR_BIT_DTYPES = frozenset(name for name, (_, bits) in DLPACK_TYPES.items() if bits == 4)
ALL_DTYPES = KNOWN_DTYPES - FOUR_BIT_DTYPES
FLOAT8_DTYPES = frozenset(name for name in ALL_DTYPES if name.startswith("float8"))
STANDARD_DTYPES = ALL_DTYPES - FLOAT8_DTYPES - {"bfloat16"}
FLOATING_DTYPES = frozenset(name for name in KNOWN_DTYPES if "float" in name)
NARROWER = {"int64": "int32", "uint64": "uint32", "float64": "float32", "complex128": "complex64"}

_SPELLINGS = {
    "bf16": "bfloat16",
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "cfloat": "complex64",
    "float4": "float4_e2m1fn",
    "float4_e2m1fn_x2": "float4_e2m1fn",
}


def itemsize(name: str) -> int:
    return -(-DLPACK_TYPES[name][1] // 8)


def integer_range(name: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    bits = 1 if name == "bool" else DLPACK_TYPES[name][1]
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if name.startswith("int") else (0, (1 << bits) - 1)


def nearest_dtype(wanted: str, held: Iterable[str]) -> str:
    """The narrowest that has all the values of `wanted`, or else the one that loses least."""
    kinds = ("bool", "int", "float", "complex")

    def loss(name: str) -> tuple[Any, ...]:
        gap, bits = kinds.index(kind_of(name)) - kinds.index(kind_of(wanted)), DLPACK_TYPES[name][1]
        if kind_of(wanted) in ("int", "bool") and kind_of(name) in ("int", "bool"):
            (low, high), (least, most) = integer_range(name), integer_range(wanted)
            has_all = low <= least and most <= high
        else:  # a part of a complex number has half of its bits
            needed = max(32, DLPACK_TYPES[wanted][1] // (2 if kind_of(wanted) == "complex" and gap else 1))
            has_all = bits >= needed
        return name not in STANDARD_DTYPES, gap < 0, abs(gap), not has_all, bits if has_all else -bits, name

    return min(held, key=loss)


def kind_of(name: str) -> str:
    """One of "float", "complex", "int" and "bool"."""
    return next((kind for kind in ("float", "complex", "int") if kind in name), "bool")


def bits_of(dtype: str) -> str:
    """A dtype of the same width that NumPy has without ml_dtypes."""
    return dtype if dtype in STANDARD_DTYPES else f"uint{8 * itemsize(dtype)}"


def to_numpy(name: str) -> np.dtype[Any]:
    if name in STANDARD_DTYPES:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise missing_package("ml_dtypes", f"Holding {name} in NumPy, or casting it,") from error
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return dtype


@functools.lru_cache(64)
def name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works a name out anew each time, which takes longer than a conversion."""
    return dtype.name


def is_numeric(dtype: np.dtype[Any]) -> bool:
    """Returns whether the NumPy `dtype` holds numbers or booleans. The dtypes of `ml_dtypes` do.

    Example:
        >>> is_numeric(np.dtype("float32")), is_numeric(np.dtype("U3"))
        (True, False)
    """
    return dtype.kind in "biufc" or dtype.type.__module__.startswith("ml_dtypes")


def read_dtype(given: object) -> str:
    """The name of a dtype in any framework's spelling."""
    if type(given) is str and given in KNOWN_DTYPES:
        return given
    # Frameworks' dtype objects have a `name`, or print as "framework.name".
    name = str(getattr(given, "name", given)).rpartition(".")[2].lower()
    name = _SPELLINGS.get(name, name)
    if name not in KNOWN_DTYPES:
        try:
            name = np.dtype(given if isinstance(given, str | type) else name).name
        except (TypeError, ValueError, SyntaxError):
            name = ""
    if name not in KNOWN_DTYPES:
        raise InteropTypeError(f"dtype={given!r} is not one of the dtypes: {', '.join(DLPACK_TYPES)}.")
    return name


def dtype_error(name: str) -> InteropTypeError:
    """Returns the error to raise for data whose dtype, called `name`, cannot be converted.

    Example:
        >>> print(dtype_error("qint8"))
        A tensor of dtype qint8 cannot be converted. Dequantize it first.
    """
    advice = "Cast it to a supported dtype, such as float32, in its own framework first."
    if name.lower().startswith(("str", "bytes", "pstring")):
        advice = "Strings are not numeric: encode them as integers first."
    elif name == "object":
        advice = (
            "Python objects have no tensor form: make it numeric and rectangular, as by .astype('float32')."
        )
    elif name.startswith(("datetime", "timedelta")):
        advice = "Convert the tick counts, .view('int64'), instead."
    elif name.startswith(("void", "record")):
        advice = "Convert one field at a time, or .view() raw bytes as their real dtype."
    elif name in FOUR_BIT_DTYPES:
        advice = "Its framework has only a name for that dtype: convert its bytes, .view() as uint8, instead."
    elif name.startswith(("qint", "quint")):
        advice = "Dequantize it first."
    return InteropTypeError(f"A tensor of dtype {name} cannot be converted.", advice)
