"""One call of transfer or compare, from the pairing to the result."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from interop._base.errors import InteropValueError
from interop._models import report
from interop._models.causes import Cause, cause_of, certain_cause
from interop._models.checks import Check, checks_of, first_difference
from interop._models.comparison import Comparison, printable
from interop._models.filling import Filler
from interop._models.guesses import Guesses
from interop._models.linking import Linker
from interop._models.loose import LoosePairing
from interop._models.model import CONVOLUTIONS
from interop._models.pairing import Pairing
from interop._models.placing import Link, Placer, ambiguity
from interop._models.scopes import Scopes
from interop._models.trials import Trials
from interop._models.writing import Writer

_MOST_ATTEMPTS = 12


class MismatchError(InteropValueError):
    """The target cannot be made the same model as the source."""

    def __init__(self, problem: str = "", remedy: str = "", comparison: Comparison | None = None) -> None:
        super().__init__(
            printable(f"{problem} The target is unchanged." if remedy else problem), printable(remedy)
        )
        self.comparison = comparison


@dataclass
class Attempt:
    guesses: Guesses
    links: list[Link]
    checks: list[list[Check]]  # for each trial
    first: Check | None
    cause: Cause | None = None
    is_certain: bool = False

    @property
    def progress(self) -> tuple[bool, float]:
        return self.first is None, self.first.position if self.first else np.inf


class Port:
    def __init__(self, trials: Trials, scopes: Scopes, rtol: Any, atol: Any, writer: Writer | None) -> None:
        self.trials, self.tolerance, self.writer = trials, trials.tolerance(rtol, atol), writer
        self.models = trials.source, trials.target
        self.pairing = Pairing(self.models, (trials.lead.run, trials.survey), scopes)
        self.loose = LoosePairing(self.pairing)

    def _attempt(self, guesses: Guesses) -> Attempt:
        trials, tolerance = self.trials, self.tolerance
        placer = Placer(guesses, trials.source.is_channels_first - trials.target.is_channels_first)
        filler = Filler(placer, self.writer) if self.writer else None
        linker = Linker(self.pairing, placer, filler, tolerance.loose)
        if filler:
            filler.fill_loose(self.loose)
        run = trials.run_target(trials.lead, on_entry=linker.on_entry)
        linker.finish()
        run = trials.run_target(trials.lead) if linker.was_late else run
        links, lead = linker.links, checks_of(linker.links, trials, trials.lead, run, tolerance)
        del run
        checks = [
            lead
            if trial is trials.lead
            else checks_of(links, trials, trial, trials.run_target(trial), tolerance)
            for trial in trials.all
        ]

        def find_first() -> Check | None:
            return first_difference(checks, tolerance, lambda check: bool(certain_cause(check, tolerance)))

        first = find_first()
        if not first:
            larger = trials.larger() if report.size_dependent_pairs(trials, links) else ()
            if more := [
                checks_of(links, trials, *each, tolerance) for each in chain(larger, trials.longer())
            ]:
                checks += more
                first = find_first()
        if not first:
            return Attempt(guesses, links, checks, None)
        own = next(trial for trial in checks if first in trial)
        cause = cause_of(first, own, self.loose, tolerance, placer.channel_shift)
        return Attempt(guesses, links, checks, first, cause, bool(certain_cause(first, tolerance)))

    def _search(self, attempts: int) -> Attempt:
        """Changes one guess at a time, and keeps each change that takes the models further together."""
        best = self._attempt(Guesses())
        others = best.guesses.others()
        for _ in range(attempts - 1):
            guesses = next(others, None) if best.first and not best.is_certain else None
            if guesses is None:
                break
            if (attempt := self._attempt(guesses)).progress > best.progress:
                best, others = attempt, guesses.others()
        if best.cause and best.cause.is_vague and (model := self.trials.random_model()):
            best.cause = Cause(
                f"The {model.role} gives other outputs each time that it runs, even in inference mode.",
                "Turn off what is random in it, such as a dropout function that is not told the mode.",
            )
        return best

    def _comparison(self, attempt: Attempt, unplaced: str) -> Comparison:
        first, cause = attempt.first, attempt.cause
        if first and cause:
            lines = [report.difference_text(first, cause), cause.remedy]
        else:
            lines = [f"The models agree on {' and on '.join(trial.name for trial in self.trials.all)}."]
        lines += [unplaced] if unplaced else []
        lines += report.notes(self.trials, attempt.links, self.loose, first is None)
        path = report.first_path(first, cause) if first and cause else None
        return Comparison(path, report.rows_of(attempt.checks, first, cause), lines)

    def compare(self) -> Comparison:
        return self._comparison(self._search(_MOST_ATTEMPTS), report.unplaced_text(self.loose, self.models))

    def transfer(self) -> Comparison:
        self._require_clear_pairs()
        unplaced = report.unplaced_text(self.loose, self.models)
        attempt = self._search(1 if unplaced else _MOST_ATTEMPTS)
        comparison = self._comparison(attempt, unplaced)
        difference = attempt.first and attempt.cause and report.difference_text(attempt.first, attempt.cause)
        if unplaced:
            raise MismatchError(
                f"{unplaced} {difference}" if attempt.cause and not attempt.cause.is_vague else unplaced,
                "Give both models the same weights, or name the counterparts in pairs=.",
                comparison if difference else None,
            )
        if difference and attempt.cause:
            raise MismatchError(difference, attempt.cause.remedy, comparison)
        return comparison

    def _require_clear_pairs(self) -> None:
        suggested = {
            source: target
            for both in (*self.pairing.ambiguous, *self.loose.ambiguous)
            for source, target in zip(*both, strict=True)
        }
        if suggested:
            raise MismatchError(*ambiguity(suggested))
        for one, other in self.loose.pairs:
            if one.piece.size != other.piece.size:
                raise MismatchError(
                    f"The source's {one.path} is {list(one.piece.shape)}, and the target's {other.path} is "
                    f"{list(other.piece.shape)}.",
                    "Pair weights of one size.",
                )
        if unsure := self._idle_after_a_flatten():
            raise MismatchError(
                f"The layer {unsure[0]} did not run, so the order of its inputs is unknown. They may be a "
                "flattened image, whose channels the two models have on different axes.",
                f"Pass an example on which it runs. To copy it as it is, pass pairs={dict([unsure])!r}.",
            )

    def _idle_after_a_flatten(self) -> tuple[str, str] | None:
        source, target = self.models
        if source.is_channels_first == target.is_channels_first:
            return None
        units = [unit for unit in source.all_units() if unit.kind in {*CONVOLUTIONS, "linear"}]
        widths = {unit.pieces["weight"].shape[0] for unit in units}
        channels = {unit.pieces["weight"].shape[0] for unit in units if unit.kind in CONVOLUTIONS} - {1}
        for pool in self.pairing.pools:
            ours, theirs = pool.sources[0][0].unit, pool.targets[0][0].unit
            if ours.kind == "linear" and ours not in self.trials.lead.run.calls:
                width = ours.pieces["weight"].shape[1]
                is_flat = width not in widths and any(width % count == 0 for count in channels)
                if is_flat and not self.pairing.scopes.of(source, ours.place):
                    return ours.place, theirs.place
        return None
