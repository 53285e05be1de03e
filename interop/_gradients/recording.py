"""What one forward pass leaves for its derivatives, and the backward pass through that."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropGradientError, InteropModeError
from interop._core import to
from interop._gradients.handover import Side, give_back, host_side, is_inexact, place_of_results
from interop._gradients.handwritten import vjp_by_hand
from interop._gradients.reruns import repeats, same_sketch, sketch, unrepeatable
from interop._gradients.run import Call, Function, Run
from interop._gradients.unreached import constants_among, lost_gradient_error, stays_inside
from interop._protocol.gradients import Gradients, Pullback, Subset, Unreached
from interop._trees.walk import path_of

# A function with two possible outcomes would pass this many repeats by chance once in a million times.
_REPEATS = 20
_WIDE = "float64", "complex128"


def record(run: Run) -> tuple[list[Tensor], "Recording | None"]:
    """Runs the function. It gives the tensors of the results for the caller, and the recording."""
    function, callee, side = run.call.function, run.callee, run.side
    own, pullback = vjp_by_hand(function.vjp, run) if function.vjp else run.vjp()
    if run.updates and run.lent_from:
        raise InteropGradientError(
            f"{function.name} changed a Flax variable among its arguments, which a compiled program cannot "
            "write back.",
            "Use interop.functional, or pass the state from nnx.split and return the new one.",
        )
    device = None if run.lent_from else place_of_results(run.inputs, side, callee)
    outputs = [give_back(own, index, callee, side, pullback, None, device) for index in range(len(own))]
    recording = Recording(run, own, pullback or _refusal(function)) if run.is_recorded else None
    if constants := run.results.constants:
        outputs = run.results.passed.merge(
            outputs, [to(x, side.name, device=device, copy=True) for x in constants]
        )
    return outputs, recording


def _refusal(function: Function) -> Pullback:
    def refuse(cotangents: Sequence[Tensor]) -> list[Tensor]:
        raise InteropGradientError(
            f"{function.name} is written in {function.callee.name}, which does not differentiate.",
            "Give its gradient as vjp=, write it in a framework that does, or stop the gradient of its "
            "arguments.",
        )

    return refuse


class Recording:
    """The callee's pull-back, and what it takes to undo the forward pass's narrowing and moves.

    It does not keep the run, which holds the caller's inputs.
    """

    def __init__(self, run: Run, outputs: list[Tensor], pullback: Pullback) -> None:
        self.call, self.callee, self.pullback, self.wanted = run.call, run.callee, pullback, run.wanted
        self.random, self.keepsakes, self.keeps_numbers = run.random, run.keepsakes, run.keeps_numbers
        self.input_forms = list(map(run.side.form_of, run.wanted.pick(run.inputs)))
        self.output_forms, self.shapes = list(map(run.callee.form_of, outputs)), [y.shape for y in outputs]
        # Among the tensors of the function's results, the callee's dense `outputs` are its `own`.
        self.skeleton, self.own, _ = run.results
        self.stopped, self.doubtful = run.stopped, run.doubtful
        # For each of the caller's outputs, its index among those tensors, or None for a number.
        self.order: Sequence[int | None] = range(len(self.own))
        self.sketch = sketch(run.callee, outputs) if getattr(pullback, "is_single_use", False) else None
        self.is_spent = False
        # What the checks on higher derivatives have found, which every row of a Jacobian shares.
        self.is_unreached = False
        self.probed: list[Array] | None = None
        self.is_consistent: dict[int, bool] = {}  # by order

    def in_callers_order(self, own: Sequence[Any]) -> list[Any]:
        """Something for each of the caller's outputs, from something for each of the callee's."""
        merged = self.own.merge(own)
        return [None if index is None else merged[index] for index in self.order]

    def probe(self) -> list[Any]:
        """Fixed, irregular cotangents. Their gradients tell one run of a random function from another."""
        pairs = zip(self._probe_values, self.output_forms, strict=True)
        return [x if x is None else self.callee.take(x, *form, copy=True) for x, form in pairs]

    @cached_property
    def _probe_values(self) -> list[Any]:
        random = np.random.default_rng(0)
        pairs = zip(self.shapes, self.output_forms, strict=True)
        return [
            random.uniform(0.5, 1.5, tuple(shape)) if is_inexact(form[0]) else None for shape, form in pairs
        ]

    def require_differentiable(self) -> Gradients:
        function = self.call.function
        if self.callee.gradients is None or function.vjp:
            raise InteropModeError(
                f"{function.name} has first derivatives at most, in reverse mode, since {self.callee.name} "
                "does not differentiate it.",
                "For forward mode or second derivatives, write it in a framework that does, without vjp=.",
            )
        return self.callee.gradients

    def require_same_width(self, caller: Side) -> None:
        for side, forms in ((self.callee, self.output_forms), (caller, self.input_forms)):
            for dtype, _ in forms:
                if dtype in _WIDE and side.narrowing_of(dtype):
                    raise InteropGradientError(
                        f"{self.call.function.name} ran in {dtype}, and {side.name} has had its 64-bit "
                        "types turned off since then.",
                        "Keep them on until the backward pass is done.",
                    )


class Playback:
    """A recording with the tensors that the caller has brought back to it, which begin with its inputs."""

    def __init__(self, recording: Recording, inputs: Sequence[Tensor] | None, lent_from: str | None) -> None:
        """A compiled program's tensors are host arrays, `lent_from` its device."""
        self.recording, self.inputs, self.lent_from = recording, inputs, lent_from
        self.callee, self.side = recording.callee, host_side() if lent_from else recording.call.caller

    @contextmanager
    def again(self) -> Iterator["Rerun"]:
        call = self.recording.call
        if self.inputs is None:
            raise InteropGradientError(
                f"{call.function.name} has to be run again to be sure of its gradient, and the "
                f"{call.caller.name} backend has not kept its arguments.",
                "Give its gradient as vjp=.",
            )
        with call.again(self.recording.random) as repeated:
            yield Rerun(self, repeated, self.inputs)

    def pull(self, cotangents: Sequence[Tensor]) -> list[Any]:
        """The caller's gradient for each of its inputs, or None."""
        recording, callee, side, is_lent = self.recording, self.callee, self.side, bool(self.lent_from)
        recording.require_same_width(side)
        caller = recording.call.caller.gradients
        if caller and caller.pads_cotangents and sum(Subset.present(cotangents)) > 1:
            # Times an infinite derivative, an unused output's zeros would make a NaN.
            cotangents = self._nonzero(cotangents).map(lambda c: c, cotangents)
        by_index = dict(zip(recording.order, cotangents, strict=True))
        given = recording.own.pick(map(by_index.get, range(len(recording.own))))
        seeds = [
            c if c is None else callee.take(side.densified(c), side.cast_to(dtype, c), place, copy=is_lent)
            for c, (dtype, place) in zip(given, recording.output_forms, strict=True)
        ]
        gradients, found = self.pull_own(seeds), []
        if recording.doubtful or type(gradients) is Unreached or None in by_index:
            self.require_reached(self._nonzero(cotangents), type(gradients) is Unreached)
        for index, (dtype, place) in enumerate(recording.input_forms):
            gradients[index] = callee.densified(gradients[index])
            cast, place = callee.cast_to(dtype, gradients[index]), None if is_lent else place
            found.append(give_back(gradients, index, callee, side, recording.pullback, cast, place))
        return recording.wanted.merge(found)

    def _nonzero(self, cotangents: Sequence[Tensor]) -> Subset:
        arrays = Subset.present(cotangents).map(self.side.values_of, cotangents)
        return Subset([bool(x is not None and x.size and (x.flat[0] or x.any())) for x in arrays])

    def pull_own(self, seeds: list[Any]) -> list[Tensor]:
        """From the callee's cotangents to its gradients for the wanted inputs."""
        recording = self.recording
        if recording.sketch is None or not recording.is_spent:
            recording.is_spent = True
            return recording.pullback(seeds)
        with self.again() as rerun:
            outputs, pullback = rerun.start().vjp()
            if not (pullback and same_sketch(recording.sketch, sketch(self.callee, outputs))):
                raise unrepeatable(recording.call.function.name, "a second backward pass")
            return pullback(seeds)

    def probed(self) -> list[Array]:
        """The probe's gradients for the wanted inputs. It notes whether the framework found any path."""
        recording = self.recording
        if recording.probed is None:
            gradients = self.pull_own(recording.probe())
            recording.is_unreached = type(gradients) is Unreached
            recording.probed = list(map(self.callee.values_of, gradients))
        return recording.probed

    def require_reached(self, used: Subset, is_unreached: bool) -> None:
        """Raises if one of the caller's `used` outputs would lose its gradient."""
        recording, function = self.recording, self.recording.call.function
        indices = used.pick(recording.order)
        if None in indices:  # a Python number, which out= has made a tensor
            raise lost_gradient_error(function, "A number in the result")
        suspects = [
            index
            for index in indices
            if index is not None
            and (is_unreached or index in recording.doubtful)
            and index not in recording.stopped
            and (recording.wanted, index) not in function.constant_results
        ]
        known = {index for index in suspects if recording.own[index]}
        if not suspects or (self.inputs is None and known.issuperset(suspects)):
            return
        with self.again() as rerun:
            known = known if known and stays_inside(rerun.start()) else set()
            suspects = [index for index in suspects if index not in known]
            constants = constants_among(rerun.start, suspects) if suspects else {}
        for index in suspects:
            if index not in constants:
                raise lost_gradient_error(function, f"result{path_of(recording.skeleton, index)}")
        known.update(index for index, x in constants.items() if x.any())  # zeros may be a closed gate
        function.constant_results.update((recording.wanted, index) for index in known)

    def require_repeat(self, probed: list[Array], among: Subset) -> None:
        """A new run has `probed` some of the inputs. It has to be the same function as the recorded one."""
        recording, expected = self.recording, self.probed()
        if all(map(repeats, among.pick(recording.wanted.merge(expected)), probed)):
            return
        # Nested differentiation rounds differently, which shows where gradients cancel. Plain runs do not.
        with self.again() as rerun:
            for _ in range(_REPEATS):
                _, pullback = rerun.start().vjp()
                found = pullback and map(self.callee.values_of, pullback(recording.probe()))
                if not (found and all(map(repeats, expected, found))):
                    raise unrepeatable(recording.call.function.name, "a higher or forward-mode derivative")


@dataclass
class Rerun:
    """A playback while its function may be run again."""

    playback: Playback
    call: Call
    inputs: Sequence[Tensor]
    latest: Run | None = None  # held, since its clean-ups have to wait for its backward pass

    def start(self) -> Run:
        recording = self.playback.recording
        run = Run(self.call, self.inputs[: len(recording.wanted)], recording.wanted, self.playback.lent_from)
        run.keeps_numbers = recording.keeps_numbers  # so that its results are numbered as the first's were
        self.latest = run
        return run
