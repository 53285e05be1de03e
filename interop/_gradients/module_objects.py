"""A torch or Paddle module as a pure function. Each call runs on a copy that holds the given tensors."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropError, InteropGradientError, InteropTypeError
from interop._base.object_copies import Change, ObjectCopier
from interop._core import to
from interop._gradients.handover import Side, side_of
from interop._gradients.reruns import drawing_from, random_state, repeats
from interop._gradients.run import after_derivatives
from interop._protocol.modules import Module, ModuleObjects
from interop._protocol.registry import backend_named
from interop._trees.hidden import hidden_tensors
from interop._trees.walk import flatten, map_leaves

_FAR = 1_000_003  # calls, for a counter that matters only after many
_TABLE = 1 << 20  # bytes. A larger NumPy array is shared, but cannot be written.
# By module, the attributes that a call changes and the next one does not depend on.
_harmless: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


def open_objects(module: Any, backend: str, objects: ModuleObjects) -> Module:
    tensors, trainable = objects.named(module), objects.trainable(module)

    def call(params: dict[str, Any], state: dict[str, Any], args: Any, kwargs: Any) -> tuple[Any, ...]:
        params = {name: objects.as_weight(x) for name, x in params.items()}
        given = [*params.values(), *_tensors_in((args, kwargs), objects)]
        copy = _Copy(module, objects, params, state)
        before = objects.checksums(list(params.values()))
        result = copy.module(*args, **kwargs)
        after = objects.named(copy.module)
        _require_unchanged(params, after, before, objects)
        if stale := objects.reached(_tensors_in(result, objects), given, tensors):
            raise InteropGradientError(
                f"{type(module).__name__} used its own {stale[0]} in place of the given one, through a "
                "global variable, a compiled part, or a view that it made earlier.",
                "Reach the weight through `self` in every call, and compile only the result of functional.",
            )
        if lost := [name for name in state if name not in after]:
            raise _unreturned(f"removed or tied its {lost[0]}", "Give it new values instead.")
        changed = {change.name for change in copy.changes()} - _harmless.get(module, set())
        if changed and before is not None:
            _require_no_memory(copy, side_of(backend_named(backend)), (args, kwargs), changed)
            _harmless.setdefault(module, set()).update(changed)
        return result, {name: objects.clone(objects.detached(after[name])) for name in state}

    params = {name: x for name, x in tensors.items() if name in trainable}
    return Module(params, {name: x for name, x in tensors.items() if name not in trainable}, call)


class _Copy:
    """A copy of a module, and what a call has done to it."""

    def __init__(
        self, module: Any, objects: ModuleObjects, params: dict[str, Tensor], state: dict[str, Tensor]
    ) -> None:
        self.original, self.objects, self.params, self.state = module, objects, params, state
        self._copies: list[tuple[str, Any, Any]] = []  # of arrays that are neither weights nor buffers
        parts, own = objects.parts(module), objects.named(module)
        if compiled := [part for part in parts if not objects.is_copyable(part)]:
            raise InteropTypeError(
                f"functional cannot give other weights to a {type(compiled[0]).__name__}, which is compiled.",
                "Pass the module that it was compiled from.",
            )
        # The module writes to its state, and may keep it for the backward pass.
        given = params | {name: objects.clone(objects.detached(x)) for name, x in state.items()}
        identities, copies = set(map(id, parts)), self._copies

        def copy_array(leaf: Any, name: str) -> Any:
            if isinstance(leaf, objects.tensor_type):
                copies.append((name, leaf, new := objects.clone(leaf)))
            elif type(leaf) is np.ndarray and leaf.nbytes <= _TABLE:
                copies.append((name, leaf, new := leaf.copy()))
            elif type(leaf) is np.ndarray:
                (new := leaf.view()).flags.writeable = False
            else:
                new = leaf
            return new

        replacements = {id(own[name]): x for name, x in given.items()}
        self.copier = ObjectCopier(lambda node: id(node) in identities, copy_array, replacements)
        self.module = self.copier.of(module)
        after_derivatives(self.copier.dissolve)

    def changes(self) -> list[Change]:
        """Those that are not returned as the new state."""
        returned = {id(x) for name, x in self.objects.named(self.module).items() if name in self.state}
        found = [change for change in self.copier.changes() if id(change.new) not in returned]
        for name, old, new in self._copies:
            if isinstance(old, np.ndarray):
                is_same = old.tobytes() == new.tobytes()
            else:
                sums = self.objects.checksums([old, new])
                is_same = sums is None or sums[0] == sums[1]
            found += [] if is_same else [Change(name, None, None, old, new)]
        return found


def _tensors_in(tree: Tree, objects: ModuleObjects) -> list[Tensor]:
    return [leaf for leaf in flatten(tree) if isinstance(leaf, objects.tensor_type)]


def _unreturned(action: str, remedy: str) -> InteropError:
    return InteropGradientError(f"The module {action}, and functional has no way to return that.", remedy)


def _require_unchanged(
    params: dict[str, Tensor], after: dict[str, Tensor], before: list[Any] | None, objects: ModuleObjects
) -> None:
    sums = objects.checksums(list(params.values()))
    kept = set(map(id, after.values()))
    for index, (name, x) in enumerate(params.items()):
        if id(x) not in kept or (before and sums and before[index] != sums[index]):
            raise _unreturned(
                f"changed its trainable weight {name} during the call",
                "Make that change to params after each optimiser step, or freeze the weight so that it is "
                "part of the state.",
            )


def _values_in(value: Any) -> list[Any]:
    found = [x for leaf in flatten(value) for x in hidden_tensors([leaf])]
    return [to(x, "numpy", layout="dense") for x in found]


def _same(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return len(before) == len(after) and all(map(repeats, before, after))


def _require_no_memory(copy: _Copy, side: Side, call: Tree, names: set[str]) -> None:
    """Chains some calls as the module itself would, and raises if its other attributes make a difference."""
    objects, state, random = copy.objects, copy.state, random_state(side)

    def following(module: Any) -> tuple[_Copy, list[Any]]:
        later = _Copy(module, objects, copy.params, state)
        args, kwargs = map_leaves(
            lambda x: objects.clone(x) if isinstance(x, objects.tensor_type) else x, call
        )
        with drawing_from(side, random):
            result = later.module(*args, **kwargs)
        after = objects.named(later.module)
        return later, _values_in([result, [after[name] for name in state]])

    first, expected = following(copy.original)
    with suppress(Exception):  # a later call that fails has also depended on them
        second, found = following(first.module)
        changes = second.changes()
        counters = [c for c in changes if {type(c.old), type(c.new)} <= {int, float} and c.old != c.new]
        growing = [c for c in changes if not _same(_values_in(c.old), _values_in(c.new))]
        names = {change.name for change in growing or counters} or names
        for counter in counters:
            counter.holder[counter.key] += (counter.new - counter.old) * _FAR
        late = following(second.module)[1] if counters else found
        if not growing and _same(expected, found) and _same(expected, late):
            return
    raise _unreturned(
        f"keeps state in {', '.join(sorted(names)[:3])} from one call to the next",
        "Register it as a buffer, so that it is part of the state, or pass it as an argument.",
    )
