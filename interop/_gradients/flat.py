"""One run of a wrapped function, from a list of the callee's tensors to a list of its dense ones."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropTypeError
from interop._convert.calls import spec
from interop._convert.narrowing import narrowing_of
from interop._convert.sources import source_of, tensor_source
from interop._core import to
from interop._gradients.flax import Watch, variables_in
from interop._gradients.handover import Side, is_inexact
from interop._gradients.handwritten import with_scalars_as_arrays
from interop._gradients.hidden import check_hidden
from interop._gradients.keepsakes import Keepsakes, running
from interop._gradients.reruns import random_state
from interop._trees.walk import fill, map_leaves, path_of, take_leaves


class Flat:
    __slots__ = (
        *("call", "constants", "foreign", "keepsakes", "random", "recording", "skeleton", "untraced"),
        *("keeps_numbers", "stopped", "updates"),
    )

    def __init__(self, call: Any, constants: dict[int, Any], recording: bool, keeps_numbers: bool) -> None:
        """A compiled program `keeps_numbers` as Python's own, since `out=` gives their dtypes."""
        self.call, self.constants, self.recording = call, constants, recording
        self.keeps_numbers = keeps_numbers
        self.foreign: dict[int, Any] = {}  # its other tensors, by index
        self.skeleton: Tree = None
        # The real or complex ones that have no path to the inputs: on purpose, and perhaps by accident.
        self.stopped, self.untraced = list[int](), list[int]()
        self.keepsakes, self.updates = Keepsakes(), dict[int, Any]()
        self.random = random_state(call.function.callee) if recording else None

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        call, function = self.call, self.call.function
        args, kwargs = fill(call.arguments, call.leaves(tensors, self.constants))
        watch, outer = Watch(variables_in((args, kwargs))), running.set(self.keepsakes)
        try:
            results = function.fn(*args, **kwargs)
        finally:
            running.reset(outer)
        self.updates = watch.updates()
        if function.vjp:
            results = to(with_scalars_as_arrays(results), function.callee.name)
        return self._split(results)

    def with_foreign(self, own: Sequence[Any]) -> list[Any]:
        return merged(own, self.foreign)

    def _split(self, results: Tree) -> list[Tensor]:
        function = self.call.function
        callee, own = function.callee, []
        tensors, self.skeleton, others = take_leaves(results, tensor_source)
        if self.recording and any(isinstance(leaf, float | complex | np.inexact) for leaf in others):
            has_real = self.keeps_numbers or any(is_inexact(spec(x).dtype) for x in tensors)
            results = map_leaves(
                partial(_as_tensor, caller=self.call.caller, spares_python=has_real), results
            )
            tensors, self.skeleton, others = take_leaves(results, tensor_source)
        check_hidden(results, others, self.call.caller, "result", recording=self.recording)
        gradients = callee.gradients if self.recording and not function.vjp else None
        state, self.keepsakes.state = self.keepsakes.state, {}
        for index, x in enumerate(tensors):
            is_callees = source_of(x) is callee.loaded
            is_traced = is_callees and gradients and gradients.tracks(x)
            if is_callees and callee.is_dense(x):
                own.append(x)
                if gradients and id(x) in state:
                    self.stopped.append(index)
                elif gradients and not is_traced and is_inexact(callee.dtype_of(x)):
                    may_be_lost = gradients.reading_methods or gradients.omits_derivatives
                    (self.untraced if may_be_lost else self.stopped).append(index)
            elif is_traced:
                raise InteropTypeError(
                    f"result{path_of(self.skeleton, index)} is sparse and has a gradient, which crosses "
                    "frameworks only for dense tensors.",
                    "Return it dense, or as its values and indices.",
                )
            else:
                self.foreign[index] = x
                self.untraced += [index] if self.recording and is_inexact(spec(x).dtype) else []
        return own


def _as_tensor(leaf: Any, caller: Side, spares_python: bool) -> Any:
    """A number would have no gradient and give no error. Beside a real tensor, Python's own is meant so."""
    if isinstance(leaf, np.inexact):
        return np.asarray(leaf)
    if spares_python or not isinstance(leaf, float | complex):
        return leaf
    wide = np.asarray(leaf)
    narrowing = narrowing_of(wide.dtype.name, caller.loaded)
    return wide.astype(narrowing.narrow) if narrowing else wide


def merged(others: Sequence[Any], placed: dict[int, Any]) -> list[Any]:
    """`placed` at their indices, and `others` in order between them."""
    rest = iter(others)
    return [placed[index] if index in placed else next(rest) for index in range(len(others) + len(placed))]
