"""One call of a wrapped function: the Operation that joins the caller's primitive to the callee's."""

from collections.abc import Sequence
from typing import Any

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropTypeError
from interop._convert import spec
from interop._gradients.derivatives import Derivatives
from interop._gradients.inputs import TracedSparse
from interop._gradients.recomputation import Results, find_checkpoints, run_in_checkpoint
from interop._gradients.recording import Playback, Recording, record
from interop._gradients.reruns import random_state
from interop._gradients.run import Call, Run
from interop._gradients.staged import StagedCall, declared_results
from interop._protocol.gradients import Subset
from interop._trees.walk import fill


class WrappedCall:
    __slots__ = ("batched", "call", "skeleton", "stopped", "updates")

    def __init__(self, call: Call) -> None:
        self.call, self.batched = call, call.function.batched
        self.skeleton: Tree = None  # of the results, once the function has run or been staged
        self.stopped: Sequence[int] = ()  # the results that are known to have no gradient
        self.updates: dict[int, Tensor] = {}  # of the Flax variables among the arguments

    def forward(
        self, inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], "_Pullback | None"]:
        call, wanted = self.call, Subset(wanted)

        def once() -> Results:
            outputs, recording = record(run := Run(call, inputs, wanted))
            self.updates = run.updates
            return run.results.skeleton, outputs, recording and _Pullback(recording)

        visit = find_checkpoints(call.caller)
        self.skeleton, outputs, pullback = run_in_checkpoint(visit, call, wanted, once) if visit else once()
        self.stopped = pullback.recording.stopped if pullback else ()
        return outputs, pullback

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> StagedCall:
        visit = find_checkpoints(self.call.caller)
        if visit and isinstance(visit.earlier, StagedCall):
            staged = visit.earlier
            staged.must_repeat = False
        else:
            declared = declared_results(self._out(inputs, have_values), self.call.caller)
            staged = StagedCall(self.call, len(inputs), *declared)
            staged.must_repeat = visit is not None  # unless its second run is traced, and reuses this one
        if visit:
            visit.note(staged if visit.keeps_results else None)
        self.skeleton = staged.skeleton
        return staged

    def _out(self, inputs: Sequence[Tensor], have_values: bool) -> Tree:
        """The results' Specs, from `out=` or else from a trial."""
        function, caller, arguments = self.call
        if callable(function.out):
            constants = [x.spec if isinstance(x, TracedSparse) else spec(x) for x in arguments.constants]
            args, kwargs = arguments._replace(constants=constants).fill(list(map(spec, inputs)))
            return function.out(*args, **kwargs)
        if function.out is not None:
            return function.out
        if not have_values:
            raise InteropTypeError(
                f"{function.name} is being traced by {caller.name}, so it cannot be run to learn the "
                "shapes and dtypes of its results.",
                "Give them to interop.wrap as out=: a Spec, a container of Specs, or a function that takes "
                "the arguments' Specs and returns those.",
            )
        with self.call.again(random_state(function.callee)) as call:
            outputs, _ = record(run := Run(call, inputs, Subset.none_of(inputs)))
        return fill(run.results.skeleton, list(map(spec, outputs)))


class _Pullback:
    __slots__ = ("recording",)

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def __call__(self, cotangents: Sequence[Tensor], *, inputs: Sequence[Tensor] | None = None) -> list[Any]:
        return Playback(self.recording, inputs, None).pull(cotangents)

    @property
    def derivatives(self) -> Derivatives:
        recording = self.recording
        return Derivatives(recording.call.caller, lambda residuals, device: recording, len(recording.wanted))
