"""One call of a wrapped function: the Operation that joins the caller's primitive to the callee's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from interop._base.aliases import Tensor, Tree
from interop._base.devices import is_host
from interop._base.errors import InteropGradientError, InteropTypeError
from interop._convert.calls import spec
from interop._convert.exports import host_array
from interop._convert.sources import tensor_source
from interop._core import to
from interop._gradients.arguments import TracedSparse
from interop._gradients.checkpoints import Outcome, find_checkpoints, run_in_checkpoint
from interop._gradients.derivatives import Derivatives
from interop._gradients.flat import Flat, merged
from interop._gradients.handover import Side, give_back, place_of_results, side_of
from interop._gradients.handwritten import pullback_of
from interop._gradients.recording import Recording
from interop._gradients.reruns import random_state, repeatable
from interop._gradients.staged import StagedCall, declared_results
from interop._protocol.gradients import Pullback
from interop._protocol.registry import backend_named
from interop._trees.walk import fill


class Function(NamedTuple):
    """What was given to `wrap`."""

    fn: Callable[..., Any]
    backend: str
    out: Any
    vjp: Callable[..., Any] | None
    batched: bool
    # Those that are known to get zeros, each as the inputs that are wanted and then its own index.
    constant_results: set[tuple[int, ...]]

    @property
    def callee(self) -> Side:
        """Loaded by the first call, so that until then the framework can still be configured."""
        return side_of(backend_named(self.backend))

    @property
    def name(self) -> str:
        return str(getattr(self.fn, "__name__", type(self.fn).__name__))


class Call:
    """It keeps none of the caller's inputs, which may be tracers or may come to depend on the outputs."""

    __slots__ = ("arguments", "caller", "constants", "function", "results", "sparse", "stopped", "updates")

    def __init__(
        self,
        function: Function,
        caller: Side,
        arguments: Any,
        constants: dict[int, Any],
        sparse: Sequence[TracedSparse],
    ) -> None:
        """The arrays of the `sparse` arguments are the last inputs."""
        self.function, self.caller, self.arguments = function, caller, arguments
        self.constants, self.sparse = constants, sparse
        self.results: Any = None  # the skeleton, once the function has run or been staged
        self.stopped: Sequence[int] = ()  # the results that are known to have no gradient
        self.updates: dict[int, Any] = {}  # of the Flax variables among the arguments

    @property
    def batched(self) -> bool:
        return self.function.batched

    def forward(
        self, inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], "_Pullback | None"]:
        def run() -> Outcome:
            skeleton, outputs, recording = self.run(inputs, wanted, self.caller)
            return skeleton, outputs, _Pullback(recording) if recording else None

        visit, function = find_checkpoints(self.caller, Flat.__call__.__code__), self.function
        self.results, outputs, pullback = (
            run_in_checkpoint(visit, run, wanted, self.caller, function.callee, function.name)
            if visit
            else run()
        )
        self.stopped = pullback.recording.stopped if pullback else ()
        return outputs, pullback

    @contextmanager
    def again(self, random: Any) -> Iterator["Call"]:
        function = self.function
        with repeatable(function.fn, function.callee, random) as fn:
            yield Call(function._replace(fn=fn), self.caller, self.arguments, self.constants, self.sparse)

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> StagedCall:
        visit = find_checkpoints(self.caller, Flat.__call__.__code__)
        if visit and isinstance(visit.earlier, StagedCall):
            staged, self.results = visit.earlier, visit.earlier.skeleton
            staged.must_repeat = False
        else:
            staged = self._stage(inputs, have_values)
            staged.must_repeat = visit is not None  # unless its second run is traced, and reuses this one
        if visit:
            visit.note(staged if visit.keeps_results else None)
        return staged

    def _try_out(self, inputs: Sequence[Tensor]) -> Tree:
        with self.again(random_state(self.function.callee)) as call:
            skeleton, outputs, _ = call.run(inputs, [False] * len(inputs), self.caller)
        return fill(skeleton, list(map(spec, outputs)))

    def _stage(self, inputs: Sequence[Tensor], have_values: bool) -> StagedCall:
        function = self.function
        if function.out is None and not have_values:
            raise InteropTypeError(
                f"{function.name} is being traced by {self.caller.name}, so it cannot be run to learn the "
                "shapes and dtypes of its results.",
                "Give them to interop.wrap as out=: a Spec, a container of Specs, or a function that takes "
                "the arguments' Specs and returns those.",
            )
        out = self._try_out(inputs) if function.out is None else function.out
        if callable(out):
            constants = {index: spec(x) for index, x in self.constants.items()}
            constants |= {argument.slot: argument.spec for argument in self.sparse}
            args, kwargs = fill(self.arguments, self.leaves([spec(x) for x in inputs], constants))
            out = out(*args, **kwargs)
        self.results, declared = declared_results(out, self.caller)
        return StagedCall(self, len(inputs), self.results, declared)

    def leaves(self, inputs: Sequence[Any], constants: dict[int, Any]) -> list[Any]:
        return merged(
            inputs[: len(inputs) - sum(x.arrays for x in self.sparse)] if self.sparse else inputs, constants
        )

    def prepare(
        self, inputs: Sequence[Tensor], lent_from: str | None, recording: bool = True
    ) -> tuple[list[Tensor], Flat]:
        """A compiled program's inputs are `lent_from` its device, as host arrays that last only this call."""
        callee = self.function.callee
        # Nothing notices a change to a constant before the backward pass, so that gets its own.
        constants = {
            index: callee.take(x, copy=recording and tensor_source(x) is not callee.loaded)
            for index, x in self.constants.items()
        }
        end = len(inputs)
        for argument in reversed(self.sparse):
            arrays, end = map(host_array, inputs[end - argument.arrays : end]), end - argument.arrays
            constants[argument.slot] = callee.take(argument.rebuild(*arrays), copy=True)
        # The function gets them where an eager call would have put them.
        on_gpu = lent_from and not is_host(lent_from) and callee.adapter.has_device(lent_from)
        taken = [callee.take(x, None, lent_from if on_gpu else None, copy=bool(lent_from)) for x in inputs]
        return taken, Flat(self, constants, recording, bool(lent_from))

    def run(
        self, inputs: Sequence[Tensor], wanted: Sequence[bool], side: Side, *, lent_from: str | None = None
    ) -> tuple[Any, list[Any], Recording | None]:
        """The results' skeleton, its tensors and the recording."""
        callee, is_wanted = self.function.callee, any(wanted)
        taken, flat = self.prepare(inputs, lent_from, is_wanted)
        if self.function.vjp:
            own, pullback = self._run_by_hand(self.function.vjp, flat, taken, wanted)
        elif callee.gradients:
            own, pullback = callee.gradients.vjp(flat, taken, wanted)
        else:
            own, pullback = flat(taken), self._refuse
        if flat.updates and lent_from:
            raise InteropGradientError(
                f"{self.function.name} changed a Flax variable among its arguments, which a compiled program "
                "cannot write back.",
                "Use interop.functional, or pass the state from nnx.split and return the new one.",
            )
        self.updates = flat.updates
        device, recording = place_of_results(inputs, side, callee), None
        outputs = [give_back(own, index, callee, side, pullback, None, device) for index in range(len(own))]
        if is_wanted and pullback:
            forms = [side.form_of(x) if want else None for x, want in zip(inputs, wanted, strict=True)]
            recording = Recording(self, flat, pullback, forms, own)
        copies = {index: to(x, side.name, device=device, copy=True) for index, x in flat.foreign.items()}
        return flat.skeleton, merged(outputs, copies), recording

    def _run_by_hand(
        self, vjp: Callable[..., Any], flat: Flat, taken: list[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], Pullback | None]:
        callee = self.function.callee
        if not any(wanted):
            return flat(taken), None
        # Copies, since the function may write to its own.
        leaves = [callee.take(x) for x in self.leaves(taken, flat.constants)]
        own = flat(taken)
        outputs, slots = flat.with_foreign(own), _gaps(len(leaves), flat.constants)
        places, count = _gaps(len(outputs), flat.foreign), len(slots)
        pullback = pullback_of(
            vjp, callee, self.arguments, leaves, slots, wanted[:count], flat.skeleton, outputs, places
        )
        return own, lambda cotangents: [*pullback(cotangents), *taken[count:]]

    def _refuse(self, cotangents: Sequence[Tensor]) -> list[Any]:
        raise InteropGradientError(
            f"{self.function.name} is written in {self.function.callee.name}, which does not differentiate.",
            "Give its gradient as vjp=, write it in a framework that does, or stop the gradient of its "
            "arguments.",
        )


class _Pullback:
    __slots__ = ("recording",)

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def __call__(
        self, cotangents: Sequence[Tensor], *, host: bool = False, inputs: Sequence[Tensor] | None = None
    ) -> list[Any]:
        return self.recording.pull(cotangents, inputs, "cpu" if host else None)

    @property
    def derivatives(self) -> Derivatives:
        recording = self.recording
        return Derivatives(recording.call.caller, lambda residuals, device: recording, len(recording.inputs))


def _gaps(count: int, placed: dict[int, Any]) -> list[int]:
    return [index for index in range(count) if index not in placed]
