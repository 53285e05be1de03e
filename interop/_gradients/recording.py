"""What one forward pass leaves for its derivatives."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import compress
from typing import Any, Protocol

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropGradientError, InteropModeError
from interop._convert.exports import host_array
from interop._convert.narrowing import narrowing_of
from interop._gradients.handover import Form, Side, give_back, host_side, is_inexact
from interop._gradients.repeats import repeats, same_sketch, sketch, unrepeatable
from interop._gradients.untraced import Prepare, constants_among, stays_inside, untraced_error
from interop._protocol.gradients import Gradients, Pullback, Unreached
from interop._trees.walk import path_of

# A function with two possible outcomes would pass this many repeats by chance once in a million times.
_REPEATS = 20
_WIDE = "float64", "complex128"


def spread(mask: Sequence[bool], items: Sequence[Any]) -> list[Any]:
    """Undoes itertools.compress, with None in the gaps."""
    rest = iter(items)
    return [next(rest) if flag else None for flag in mask]


class Rerunnable(Protocol):
    caller: Side
    function: Any

    def prepare(self, inputs: Sequence[Tensor], lent_from: str | None) -> tuple[list[Tensor], Any]:
        """The inputs for the callee, and the function from those to its own dense outputs."""

    def again(self, random: Any) -> AbstractContextManager["Rerunnable"]:
        """The same call for extra runs, each of which starts from that random state."""


class Recording:
    """The callee's pull-back, on the caller's tensors. It undoes the forward pass's narrowing and moves."""

    __slots__ = (
        *("call", "callee", "findings", "inputs", "is_spent", "keepsakes", "keeps_numbers", "order"),
        *("outputs", "own", "pullback", "random", "shapes", "skeleton", "sketch", "stopped", "untraced"),
    )

    def __init__(
        self, call: Rerunnable, run: Any, pullback: Pullback, inputs: list[Form | None], own: list[Tensor]
    ) -> None:
        """`run` is the flat function that gave the callee's `own` outputs. Unwanted `inputs` are None."""
        self.call, self.callee, self.pullback, self.inputs = call, call.function.callee, pullback, inputs
        self.outputs, self.shapes = list(map(self.callee.form_of, own)), [y.shape for y in own]
        self.random, self.keepsakes, self.skeleton = run.random, run.keepsakes, run.skeleton
        # These hold indices among the function's tensors. `order` has one, or None, for each of the caller's.
        self.order: Sequence[int | None] = range(len(own) + len(run.foreign))
        self.own: list[int] = [index for index in range(len(self.order)) if index not in run.foreign]
        self.stopped, self.untraced = run.stopped, run.untraced
        self.sketch = sketch(self.callee, own) if getattr(pullback, "is_single_use", False) else None
        self.is_spent, self.keeps_numbers = False, run.keeps_numbers
        self.findings: dict[str, Any] = {}  # of the checks on higher derivatives, which every row shares

    @property
    def wanted(self) -> list[bool]:
        return [form is not None for form in self.inputs]

    def placed(self, own: Sequence[Any]) -> list[Any]:
        by_index: dict[int | None, Any] = dict(zip(self.own, own, strict=True))
        return list(map(by_index.get, self.order))

    def output_forms(self) -> list[Form | None]:
        return self.placed(self.outputs)

    @contextmanager
    def again(self, inputs: Sequence[Tensor] | None, lent_from: str | None) -> Iterator[Prepare]:
        if inputs is None:
            raise InteropGradientError(
                f"{self.call.function.name} has to be run again to be sure of its gradient, and the "
                f"{self.call.caller.name} backend has not kept its arguments.",
                "Give its gradient as vjp=.",
            )
        with self.call.again(self.random) as call:

            def prepare() -> tuple[list[Tensor], Any]:
                taken, run = call.prepare(inputs[: len(self.inputs)], lent_from)
                run.keeps_numbers = self.keeps_numbers  # so that its results are numbered as the first's were
                return taken, run

            yield prepare

    def pull(
        self, cotangents: Sequence[Tensor], inputs: Sequence[Tensor] | None, lent_from: str | None = None
    ) -> list[Any]:
        """A compiled program's tensors are host arrays, `lent_from` its device."""
        caller, callee, host = self.call.caller, self.callee, lent_from is not None
        side = host_side() if host else caller
        self._require_same_width(side)
        if (
            caller.gradients
            and caller.gradients.pads_cotangents
            and sum(c is not None for c in cotangents) > 1
        ):
            # Times an infinite derivative, an unused output's zeros would make a NaN.
            cotangents = [c if c is not None and _any_nonzero(c) else None for c in cotangents]
        by_index, seeds = dict(zip(self.order, cotangents, strict=True)), []
        for index, (dtype, device) in zip(self.own, self.outputs, strict=True):
            if (seed := by_index.get(index)) is not None:
                seed = callee.take(side.densified(seed), side.cast_to(dtype, seed), device, copy=host)
            seeds.append(seed)
        gradients = self.pull_own(seeds, inputs, lent_from)
        if self.untraced or type(gradients) is Unreached or None in by_index:
            used = [c is not None and _any_nonzero(side.densified(c)) for c in cotangents]
            self.require_traced(used, type(gradients) is Unreached, inputs, lent_from)
        given: list[Any] = [None] * len(gradients)
        for index, form in enumerate(self.inputs):
            if form is not None:
                gradients[index] = callee.densified(gradients[index])
                cast, device = callee.cast_to(form[0], gradients[index]), None if host else form[1]
                given[index] = give_back(gradients, index, callee, side, self.pullback, cast, device)
        return given

    def pull_own(self, seeds: list[Any], inputs: Sequence[Tensor] | None, lent_from: str | None) -> list[Any]:
        """On the callee's tensors."""
        if self.sketch is None or not self.is_spent:
            self.is_spent = True
            return self.pullback(seeds)
        with self.again(inputs, lent_from) as prepare:
            taken, function = prepare()
            outputs, pullback = self.require_differentiable().vjp(function, taken, self.wanted)
            if not (pullback and same_sketch(self.sketch, sketch(self.callee, outputs))):
                raise unrepeatable(self.call.function.name, "a second backward pass")
            return pullback(seeds)

    def _require_same_width(self, caller: Side) -> None:
        for side, forms in ((self.callee, self.outputs), (caller, self.inputs)):
            for form in forms:
                if form and form[0] in _WIDE and narrowing_of(form[0], side.loaded):
                    raise InteropGradientError(
                        f"{self.call.function.name} ran in {form[0]}, and {side.name} has had its 64-bit "
                        "types turned off since then.",
                        "Keep them on until the backward pass is done.",
                    )

    def require_traced(
        self, used: Sequence[bool], is_unreached: bool, inputs: Sequence[Tensor] | None, lent_from: str | None
    ) -> None:
        """Raises if one of the caller's `used` outputs would lose its gradient."""
        function, callee = self.call.function, self.callee
        if None in compress(self.order, used):  # a Python number, which out= has made a tensor
            raise untraced_error(function.name, "A number in the result", callee)
        indices = [
            i for i in compress(self.order, used) if i is not None and (is_unreached or i in self.untraced)
        ]
        indices = [i for i in indices if (*self.wanted, i) not in function.constant_results]
        indices = [i for i in indices if i not in self.stopped]
        foreign = [index for index in indices if index not in self.own]
        if not indices or (inputs is None and not foreign):
            return
        with self.again(inputs, lent_from) as prepare:
            known = set(indices).difference(foreign)
            known = known if known and stays_inside(prepare, self.wanted, callee) else set()
            doubtful = [index for index in indices if index not in known]
            constants = constants_among(prepare, self.wanted, doubtful, callee) if doubtful else {}
        for index in doubtful:
            if index not in constants:
                raise untraced_error(function.name, f"result{path_of(self.skeleton, index)}", callee)
        known.update(index for index, x in constants.items() if x.any())  # zeros may be a closed gate
        function.constant_results.update((*self.wanted, index) for index in known)

    def require_differentiable(self) -> Gradients:
        function = self.call.function
        gradients: Gradients | None = self.callee.gradients
        if gradients is None or function.vjp:
            raise InteropModeError(
                f"{function.name} has first derivatives at most, in reverse mode, since {self.callee.name} "
                "does not differentiate it.",
                "For forward mode or second derivatives, write it in a framework that does, without vjp=.",
            )
        return gradients

    def probe(self) -> list[Any]:
        """Fixed, irregular cotangents. Their gradients tell one run of a random function from another."""
        random = np.random.default_rng(0)
        return [
            self.callee.take(random.uniform(0.5, 1.5, tuple(shape)), *form, copy=True)
            if is_inexact(form[0])
            else None
            for shape, form in zip(self.shapes, self.outputs, strict=True)
        ]

    def on_host(self, gradients: list[Tensor]) -> list[Any]:
        return [
            form and host_array(self.callee.densified(g))
            for g, form in zip(gradients, self.inputs, strict=True)
        ]

    def probed(self, inputs: Sequence[Tensor], lent_from: str | None) -> list[Any]:
        """The probe's gradients. It notes whether the framework found any path."""
        gradients = self.pull_own(self.probe(), inputs, lent_from)
        self.findings["is unreached"] = type(gradients) is Unreached
        return self.on_host(gradients)

    def require_repeat(
        self, probed: list[Array], wanted: Sequence[bool], inputs: Sequence[Tensor], lent_from: str | None
    ) -> None:
        """`probed` came from a new run, which has to be the same function as the recorded one."""
        expected = self.probed(inputs, lent_from)
        if all(map(repeats, compress(expected, wanted), probed)):
            return
        # Nested differentiation rounds differently, which shows where gradients cancel. Plain runs do not.
        with self.again(inputs, lent_from) as prepare:
            for _ in range(_REPEATS):
                taken, function = prepare()
                _, pullback = self.require_differentiable().vjp(function, taken, self.wanted)
                if not (pullback and all(map(repeats, expected, self.on_host(pullback(self.probe()))))):
                    raise unrepeatable(self.call.function.name, "a higher or forward-mode derivative")


def _any_nonzero(x: Tensor) -> bool:
    values = host_array(x)
    return bool(values.size and (values.flat[0] or values.any()))
