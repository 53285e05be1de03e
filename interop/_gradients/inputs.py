"""Finds the tensors among a call's arguments, and from them the calling framework."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropTypeError
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert import classify, describe
from interop._core import LoadedBackend
from interop._gradients.handover import Side, check_hidden, host_side, ragged_error, side_of
from interop._integrations import flax
from interop._protocol.gradients import Subset
from interop._protocol.registry import backend_of_type
from interop._trees.containers import PLAIN_TYPES
from interop._trees.walk import SparingWalk, fill, path_of, take_leaves


def is_tensor(leaf: Any) -> bool:
    if type(leaf) is Ragged:
        raise ragged_error()
    return classify(leaf, numeric=True) is not None


class Outline(NamedTuple):
    """A call's arguments or results, without the dense tensors that the frameworks pass to each other."""

    skeleton: Tree  # with a Slot for every tensor
    passed: Subset  # of the Slots
    constants: list[Any]  # for the other Slots

    def leaves(self, tensors: Sequence[Any]) -> list[Any]:
        return self.passed.merge(tensors, self.constants)

    def fill(self, tensors: Sequence[Any]) -> Tree:
        return fill(self.skeleton, self.leaves(tensors) if self.constants else tensors)


class TracedSparse(NamedTuple):
    """A sparse argument that has no values yet, and so travels as its arrays."""

    arrays: slice  # among the inputs, where they follow the dense arguments
    rebuild: Callable[..., Any]
    spec: Spec


class Arguments:
    """`skeleton` is (args, kwargs) with a Slot for each tensor."""

    __slots__ = ("backends", "caller", "skeleton", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], callee: Side) -> None:
        self.tensors, self.skeleton, others = take_leaves((args, kwargs), is_tensor)
        if any(type(leaf) not in PLAIN_TYPES for leaf in others):
            check_hidden({"args": args, "kwargs": kwargs}, others, callee, "call")
        if not self.tensors:  # NumPy's scalars are numbers beside tensors, and otherwise the call's tensors
            scalars, self.skeleton, _ = take_leaves(self.skeleton, lambda leaf: isinstance(leaf, np.number))
            self.tensors = list(map(np.asarray, scalars))
        self.backends = cast("list[LoadedBackend]", list(map(classify, self.tensors)))
        for index, backend in enumerate(self.backends):
            if not backend.name:
                self.tensors[index], self.backends[index] = _unbox(self.tensors[index], backend)
        self.caller = self._find_caller(callee)

    def _find_caller(self, callee: Side) -> Side:
        backends = self.backends
        if not backends:
            return callee
        if backends[0].name and backends.count(backends[0]) == len(backends):
            return side_of(backends[0])
        host = host_side()
        bystanders, named = (host.loaded, callee.loaded), (loaded for loaded in backends if loaded.name)
        others = [side_of(loaded) for loaded in dict.fromkeys(named) if loaded not in bystanders]
        others = [side for side in others if side.gradients] or others
        if len(others) > 1:
            one, other = (
                f"{self.name(backends.index(side.loaded))} is a {side.name} tensor" for side in others[:2]
            )
            raise InteropTypeError(
                f"The arguments mix frameworks: {one} and {other}, so it is not clear which is calling.",
                "Convert one with interop.to, which leaves its gradient behind.",
            )
        return others[0] if others else callee if callee.loaded in backends else host

    def name(self, index: int) -> str:
        path = path_of(self.skeleton, index)
        return ("args" if path.startswith("[0]") else "kwargs") + path[len("[0]") :]

    def split(self, callee: Side) -> tuple[list[Tensor], Outline]:
        """The inputs of the caller's operation, and what is left without them."""
        caller, constants = self.caller, []
        pairs = zip(self.tensors, self.backends, strict=True)
        passed = Subset([loaded is caller.loaded and caller.is_dense(x) for x, loaded in pairs])
        inputs = passed.pick(self.tensors)
        for index, x in passed.drop(enumerate(self.tensors)):
            gradients = caller.gradients if self.backends[index] is caller.loaded else None
            if gradients and (traced := gradients.traced_sparse(x, self._sparse_error(index))):
                arrays = slice(len(inputs), len(inputs) + len(traced[0]))
                constants.append(TracedSparse(arrays, traced[1], describe(x, caller.loaded)))
                inputs += traced[0]
            else:
                self._require_constant(index, callee)
                constants.append(x)
        return inputs, Outline(self.skeleton, passed, constants)

    def _sparse_error(self, index: int) -> InteropTypeError:
        return InteropTypeError(
            f"{self.name(index)} is sparse and needs a gradient, which crosses frameworks only for dense "
            "tensors.",
            "Pass its values and indices as two arguments, or stop its gradient.",
        )

    def _require_constant(self, index: int, callee: Side) -> None:
        x, loaded, caller = self.tensors[index], self.backends[index], self.caller
        if loaded is caller.loaded and caller.gradients and caller.gradients.tracks(x):
            raise self._sparse_error(index)
        if loaded is callee.loaded and callee.gradients and describe(x, loaded).requires_grad:
            raise InteropTypeError(
                f"{self.name(index)} is a {callee.name} tensor that requires a gradient, but the caller is "
                f"{caller.name}, so it would get none.",
                f"Pass it as a {caller.name} tensor, or detach it.",
            )

    def cloned(self) -> Any:
        """(args, kwargs) for a function in the caller's own framework."""
        side = self.caller
        clones = [
            side.gradients.clone(x) if side.gradients and loaded is side.loaded else side.take(x)
            for x, loaded in zip(self.tensors, self.backends, strict=True)
        ]
        return fill(self.skeleton, clones)


def _unbox(leaf: Any, source: LoadedBackend) -> tuple[Any, LoadedBackend]:
    """Layer libraries box a weight in their own variable. Read as an array, it would lose its gradient."""
    value = getattr(leaf, "value", None)
    loaded = backend_of_type(type(value))
    return (value, loaded) if loaded and side_of(loaded).gradients else (leaf, source)


class _VariableSearch(SparingWalk):
    def __init__(self, variable_type: type) -> None:
        self.variable_type, self.found = variable_type, list[Any]()

    def children(self, node: Any) -> dict[Any, Any] | None:
        return None if isinstance(node, self.variable_type) else super().children(node)

    def leaf(self, node: Any) -> None:
        if isinstance(node, self.variable_type):
            self.found.append(node)

    def rebuild(self, node: Any, items: dict[Any, Any]) -> None:
        """Nothing is made."""


def variables_in(tree: Tree) -> list[Any]:
    """Flax's. The function gets copies of them, so what it assigns has to be written back."""
    if not (variable_type := flax.variable_type()):
        return []
    search = _VariableSearch(variable_type)
    search.run(tree, opens_builtins=True)
    return search.found
