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
_known_answers: dict[tuple[Any, ...], Answers] = {}


def _arrays(kit: Kit, answer: Any) -> list[Array]:
    if kit.is_tensor(answer):
        return [kit.read(answer)]
    if isinstance(answer, tuple):
        return [array for part in answer for array in _arrays(kit, part)]
    return [] if answer is None else [np.array(answer)]


def native_answers(kit: Kit, operations: Operations, x: Any) -> Answers:
    """test_kits.py checks that no operation is always left out."""
    answers = {}
    with warnings.catch_warnings(action="ignore"):
        for name, operation in operations.items():
            try:
                answer = operation(x)
            except Exception:
                continue  # the framework lacks it for this dtype or shape
            answers[name] = _arrays(kit, answer)
    return answers


def _judge(
    kit: Kit, operations: Operations, ours: Any, native: Callable[[], Any], key: tuple[Any, ...], note: str
) -> None:
    with warnings.catch_warnings(action="ignore"):
        if (kit, key) not in _known_answers:
            _known_answers[kit, key] = native_answers(kit, operations, native())
        for name, rights in _known_answers[kit, key].items():
            try:
                arrays = _arrays(kit, operations[name](ours))
            except Exception as error:
                raise AssertionError(f"{name} works on {kit}'s own tensor, but fails on {note}") from error
            for found, right in zip(arrays, rights, strict=True):
                alike = (found.dtype.name, found.shape) == (right.dtype.name, right.shape)
                alike = alike and (found.tobytes() == right.tobytes() or np.array_equal(found, right))
                assert alike, f"{name} on {note} gave\n{found!r}\nand on {kit}'s own tensor\n{right!r}"


def writes(kit: Kit) -> Operations:
    """Each answers with the tensor that it changed, too."""
    return {name: functools.partial(lambda f, x: (f(x), x), write) for name, write in kit.writes().items()}


def clean_ups(kit: Kit) -> Operations:
    """Each answers with the dense matrix that the cleaned one stands for."""

    def cleaned(clean: Callable[[Any], Any], x: Any) -> Array:
        returned = clean(x)
        return reference(*kit.read_sparse(x if returned is None else returned)[1:])

    return {name: functools.partial(cleaned, clean) for name, clean in kit.clean_ups().items()}


def judge(kit: Kit, result: Any, values: Array, note: str, *, writable: bool = True) -> None:
    """Runs the battery on a dense result that should hold `values`. If `writable`, it is written to."""
    values, device = values.astype(values.dtype.newbyteorder("="), order="C"), kit.device(result)
    native = functools.partial(kit.make, values, device)
    key = values.dtype.name, values.shape, values.tobytes(), device
    _judge(kit, {"reading it": kit.read} | kit.operations(), result, native, ("reads", *key), note)
    if writable:
        _judge(kit, writes(kit), result, native, ("writes", *key), note)


def judge_sparse(kit: Kit, result: Any, dense: Array, note: str) -> None:
    """The same for a sparse result that should stand for `dense`. Its clean-up methods come last."""
    layout, device = kit.read_sparse(result)[0], kit.device(result)
    native = functools.partial(kit.make_sparse, dense, layout, device)
    key = layout, dense.dtype.name, dense.shape, dense.tobytes(), device
    _judge(kit, kit.sparse_operations() | clean_ups(kit), result, native, key, note)
