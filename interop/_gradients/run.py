"""One run of a wrapped function, from a list of the callee's tensors to a list of its dense ones."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.devices import is_host
from interop._base.errors import InteropTypeError
from interop._convert import classify, spec
from interop._core import to
from interop._gradients.handover import Side, check_hidden, host_side, is_inexact, side_of
from interop._gradients.inputs import Outline, TracedSparse, is_tensor, variables_in
from interop._gradients.reruns import random_state, repeatable
from interop._integrations.flax import VariableWatch
from interop._protocol.gradients import Pullback, Subset
from interop._protocol.registry import backend_named, backend_of_type
from interop._trees.walk import Slot, map_leaves, path_of, take_leaves

_NUMBERS = float, complex, np.inexact
_ONE_TENSOR = Outline(Slot(0), Subset([True]), [])


class Function(NamedTuple):
    """What was given to `wrap`."""

    fn: Callable[..., Any]
    backend: str
    out: Any
    vjp: Callable[..., Any] | None
    batched: bool
    # Those that are known to get zeros, each as the inputs that are wanted and its own index.
    constant_results: set[tuple[Subset, int]]

    @property
    def callee(self) -> Side:
        """Loaded by the first call, so that until then the framework can still be configured."""
        return side_of(backend_named(self.backend))

    @property
    def name(self) -> str:
        return str(getattr(self.fn, "__name__", type(self.fn).__name__))


class Call(NamedTuple):
    """It keeps none of the caller's inputs, which may be tracers or may come to depend on the outputs."""

    function: Function
    caller: Side
    arguments: Outline

    @contextmanager
    def again(self, random: Any) -> Iterator["Call"]:
        """The same call for extra runs, each of which starts from that random state."""
        with repeatable(self.function.fn, self.function.callee, random) as fn:
            yield self._replace(function=self.function._replace(fn=fn))


class Keepsakes(list[Callable[[], None]]):
    """Clean-ups, which wait while anyone who may still differentiate the call holds this."""

    def __del__(self) -> None:
        for clean_up in self:
            clean_up()


class Run:
    """A call with its inputs. Calling it runs the function, and notes all else that the function gave."""

    results: Outline

    def __init__(
        self, call: Call, inputs: Sequence[Tensor], wanted: Subset, lent_from: str | None = None
    ) -> None:
        """A compiled program's inputs are `lent_from` its device, as host arrays that last only this call."""
        self.call, self.inputs, self.wanted, self.lent_from = call, inputs, wanted, lent_from
        self.callee, self.side = call.function.callee, host_side() if lent_from else call.caller
        self.is_recorded = any(wanted)
        # The function gets its inputs where an eager call would have put them.
        on_gpu = (
            lent_from
            and lent_from != "cpu"
            and not is_host(lent_from)
            and self.callee.adapter.has_device(lent_from)
        )
        self._device = lent_from if on_gpu else None
        self._arguments = call.arguments
        self.random = random_state(self.callee) if self.is_recorded else None
        self.keeps_numbers = bool(lent_from)  # as Python's own, since `out=` gives their dtypes
        # The real or complex results that have no path to the inputs: on purpose, and perhaps by accident.
        self.stopped: list[int] = []
        self.doubtful: list[int] = []
        self.state: dict[int, Tensor] = {}  # the results that a module has marked, by identity
        self.updates: dict[int, Tensor] = {}  # of the Flax variables among the arguments
        self.keepsakes = Keepsakes()

    def take(self, x: Tensor) -> Tensor:
        """One of the inputs, for the callee."""
        return self.callee.take(x, None, self._device, copy=bool(self.lent_from))

    def arguments(self) -> Outline:
        """With the callee's constants. They are made late, as it may record only what its own mode made."""
        if self._arguments is self.call.arguments and (constants := self._arguments.constants):
            self._arguments = self._arguments._replace(constants=list(map(self._take_constant, constants)))
        return self._arguments

    def _take_constant(self, x: Any) -> Tensor:
        if isinstance(x, TracedSparse):
            return self.callee.take(x.rebuild(*map(self.side.values_of, self.inputs[x.arrays])), copy=True)
        # Nothing notices a change to a constant before the backward pass, so that gets its own.
        is_foreign = classify(x, numeric=True) is not self.callee.loaded
        return self.callee.take(x, copy=self.is_recorded and is_foreign)

    def vjp(self, take: Callable[[Tensor], Tensor] | None = None) -> tuple[list[Tensor], Pullback | None]:
        """The callee's dense outputs, and its pull-back to the wanted inputs. `take` may change those."""
        # The other inputs are made inside, since a framework may record only what is made in its own mode.
        if not self.is_recorded:
            return self.callee.vjp(lambda _: self(list(map(self.take, self.inputs))), [])
        fn = self.wanted.bind(self, self.inputs, self.take)
        return self.callee.vjp(fn, list(map(take or self.take, self.wanted.pick(self.inputs))))

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        function = self.call.function
        args, kwargs = self.arguments().fill(tensors)
        watch = VariableWatch(variables) if (variables := variables_in((args, kwargs))) else None
        outer = _running.set(self)
        try:
            results = function.fn(*args, **kwargs)
        finally:
            _running.reset(outer)
        self.updates = watch.updates() if watch else {}
        if function.vjp:
            # NumPy reduces to a scalar, which would otherwise pass as a plain number and have no gradient.
            results = map_leaves(lambda x: np.asarray(x) if isinstance(x, _NUMBERS) else x, results)
            results = to(results, self.callee.name)
        return self._split(results)

    def _split(self, results: Tree) -> list[Tensor]:
        callee, caller = self.callee, self.call.caller
        if backend_of_type(type(results)) is callee.loaded and callee.adapter.is_plain(results):
            return self._note_results([results], _ONE_TENSOR)
        tensors, skeleton, others = take_leaves(results, is_tensor)
        if self.is_recorded and any(isinstance(leaf, _NUMBERS) for leaf in others):
            has_real = self.keeps_numbers or any(is_inexact(spec(x).dtype) for x in tensors)
            results = map_leaves(lambda leaf: _as_tensor(leaf, caller, spares_python=has_real), results)
            tensors, skeleton, others = take_leaves(results, is_tensor)
        check_hidden(results, others, caller, "result", recording=self.is_recorded)
        own = Subset([classify(x) is callee.loaded and callee.is_dense(x) for x in tensors])
        return self._note_results(tensors, Outline(skeleton, own, own.drop(tensors)))

    def _note_results(self, tensors: list[Tensor], results: Outline) -> list[Tensor]:
        self.results = results
        if self.is_recorded:
            for index, x in enumerate(tensors):
                self._note_missing_gradient(index, x)
        self.state = {}
        return results.passed.pick(tensors)

    def _note_missing_gradient(self, index: int, x: Tensor) -> None:
        gradients = None if self.call.function.vjp else self.callee.gradients
        if not self.results.passed[index]:
            if gradients and classify(x) is self.callee.loaded and gradients.tracks(x):
                raise InteropTypeError(
                    f"result{path_of(self.results.skeleton, index)} is sparse and has a gradient, which "
                    "crosses frameworks only for dense tensors.",
                    "Return it dense, or as its values and indices.",
                )
            self.doubtful += [index] if is_inexact(spec(x).dtype) else []
        elif gradients and id(x) in self.state:
            self.stopped.append(index)
        elif gradients and not gradients.tracks(x) and is_inexact(self.callee.dtype_of(x)):
            may_be_lost = gradients.reading_methods or gradients.omits_derivatives
            (self.doubtful if may_be_lost else self.stopped).append(index)


def _as_tensor(leaf: Any, caller: Side, spares_python: bool) -> Any:
    """A number would have no gradient and give no error. Beside a real tensor, Python's own is meant so."""
    if isinstance(leaf, np.inexact):
        return np.asarray(leaf)
    if spares_python or not isinstance(leaf, float | complex):
        return leaf
    wide = np.asarray(leaf)
    narrowing = caller.narrowing_of(wide.dtype.name)
    return wide.astype(narrowing.narrow) if narrowing else wide


_running: ContextVar[Run | None] = ContextVar("running", default=None)


def after_derivatives(clean_up: Callable[[], None]) -> None:
    """Within one framework the graph is not ours to follow, so there it is never called."""
    if run := _running.get():
        run.keepsakes.append(clean_up)


def mark_as_state(tensors: Iterable[Tensor]) -> None:
    """As results, these stay out of the caller's graph, which would otherwise grow from step to step."""
    if run := _running.get():
        run.state.update((id(x), x) for x in tensors)
