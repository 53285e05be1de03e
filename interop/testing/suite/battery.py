"""Judges a result by use: whatever works on the tensor that the target makes must work alike on ours."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from interop.testing.kit import Kit
from interop.testing.operations import Operations
from interop.testing.samples import Array, reference

# What each operation gave, for those that the native tensor supports.
Answers = dict[str, list[Array]]
_known_answers: dict[tuple[Any, ...], Any] = {}


def _arrays(kit: Kit, answer: Any) -> list[Array]:
    if kit.is_tensor(answer):
        return [kit.read(answer)]
    if isinstance(answer, tuple):
        return [array for part in answer for array in _arrays(kit, part)]
    return [] if answer is None else [np.array(answer)]


def native_answers(kit: Kit, operations: Operations, make: Callable[[], Any]) -> Answers:
    answers = {}
    with warnings.catch_warnings(action="ignore"):
        for name, operation in operations.items():
            try:
                answers[name] = _arrays(kit, operation(make()))
            except Exception:
                continue  # the framework lacks it for this dtype or shape
    return answers


def _assert_answers(
    kit: Kit, operations: Operations, make: Callable[[], Any], expected: Answers, note: str
) -> None:
    with warnings.catch_warnings(action="ignore"):
        for name, rights in expected.items():
            try:
                arrays = _arrays(kit, operations[name](make()))
            except Exception as error:
                raise AssertionError(f"{name} works on {kit}'s own tensor, but fails on {note}") from error
            for found, right in zip(arrays, rights, strict=True):
                alike = (found.dtype.name, found.shape) == (right.dtype.name, right.shape)
                alike = alike and (found.tobytes() == right.tobytes() or np.array_equal(found, right))
                assert alike, f"{name} on {note} gave\n{found!r}\nand on {kit}'s own tensor\n{right!r}"


def _judge(
    kit: Kit,
    operations: Operations,
    ours: Callable[[], Any],
    native: Callable[[], Any],
    key: tuple[Any, ...],
    note: str,
) -> None:
    if (kit, key) not in _known_answers:
        _known_answers[kit, key] = native_answers(kit, operations, native)
    _assert_answers(kit, operations, ours, _known_answers[kit, key], note)


def _then_read(write: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: (write(x), x)


def judge(kit: Kit, result: Any, values: Array, note: str, *, writable: bool = True) -> None:
    """Runs the battery on a dense result that should hold `values`. If `writable`, it is written to."""
    values = values.astype(values.dtype.newbyteorder("="), order="C")
    device = kit.device(result)
    native = functools.cache(lambda: kit.make(values, device))
    key = values.dtype.name, values.shape, values.tobytes(), device
    _judge(kit, kit.operations(), lambda: result, native, ("reads", *key), note)
    if writable:
        writes = {name: _then_read(write) for name, write in kit.writes().items()}
        _judge(kit, writes, lambda: result, functools.cache(native.__wrapped__), ("writes", *key), note)


def judge_sparse(kit: Kit, result: Any, dense: Array, note: str) -> None:
    """The same for a sparse result that should stand for `dense`. Its clean-up methods come last."""
    layout = kit.read_sparse(result)[0]
    native = functools.cache(lambda: kit.make_sparse(dense, layout, kit.device(result)))

    def cleaned(clean: Callable[[Any], Any], x: Any) -> Array:
        returned = clean(x)
        return reference(*kit.read_sparse(x if returned is None else returned)[1:])

    clean_ups = {name: functools.partial(cleaned, clean) for name, clean in kit.clean_ups().items()}
    operations = kit.sparse_operations() | clean_ups
    key = layout, dense.dtype.name, dense.shape, dense.tobytes(), kit.device(result)
    _judge(kit, operations, lambda: result, native, key, note)
