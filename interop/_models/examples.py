"""The inputs that both models run on: the user's example, and others like it that hide less."""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Array, Tree
from interop._base.dtypes import kind_of, name_of
from interop._base.errors import InteropTypeError, type_name
from interop._convert import classify, spec
from interop._core import to
from interop._models.model import CONVOLUTIONS, Model
from interop._models.runs import Run, as_numbers
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_named
from interop._trees.walk import fill, path_of, take_leaves


def _is_tensor(leaf: Any) -> bool:
    return not isinstance(leaf, np.generic | bytes) and bool(classify(leaf) or has_protocol(leaf))


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and kind_of(name_of(x.dtype)) == "float"


def _each_once(change: Callable[[int, Any], Any], leaves: list[Any]) -> list[Any]:
    """A tensor that is given twice stays one, as the query and the key of self-attention do."""
    made: dict[int, Any] = {}
    for index, x in enumerate(leaves):
        if id(x) not in made:
            made[id(x)] = change(index, x)
    return [made[id(x)] for x in leaves]


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call. Their dense tensors are NumPy arrays."""

    skeleton: Tree
    leaves: list[Any]

    @classmethod
    def read(cls, given: Any, name: str) -> "Inputs":
        is_keywords = hasattr(given, "keys") and not _is_tensor(given)
        arguments = ((), dict(given)) if is_keywords else (given if type(given) is tuple else (given,), {})
        leaves, skeleton, _ = take_leaves(arguments, _is_tensor)
        if not leaves:
            raise InteropTypeError(
                f"{name} is a {type_name(given)}, and holds no tensor.",
                "Pass a tensor, a tuple of positional arguments or a dict of keyword arguments.",
            )
        read = _each_once(lambda _, x: to(x, "numpy", copy=True) if spec(x).layout == "dense" else x, leaves)
        return cls(skeleton, read)

    def for_model(self, model: Model) -> Tree:
        """New tensors for each run, since a model may write to its input."""
        backend = backend_named(model.hooks.backend)

        def make(index: int, x: Any) -> Any:
            dtype = None
            if _is_float(x) and model.float_dtypes and name_of(x.dtype) not in model.float_dtypes:
                dtype = model.float_dtypes[0]
            elif _is_float(x) and x.itemsize == 8 and backend.adapter.narrowing():
                dtype = "float32"
            return to(x, backend.name, dtype=dtype, device=model.device, copy=True)

        return fill(self.skeleton, _each_once(make, self.leaves))


class Origin(NamedTuple):
    """How an input of the target follows from one of the source."""

    leaf: int
    change: Callable[[Array], Array]


@dataclass(frozen=True)
class Mirror:
    """Makes the target's inputs from the source's."""

    given: Inputs  # the target's, for the user's example
    origins: list[Origin | None]
    swaps_batch_axis: bool = False

    def of(self, inputs: Inputs) -> Inputs:
        leaves = [
            origin.change(inputs.leaves[origin.leaf]) if origin else own
            for origin, own in zip(self.origins, self.given.leaves, strict=True)
        ]
        return replace(self.given, leaves=leaves)

    @property
    def followed(self) -> set[int]:
        return {origin.leaf for origin in self.origins if origin}


def channel_move(source: Model, target: Model) -> Callable[[Array], Array] | None:
    """From the source's layout of an image to the target's, if they differ."""
    if source.is_channels_first == target.is_channels_first:
        return None
    origin, destination = (1, -1) if source.is_channels_first else (-1, 1)
    return lambda x: np.moveaxis(x, origin, destination) if x.ndim > 2 else x


def _same(x: Any) -> Any:
    return x


def default_mirrors(inputs: Inputs, source: Model, target: Model, run: Run) -> list[Mirror]:
    """The likelier first. A model may also move the axis itself, before its first layer."""
    plain = Mirror(inputs, [Origin(index, _same) for index in range(len(inputs.leaves))])
    move = channel_move(source, target)
    ranks = {
        len(call.entering.shape)
        for call in run.order
        if call.entering and call.unit.kind in {*CONVOLUTIONS, "batch norm", "group norm", "prelu"}
    }
    is_image = [(_is_float(x) or _is_picture(x)) and x.ndim in ranks - {0, 1, 2} for x in inputs.leaves]
    if not move or not any(is_image):
        return [plain]
    return [Mirror(inputs, [Origin(i, move if moves else _same) for i, moves in enumerate(is_image)]), plain]


def _changes(x: Array, y: Array, move: Callable[[Array], Array] | None) -> Iterator[Callable[[Array], Array]]:
    yield from filter(None, (move, _same))
    for order in itertools.permutations(range(x.ndim)) if x.ndim == y.ndim <= 5 else ():
        yield partial(np.transpose, axes=order)
    yield lambda x: x.reshape(y.shape)


def given_mirror(inputs: Inputs, given: Inputs, source: Model, target: Model) -> Mirror:
    """Finds which of the target's inputs are the source's, with their axes in another order."""
    move, origins = channel_move(source, target), list[Origin | None]()
    for y in given.leaves:
        taken = {origin.leaf for origin in origins if origin}
        found = (
            Origin(index, change)
            for index, x in sorted(enumerate(inputs.leaves), key=lambda pair: pair[0] in taken)
            if isinstance(x, np.ndarray) and isinstance(y, np.ndarray) and x.size == y.size
            for change in _changes(x, y, move)
            if change(x).shape == y.shape and np.allclose(as_numbers(change(x)), as_numbers(y), 1e-6, 0, True)
        )
        origins.append(next(found, None))
    orders = [getattr(origin.change, "keywords", {}).get("axes", ()) for origin in origins if origin]
    return Mirror(given, origins, any(order[:2] == (1, 0) for order in orders))


def _is_picture(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == np.uint8 and x.ndim > 2


def _is_mask(inputs: Inputs, index: int) -> bool:
    """Frameworks agree on what a mask means only for the values that it is meant to have."""
    x, first = as_numbers(inputs.leaves[index]), inputs.leaves[0]
    if not np.isfinite(x).all() or "mask" in path_of(inputs.skeleton, index).lower():
        return True
    low, high = x.min(), x.max()
    if low == high:
        beside = not _is_float(first) or first.ndim > x.ndim
        return bool(index and low == 1 and beside and x.shape == tuple(first.shape[: x.ndim]))
    return bool(index and ((x == low) | (x == high)).all())


def _vocabularies(inputs: Inputs, run: Run) -> dict[int, int]:
    """For each input that goes straight into an embedding, the rows of that."""
    found: dict[int, int] = {}
    for call in run.order:
        if call.entering and (ids := call.entering.ids) is not None:
            rows = call.unit.pieces["weight"].shape[0]
            same = [
                index
                for index, x in enumerate(inputs.leaves)
                if isinstance(x, np.ndarray)
                and x.dtype != bool
                and x.size == ids.size
                and any(np.array_equal(x.ravel(), y.ravel()) for y in (ids, ids.T))
                and "mask" not in path_of(inputs.skeleton, index).lower()
            ]
            if same:
                index = min(same, key=found.__contains__)
                found[index] = min(rows, found.get(index, rows))
    return found


def _random_like(x: Array, generator: np.random.Generator, is_positive: bool) -> Array:
    values = as_numbers(x)
    low, high = float(values.min()), float(values.max())
    if low == high:
        made = generator.uniform(0.1, 0.9, x.shape) if is_positive else generator.standard_normal(x.shape)
    elif low >= 0 or is_positive:  # which the model may rely on
        made = generator.uniform(low, max(high, 0.9), x.shape)
    else:
        made = generator.normal(values.mean(), max(values.std(), 1), x.shape)
    return np.asarray(made).astype(x.dtype)


def varied(inputs: Inputs, run: Run, free: set[int]) -> Iterator[Inputs]:
    """Random inputs of the same shapes, to be tried in turn. Only the leaves in `free` are changed."""
    generator, vocabularies = np.random.default_rng(0), _vocabularies(inputs, run)

    def vary(index: int, x: Any, is_positive: bool) -> Any:
        if index not in free or not isinstance(x, np.ndarray) or not x.size:
            return x
        if index in vocabularies:
            rows = min(vocabularies[index], 1 << (8 * x.itemsize - 1) if x.dtype.kind in "iu" else 256)
            ids = generator.integers(min(1, rows - 1), rows, x.shape).astype(x.dtype)
            # A mask among the other inputs may mark the padding, which usually has the lowest id.
            return np.where(x == x.min(), x, ids) if x.min() < x.max() and x.min() <= 1 else ids
        if _is_picture(x):
            return generator.integers(0, 256, x.shape, np.uint8)
        return _random_like(x, generator, is_positive) if _is_float(x) and not _is_mask(inputs, index) else x

    for is_positive in (False, True):
        leaves = _each_once(partial(vary, is_positive=is_positive), inputs.leaves)
        if not all(map(operator.is_, leaves, inputs.leaves)):
            yield replace(inputs, leaves=leaves)


def enlarged(inputs: Inputs, source: Model, free: set[int], extra: int) -> Inputs:
    """With `extra` more positions along each axis of its images."""

    def grow(index: int, x: Any) -> Any:
        if index not in free or not (_is_float(x) or _is_picture(x)):
            return x
        spatial = range(2, x.ndim) if source.is_channels_first else range(1, x.ndim - 1)
        return np.pad(x, [(0, extra * (axis in spatial)) for axis in range(x.ndim)], "wrap")

    return replace(inputs, leaves=_each_once(grow, inputs.leaves))


def lengthened(inputs: Inputs) -> Inputs | None:
    """With three steps for each sequence of one, which says nothing of attention or of a recurrence."""

    def grow(index: int, x: Any) -> Any:
        is_sequence = isinstance(x, np.ndarray) and x.ndim == (3 if _is_float(x) else 2)
        return x.repeat(3, 1) if is_sequence and x.shape[1] == 1 else x

    leaves = _each_once(grow, inputs.leaves)
    return None if all(map(operator.is_, leaves, inputs.leaves)) else replace(inputs, leaves=leaves)
