"""The compiled `to` and the backends' shortcuts agree with the general planner, which uses neither."""

import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import interop
from interop._convert.planner import plan
from interop._convert.unknown import UNKNOWN
from interop._core import Buffer, LoadedBackend, Request
from interop.testing.kit import Kit
from interop.testing.samples import Array, assert_same, counting
from interop.testing.suite.expectations import among, common_dtypes, dense


def observe(convert: Callable[[], Any], x: Any, values: Array, source: Kit, target: Kit) -> Any:
    try:
        result = convert()
    except (interop.InteropError, Warning) as error:
        return str(error)
    # TensorFlow tells no address for a float8 scalar.
    shares = values.size and values.ndim and target.address(result) == source.address(x)
    writable = getattr(getattr(result, "flags", None), "writeable", None)
    return type(result), result is x, shares, writable, interop.spec(result), target.read(result).tobytes()


def described(buffer: Any) -> Any:
    if not isinstance(buffer, Buffer):
        return buffer.reason, buffer.spec
    address = buffer.address if buffer.nbytes and buffer.shape else None
    return address, buffer.dtype, buffer.shape, buffer.strides, buffer.device, buffer.readonly


@among(dense)
def test_on_every_dtype_view_and_copy_rule(source: Kit, target: Kit, device: str) -> None:
    quick = LoadedBackend(source.backend)
    reader = LoadedBackend(source.backend, with_shortcuts=False)
    writer = reader if source is target else LoadedBackend(target.backend, with_shortcuts=False)
    shortcuts = source.backend.shortcuts()
    for dtype in common_dtypes(source):
        samples = [counting(dtype, shape) for shape in ((3, 4, 6), (), (0, 2))]
        cases = [(f"shape {values.shape}", source.make(values, device), values) for values in samples]
        for name, x, values in (*cases, *source.views(samples[0], device)):
            if shortcuts.read and (buffer := shortcuts.read(x)) is not None:
                assert_same(buffer.to_numpy(), values, name)
            if shortcuts.stack and (buffer := shortcuts.stack([x, x])) is not None:
                assert_same(buffer.to_numpy(), np.stack([values, values]), name)
            if source is target and device == "cpu":
                assert described(quick.export(x)) == described(reader.export(x)), f"{name} {dtype}"
            for copy, cast in itertools.product((None, False, True), (None, "float32")):
                request = Request(writer, dtype=cast, copy=copy)
                found, expected = (
                    observe(convert, x, values, source, target)
                    for convert in (
                        partial(interop.to, x, target.name, dtype=cast, copy=copy),
                        partial(_planned, x, reader, request),
                    )
                )
                assert found == expected, f"{name} {dtype}, dtype={cast}, copy={copy}"


@among(dense)
def test_on_numbers(kit: Kit) -> None:
    request = Request(LoadedBackend(kit.backend, with_shortcuts=False))
    scalars = [True, -7, 1.5, 2**40, 2**63, np.float32(2), np.bool_(True)]
    large = [[2**53 + 1, 1], [2**53 + 1, 0.5], [1e300]]
    mixed = [[True, False], [True, 2], [1, 2.5], [1, 2j], [np.int8(1), 2]]
    nested = [[[1, 2], (3, 4)], [[1], [2, 3]], [[], []]]

    def seen(convert: Callable[[], Any]) -> Any:
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                values = kit.read(convert())
        except interop.InteropError as error:
            return str(error)
        return values.dtype, values.shape, values.tolist(), [str(warning.message) for warning in caught or ()]

    for x, dtype in itertools.product([*scalars, *large, *mixed, *nested], (None, "float32")):
        expected = seen(partial(_planned, x, UNKNOWN, request.replace(dtype=dtype)))
        assert seen(partial(interop.to, x, kit.name, dtype=dtype)) == expected, f"{x!r}, dtype={dtype}"


def _planned(x: Any, source: LoadedBackend, request: Request) -> Any:
    return plan(x, source, request).run()
