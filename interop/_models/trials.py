"""Opens two models, chooses the inputs to try them on, and runs the source."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from interop._base.errors import InteropError, InteropValueError, summary
from interop._models import examples
from interop._models.examples import Inputs, Mirror
from interop._models.measuring import Tolerance, gap_between
from interop._models.model import CONVOLUTIONS, Model
from interop._models.reordering import distance
from interop._models.runs import Call, Run, as_numbers, run

EXAMPLE = "the example"
_ENLARGEMENTS = 1, 2, 4, 8, 16  # so that each of five strided layers meets an odd and an even size


@dataclass
class Trial:
    name: str
    inputs: Inputs
    run: Run  # of the source


class RunError(InteropValueError):
    """A model raised."""


def _run(model: Model, inputs: Inputs, name: str, remedy: str, **options: Any) -> Run:
    try:
        return run(model, inputs.for_model(model), **options)
    except Exception as error:
        if isinstance(error, InteropError) and error.remedy:
            raise
        shapes = ", ".join(str(list(x.shape)) for x in inputs.leaves)
        raise RunError(
            f"The {model.role} failed on {name} ({shapes}) with {summary(error)}", remedy
        ) from error


def _count_nans(run: Run) -> int:
    return sum(int(np.isnan(as_numbers(values)).sum()) for _, values in run.outputs)


class Trials:
    def __init__(self, source: Model, target: Model, inputs: Any, target_inputs: Any) -> None:
        self.source, self.target = source, target
        own = Inputs.read(inputs, "inputs")
        given = None if target_inputs is None else Inputs.read(target_inputs, "target_inputs")
        example = self._trial(EXAMPLE, own)
        if sum(values.size for _, values in example.run.outputs) == _count_nans(example.run):
            raise InteropValueError(
                "The source gives no numbers for the example, or only NaN, so there is nothing to compare.",
                "Pass an example that is not empty, to a model that returns its tensors.",
            )
        if given:
            mirrors = [examples.given_mirror(own, given, source, target)]
        else:
            mirrors = examples.default_mirrors(own, source, target, example.run)
        self.all = [example, *self._random(example, mirrors[0].followed)]
        # Random inputs tell layers apart best, unless the model takes another route for them.
        routes = [[call.unit for call in trial.run.order] for trial in self.all]
        self.lead = self.all[-1] if routes[0] == routes[-1] else example
        self.mirror, self.survey = self._survey(mirrors)

    def _trial(self, name: str, inputs: Inputs) -> Trial:
        return Trial(name, inputs, _run(self.source, inputs, name, "Pass inputs that it can be called with."))

    def _random(self, example: Trial, free: set[int]) -> list[Trial]:
        """One that the source accepts, if there is any."""
        for inputs in examples.varied(example.inputs, example.run, free):
            with suppress(RunError):
                trial = self._trial("random inputs", inputs)
                if _count_nans(trial.run) <= _count_nans(example.run):
                    return [trial]
        return []

    def _survey(self, mirrors: list[Mirror]) -> tuple[Mirror, Run]:
        """Runs the target as it is, to learn the order of its layers and the layout of its inputs."""
        found, errors = [], []
        for self.mirror in mirrors:
            try:
                found.append((self.mirror, self.run_target(self.lead, keeps_outputs=False)))
            except RunError as error:
                errors.append(error)
                continue
            firsts = [call.entering for run in (self.lead.run, found[-1][1]) for call in run.order[:1]]
            if len(firsts) == 2 and firsts[0] and firsts[1] and distance(firsts[0], firsts[1]) < 0.02:
                return found[-1]
        if not found:
            raise errors[0]
        return found[0]

    def run_target(
        self, trial: Trial, *, keeps_outputs: bool = True, on_entry: Callable[[Call], None] | None = None
    ) -> Run:
        remedy = (
            "Check that its layers' sizes fit one another. If it takes other inputs, pass target_inputs=."
        )
        inputs = self.mirror.of(trial.inputs)
        return _run(self.target, inputs, trial.name, remedy, keeps_outputs=keeps_outputs, on_entry=on_entry)

    def larger(self) -> Iterator[tuple[Trial, Run]]:
        """Both models' runs on larger images, as long as both accept them."""
        with suppress(ValueError):
            for extra in _ENLARGEMENTS:
                inputs = examples.enlarged(self.lead.inputs, self.source, self.mirror.followed, extra)
                trial = self._trial(f"an image that is larger by {extra} along each axis", inputs)
                yield trial, self.run_target(trial)

    def longer(self) -> Iterator[tuple[Trial, Run]]:
        """Both models' runs on longer sequences, if the example's have one step and both accept more."""
        has_images = any(call.unit.kind in CONVOLUTIONS for call in self.lead.run.order)
        inputs = None if has_images or not all(self.mirror.origins) else examples.lengthened(self.lead.inputs)
        with suppress(ValueError):
            if inputs:
                first = self._trial("a longer sequence", inputs)
                for trial in self._random(first, self.mirror.followed):
                    yield replace(trial, name=first.name), self.run_target(trial)

    def random_model(self) -> Model | None:
        """One whose outputs change from run to run."""
        runs = {
            self.source: (self.lead.run, self._trial(self.lead.name, self.lead.inputs).run),
            self.target: (self.run_target(self.lead, keeps_outputs=False) for _ in range(2)),
        }
        for model, (one, other) in runs.items():
            for (_, ours), (_, theirs) in zip(one.outputs, other.outputs, strict=False):
                gap = gap_between(ours, theirs) if ours.shape == theirs.shape else None
                if not gap or gap.error > 1e-3 * gap.scale:
                    return model
        return None

    def tolerance(self, rtol: float | None, atol: float | None) -> Tolerance:
        models = self.source, self.target
        dtypes = {w.spec.dtype for model in models for w in model.weights if not w.is_buffer}
        is_on_gpu = any(not (model.device or "cpu").startswith("cpu") for model in models)
        return Tolerance.of(dtypes | self.lead.run.dtypes | self.survey.dtypes, is_on_gpu, rtol, atol)
