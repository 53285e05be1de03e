"""Measures each pair of layers in one run of both models, and finds the first that differs."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from interop._base.aliases import Array
from interop._models.examples import channel_move
from interop._models.measuring import Gap, Tolerance, gap_between, layer_gap
from interop._models.model import CONVOLUTIONS, CUSTOM, ELEMENTWISE, RECURRENT
from interop._models.placing import Link, Side
from interop._models.reordering import distance
from interop._models.runs import Call, Entering, LeadUp, Run, as_numbers, sample_of
from interop._models.trials import Trial, Trials

REORDERED = "It has the same values in another order, as after a reshape with the channels on another axis."


class Approach(NamedTuple):
    """What came into a layer, or into the model's output."""

    lead_up: LeadUp
    sample: Array | None
    entering: Entering | None = None


@dataclass(eq=False)
class Check:
    key: Hashable  # the same in each trial
    trial: str
    position: float  # in the source's run
    link: Link | None = None  # None for an output of the model
    output: tuple[str, str] = ("", "")  # its path in both results
    approaches: tuple[Approach, Approach] | None = None
    gap: Gap | None = None
    obstacle: str = ""  # why there is no gap, unless the values could not be seen
    # Like models can differ here, as where one crops an output or ignores some rows. What follows decides.
    is_soft: bool = False
    symptom: str = ""  # what the values of an output say about their difference

    def input_distance(self) -> float | None:
        if not self.approaches or not self.link:
            return None
        ours, theirs = (approach.entering for approach in self.approaches)
        return distance(ours, theirs, self.link.inputs) if ours and theirs else None


def _approach(call: Call) -> Approach:
    return Approach(call.lead_up, call.entering.sample if call.entering else None, call.entering)


def _output_of(side: Side, call: Call) -> Array | None:
    if call.output is None or side.rows is None:
        return call.output
    return call.output.reshape(-1, side.use.unit.pieces["weight"].shape[0])[:, side.rows]


def _differs_in_some_rows(ours: Array, theirs: Array, gap: Gap, tolerance: Tolerance) -> bool:
    """As at the padding of a sequence, which each framework treats in its own way."""
    if ours.shape != theirs.shape or ours.ndim < 3 or not tolerance.loose * gap.scale < gap.error:
        return False
    with np.errstate(all="ignore"):
        rows = np.abs(as_numbers(ours) - as_numbers(theirs)).max(-1)
    return bool((rows <= tolerance.allowed(gap.scale, 0)).mean() >= 0.1)


def _measure(check: Check, link: Link, calls: tuple[Call, Call], tolerance: Tolerance) -> None:
    ours, theirs = _output_of(link.source, calls[0]), _output_of(link.target, calls[1])
    if ours is None or theirs is None:
        return
    kinds = {call.unit.kind for call in calls}
    order = link.inputs if kinds <= ELEMENTWISE else link.outputs
    ours = ours if order is None or ours.shape[-1] != len(order) else ours[..., order]
    is_image = kinds <= CONVOLUTIONS
    check.gap = layer_gap(ours, theirs, tolerance, is_image=is_image, has_rows=not kinds & CONVOLUTIONS)
    if check.gap is None:
        shapes = f"{list(ours.shape)} in the source and {list(theirs.shape)} in the target"
        check.obstacle = f"Its output's shape, with the channels last, is {shapes}."
    is_partial = check.gap and not is_image and _differs_in_some_rows(ours, theirs, check.gap, tolerance)
    check.is_soft |= check.gap is None or bool(is_partial)


def _layer_checks(link: Link, trial: Trial, run: Run, tolerance: Tolerance) -> Iterator[Check]:
    ours, theirs = link.source.use.calls(trial.run), link.target.use.calls(run)
    if not ours or not theirs:
        obstacle = f"It ran only in the {'source' if ours else 'target'}." if ours or theirs else ""
        yield Check(
            link, trial.name, ours[0].position if ours else np.inf, link, obstacle=obstacle, is_soft=True
        )
        return
    kinds, is_in_step = {ours[0].unit.kind, theirs[0].unit.kind}, len(ours) == len(theirs)
    comparable = -1 if kinds & RECURRENT else 0  # a cell's last call gives the state that a whole layer does
    for one, other in (
        zip(ours, theirs, strict=True) if is_in_step else [(ours[comparable], theirs[comparable])]
    ):
        check = Check((link, one.number), trial.name, one.position, link)
        check.is_soft = not is_in_step or bool(kinds & {CUSTOM, *RECURRENT})
        if is_in_step:
            check.approaches = _approach(one), _approach(other)
        _measure(check, link, (one, other), tolerance)
        yield check


def _output_gap(ours: Array, theirs: Array, trials: Trials, is_one_layer: bool) -> Gap | None:
    moves: list[Callable[[Array], Array] | None] = [np.asarray, channel_move(trials.source, trials.target)]
    if trials.mirror.swaps_batch_axis and ours.ndim > 1:
        moves.append(lambda x: x.swapaxes(0, 1))
    # A recurrent layer's state may have an axis of levels.
    if is_one_layer and ours.size == theirs.size and ours.ndim != theirs.ndim:
        moves.append(lambda x: x.reshape(theirs.shape))
    moved = (move(ours) for move in moves if move)
    gaps = (gap_between(x, theirs, may_be_masked=True) for x in moved if x.shape == theirs.shape)
    return min(gaps, default=None)


def _paired_outputs(trials: Trials, runs: Sequence[Run]) -> tuple[list[tuple[int, int]], bool]:
    """The indices of those to compare, and whether a model is one of its framework's own layers."""
    ours, theirs = (run.outputs for run in runs)
    if any(model.units[""] for model in (trials.source, trials.target)):
        # Its framework decided what it returns, such as states or attention weights, and in what order.
        def badness(pair: tuple[int, int]) -> float:
            gap = _output_gap(ours[pair[0]][1], theirs[pair[1]][1], trials, True)
            return gap.error if gap else np.inf

        table = [[(i, j) for j in range(len(theirs))] for i in range(len(ours))]
        lines = table if len(ours) <= len(theirs) else zip(*table, strict=True)
        return [min(line, key=badness) for line in lines], True
    names = [[tuple(re.findall(r"\w+", path)) for path, _ in outputs] for outputs in (ours, theirs)]
    if sorted(names[0]) == sorted(names[1]) and len(set(names[0])) == len(ours):
        places = {name: index for index, name in enumerate(names[1])}
        return [(index, places[name]) for index, name in enumerate(names[0])], False
    return [(index, index) for index in range(len(ours) if len(ours) == len(theirs) else 0)], False


def _output_symptom(ours: Array, theirs: Array, gap: Gap) -> str:
    ours, theirs = (as_numbers(np.atleast_1d(x)) for x in (ours, theirs))
    if gap_between(np.sort(ours, None), np.sort(theirs, None)).error < 1e-3 * gap.error:
        return REORDERED
    with np.errstate(all="ignore"):
        is_softmax = [bool(x.min() >= 0 and np.allclose(x.sum(-1), 1, atol=0.02)) for x in (ours, theirs)]
    if is_softmax[0] == is_softmax[1]:
        return ""
    return f"Only the {'source' if is_softmax[0] else 'target'}'s adds up to 1, as after a softmax."


def _output_checks(trials: Trials, trial: Trial, run: Run) -> Iterator[Check]:
    runs, end = (trial.run, run), len(trial.run.order)
    pairs, is_one_layer = _paired_outputs(trials, runs)
    if not pairs:
        counts = f"{len(trial.run.outputs)} tensors, and the target {len(run.outputs)}"
        yield Check("outputs", trial.name, end, obstacle=f"The source returns {counts}.")
    for number, indices in enumerate(pairs):
        (path, ours), (other_path, theirs) = (
            r.outputs[index] for r, index in zip(runs, indices, strict=True)
        )
        approaches = Approach(trial.run.lead_up, sample_of(ours)), Approach(run.lead_up, sample_of(theirs))
        check = Check(("output", number), trial.name, end + number, None, (path, other_path), approaches)
        check.gap = _output_gap(ours, theirs, trials, is_one_layer)
        if check.gap is None:
            check.obstacle = (
                f"Its shape is {list(ours.shape)} in the source and {list(theirs.shape)} in the target."
            )
        elif check.gap.error > 0.01 * check.gap.scale:
            check.symptom = _output_symptom(ours, theirs, check.gap)
        yield check


def checks_of(links: list[Link], trials: Trials, trial: Trial, run: Run, tolerance: Tolerance) -> list[Check]:
    """`run` is the target's. They are in the order in which the source's layers ran."""
    found = [check for link in links for check in _layer_checks(link, trial, run, tolerance)]
    return sorted([*found, *_output_checks(trials, trial, run)], key=lambda check: check.position)


def scales_of(trials: Sequence[list[Check]]) -> defaultdict[Hashable, float]:
    """An output that happens to be near zero for one input is judged by its size for the others."""
    scales: defaultdict[Hashable, float] = defaultdict(float)
    for check in (check for checks in trials for check in checks):
        scales[check.key] = max(scales[check.key], check.gap.scale if check.gap else 0)
    return scales


def first_difference(
    trials: Sequence[list[Check]], tolerance: Tolerance, is_known_to_differ: Callable[[Check], bool]
) -> Check | None:
    scales = scales_of(trials)

    def first_in(checks: list[Check]) -> Check | None:
        carried, suspect = 0.0, None
        for check in checks:
            gap, scale = check.gap, scales[check.key]
            allowed = tolerance.allowed(scale, carried, is_output=not check.link)
            is_far = bool(check.obstacle or (gap and gap.error > allowed))
            if is_known_to_differ(check) or (is_far and not check.is_soft):
                apart = check.input_distance()
                return check if apart is not None and apart <= tolerance.loose else suspect or check
            if is_far and check.position < np.inf:
                suspect = suspect or check
            elif gap and scale:
                carried = max(carried, gap.error / scale)
                suspect = suspect if check.is_soft else None
        return suspect

    return min(filter(None, map(first_in, trials)), key=lambda check: check.position, default=None)
