"""Calls inside the caller's activation checkpoints, which run twice and have to give the same both times."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from interop._base.aliases import Tensor
from interop._core import to
from interop._gradients.handover import Side
from interop._gradients.repeats import Sketch, same_sketch, sketch, unrepeatable
from interop._gradients.reruns import drawing_from, random_state
from interop._protocol.gradients import Checkpoint

_POSITION = "interop: calls repeated"  # kept among a frame's locals, since a block can be repeated again
# The results' skeleton, their tensors and the pull-back.
Outcome = tuple[Any, list[Tensor], Any]


@dataclass
class _FirstRun:
    random: Any
    wanted: list[bool]
    sketch: Sketch
    outcome: Outcome | None  # if the checkpoint keeps the pull-back anyway


@dataclass
class Visit:
    """One call's place among the checkpoints on the stack."""

    first_runs: list[Checkpoint]  # innermost first
    is_repeat: bool = False
    earlier: Any = None  # what its first run noted

    @property
    def keeps_results(self) -> bool:
        return all(checkpoint.keeps_results for checkpoint in self.first_runs)

    def note(self, entry: Any) -> None:
        for checkpoint in self.first_runs:
            checkpoint.calls.append(entry)


def find_checkpoints(caller: Side, boundary: CodeType) -> Visit | None:
    """The search ends at a frame of `boundary`, which is another wrapped call."""
    gradients = caller.gradients
    if not (gradients and (names := gradients.checkpoint_functions)):
        return None
    first_runs: list[Checkpoint] = []
    frame: Any = sys._getframe(1)
    while frame and (code := frame.f_code) is not boundary:
        if code.co_qualname in names and (checkpoint := gradients.checkpoint_at(frame)):
            if checkpoint.is_repeat:
                position = frame.f_locals[_POSITION] = frame.f_locals.get(_POSITION, -1) + 1
                return Visit(first_runs, True, next(iter(checkpoint.calls[position:]), None))
            first_runs.append(checkpoint)
        frame = frame.f_back
    return Visit(first_runs) if first_runs else None


def run_in_checkpoint(
    visit: Visit, run: Callable[[], Outcome], wanted: Sequence[bool], caller: Side, callee: Side, name: str
) -> Outcome:
    """The second run reuses the first if it can, and otherwise has its random state and is compared."""

    def copied(outcome: Outcome) -> Outcome:
        return outcome[0], [to(y, caller.name, copy=not caller.immutable) for y in outcome[1]], outcome[2]

    first = visit.earlier if isinstance(visit.earlier, _FirstRun) else None
    if first and first.outcome and first.wanted == list(wanted):
        visit.note(first)
        return copied(first.outcome)
    if first is None:
        random, outcome = random_state(callee), run()
        kept = copied(outcome) if visit.keeps_results and not visit.is_repeat else None
        first = _FirstRun(random, list(wanted), sketch(caller, outcome[1]), kept)
        # With no first run to compare with, it must not be random at all.
        is_same = not visit.is_repeat or same_sketch(first.sketch, sketch(caller, run()[1]))
    else:
        with drawing_from(callee, first.random):
            outcome = run()
        is_same = same_sketch(first.sketch, sketch(caller, outcome[1]))
    if not is_same:
        alternative = "Or pass use_reentrant=False, if the checkpoint has that option."
        raise unrepeatable(name, "an activation checkpoint", alternative)
    visit.note(first)
    return outcome
