"""The cast kernels give NumPy's and ml_dtypes' very bits, or decline."""

import itertools
import warnings

import numpy as np
import pytest

import interop
from interop._base.dtypes import ALL_DTYPES, FLOATING_DTYPES, STANDARD_DTYPES, to_numpy
from interop.backend import Buffer

pytestmark = pytest.mark.needs("ml_dtypes")

REAL = sorted(name for name in ALL_DTYPES if "complex" not in name and "e8m0" not in name)
ABOVE_A_TIE = 1 + 2.0**-8 + 2.0**-40  # for bfloat16
FLOATS = ("float16", "bfloat16", "float32", "float64")
SMALL_FLOATS = sorted(FLOATING_DTYPES.intersection(REAL) - {"float32", "float64"})


def bits(values):
    return np.ascontiguousarray(values).view(f"u{min(values.itemsize, 8)}")


def astype(values, dtype):
    if not {values.dtype.name, dtype} & STANDARD_DTYPES:
        values = astype(values, "float32")  # ml_dtypes lacks some casts among its own types
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return values.astype(to_numpy(dtype))


def every_value(dtype):
    size = to_numpy(dtype).itemsize
    return np.arange(2 if dtype == "bool" else 256**size).astype(f"u{size}").view(to_numpy(dtype))


def rounding_edges(dtype):
    """Each value of each small float, each midpoint between two, and the wide floats beside them."""
    points = [2.0 ** np.arange(-160, 130), 2.0 ** np.arange(65) - 0.5, 2.0 ** np.arange(65) + 1]
    for small in SMALL_FLOATS:
        held = astype(every_value(small), "float64")
        held = np.unique(held[np.isfinite(held) & (held >= 0)])
        held = np.append(held, 2 * held[-1] - held[-2])
        points += [held, (held[1:] + held[:-1]) / 2]
    points.append([np.inf, np.nan, (2 - 2.0**-24) * 2.0**127, 3 * 2.0**-150, 1 + 2.0**-24, 1 + 3 * 2.0**-24])
    middle = bits(astype(np.concatenate(points), dtype))
    around = np.concatenate([middle - 1, middle, middle + 1]).view(dtype)
    return np.concatenate([around, -around])


def inputs(dtype):
    size = to_numpy(dtype).itemsize
    if size <= 2:
        return every_value(dtype)
    random = np.frombuffer(np.random.default_rng(0).bytes(20_000 * size), dtype)
    if dtype in FLOATING_DTYPES:
        return np.concatenate([rounding_edges(dtype), random])
    powers = [2**high + 2**low for high in range(64) for low in range(high + 1)]
    edges = [sign * power + step for power in powers for sign in (1, -1) for step in (-1, 0, 1)]
    edges = np.array([edge % 2**64 for edge in edges], np.uint64).astype(dtype)
    return np.concatenate([edges, np.arange(70_000).astype(dtype), random])


def is_left_to_numpy(values, dtype):
    """What cast.h says may be declined."""
    wide = astype(values, "float64")
    if values.dtype.name in FLOATING_DTYPES and "int" in dtype:
        limits = np.iinfo(dtype)
        most = limits.max if limits.bits < 32 else 2.0 ** (limits.bits - 1) - 1
        return ~((wide > limits.min) & (wide < most) | (wide == 0))
    if "float16" in (values.dtype.name, dtype) and values.itemsize > 1:
        plain = [bits(astype(np.array([nan]), values.dtype.name)) for nan in (np.nan, -np.nan)]
        return np.isnan(wide) & ~np.isin(bits(values), plain)
    return np.zeros(len(values), bool)


def is_refused(values, dtype):
    if not (values.dtype.name in FLOATING_DTYPES and "int" in dtype):
        return np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        whole, limits = np.trunc(astype(values, "float64")), np.iinfo(dtype)
        return ~((whole >= limits.min) & (whole < float(limits.max + 1)))


@pytest.mark.parametrize("source", REAL)
def test_every_small_input_and_the_edges_of_wide_ones(source):
    everything = inputs(source)
    for dtype in set(REAL) - {source}:
        values = everything
        if dtype not in STANDARD_DTYPES and astype(np.array([ABOVE_A_TIE]), "bfloat16") == 1:
            # ml_dtypes before 0.7 rounds to float32 first, so it is an oracle only where that is exact.
            values = values[bits(astype(astype(values, "float32"), source)) == bits(values)]
        expected, odd = astype(values, dtype), is_left_to_numpy(values, dtype)
        by_kernel = Buffer.from_numpy(values[~odd])._cast(dtype)
        assert by_kernel is not None, dtype
        np.testing.assert_array_equal(bits(by_kernel.to_numpy()), bits(expected[~odd]), dtype)
        kept = ~is_refused(values, dtype)
        found = interop.to(values[kept], "numpy", dtype=dtype)
        np.testing.assert_array_equal(bits(found), bits(expected[kept]), dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("source", FLOATS)
def test_one_odd_value_in_any_place(source, dtype):
    """Among many others, one that the kernels wrongly accept would be hidden by those that they decline."""
    everything = inputs(source)
    odd = everything[is_left_to_numpy(everything, dtype)]
    nans = odd[np.isnan(astype(odd, "float64"))]
    for place, value in enumerate([*odd[:: len(odd) // 100 + 1], *nans[:40], *nans[-40:], 1]):
        values = np.ones(43, everything.dtype)
        values[place % 43] = value
        if is_refused(values, dtype).any():
            with pytest.raises(OverflowError, match=f"which {dtype} cannot hold"):
                interop.to(values, "numpy", dtype=dtype)
        else:
            assert interop.to(values, "numpy", dtype=dtype).tobytes() == astype(values, dtype).tobytes()


def views(dtype):
    base = (np.arange(6 * 150 * 270) % 2039).astype(dtype).reshape(6, 150, 270)
    yield from (base.transpose(order) for order in itertools.permutations(range(3)))
    yield from (base[:, :, :3], base[:, ::2, 1:200], base[::-1, :, ::-2], base[:3].transpose(1, 2, 0))
    yield np.broadcast_to(base[0, :, :1], (4, 150, 33))
    yield base.astype(base.dtype.newbyteorder())
    yield base.astype(base.dtype.newbyteorder())[:, :, :100].transpose(1, 0, 2)
    yield np.frombuffer(b"\0" + base.tobytes(), dtype, offset=1)
    yield np.tile(base, (4, 2, 2)).transpose(0, 2, 1)  # enough for threads


@pytest.mark.parametrize(
    ("source", "dtype"),
    [("float32", "float16"), ("uint8", "float64"), ("int64", "int16"), ("complex128", "complex64")],
)
def test_a_cast_is_fused_with_any_strided_copy(source, dtype):
    for view in views(source):
        made = Buffer.from_numpy(view)._cast(dtype)
        assert made.contiguous
        np.testing.assert_array_equal(made.to_numpy(), view.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("wide", "narrow", "fitting", "too_large"),
    [
        ("int64", "int32", [-(2**31), 2**31 - 1], [-(2**31) - 1, 2**31, 2**32, -(2**63), 2**63 - 1]),
        ("uint64", "uint32", [2**32 - 1], [2**32, 2**63, 2**64 - 1]),
        ("float64", "float32", [np.inf, -np.inf, np.nan, 3.4028235e38, 1e-300], [3.4028236e38, -1e300]),
        ("complex128", "complex64", [complex(np.inf, 1)], [1e39j, 1e39 + 0j]),
    ],
)
def test_checked_narrowing_finds_one_value_anywhere(wide, narrow, fitting, too_large):
    for length, value in itertools.product((1, 37, 600_000), fitting + too_large):
        for place in {0, length // 2, length - 1}:
            values = np.zeros(length, wide)
            values[place] = value
            made = Buffer.from_numpy(values)._cast(narrow, True)
            if value in too_large:
                assert made is None
            else:
                np.testing.assert_array_equal(made.to_numpy(), astype(values, narrow), strict=True)


def test_wide_values_are_rounded_once():
    assert interop.to(ABOVE_A_TIE, "numpy", dtype="bfloat16").astype(float) == 1 + 2.0**-7
    assert interop.to(2**62 + 2**54 + 1, "numpy", dtype="bfloat16").astype(float) == 2.0**62 + 2.0**55


def test_true_is_one_whatever_its_byte():
    mask = np.uint8([0, 1, 2, 255]).view(bool)
    for dtype in set(REAL) - {"bool"}:
        assert astype(interop.to(mask, "numpy", dtype=dtype), "float32").tolist() == [0, 1, 1, 1]
