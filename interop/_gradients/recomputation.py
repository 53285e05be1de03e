"""Calls inside the caller's activation checkpoints, which run twice and have to give the same both times."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop._base.aliases import Tensor
from interop._core import to
from interop._gradients.handover import Side
from interop._gradients.reruns import Sketch, drawing_from, random_state, same_sketch, sketch, unrepeatable
from interop._gradients.run import Call, Run
from interop._protocol.gradients import Checkpoint, Subset

_POSITION = "interop: calls repeated"  # kept among a frame's locals, since a block can be repeated again
_BOUNDARY = Run.__call__.__code__
# Their skeleton, their tensors and the pull-back.
Results = tuple[Any, list[Tensor], Any]


@dataclass
class _FirstRun:
    random: Any
    wanted: Subset
    sketch: Sketch
    results: Results | None  # if the checkpoint keeps the pull-back anyway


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


def find_checkpoints(caller: Side) -> Visit | None:
    """The search ends at another wrapped call."""
    gradients = caller.gradients
    if not (gradients and (names := gradients.checkpoint_functions)):
        return None
    first_runs: list[Checkpoint] = []
    frame: Any = sys._getframe(1)
    while frame and (code := frame.f_code) is not _BOUNDARY:
        if code.co_qualname in names and (checkpoint := gradients.checkpoint_at(frame)):
            if checkpoint.is_repeat:
                position = frame.f_locals[_POSITION] = frame.f_locals.get(_POSITION, -1) + 1
                return Visit(first_runs, True, next(iter(checkpoint.calls[position:]), None))
            first_runs.append(checkpoint)
        frame = frame.f_back
    return Visit(first_runs) if first_runs else None


def run_in_checkpoint(visit: Visit, call: Call, wanted: Subset, run: Callable[[], Results]) -> Results:
    """The second run reuses the first if it can, and otherwise has its random state and is compared."""
    caller, callee = call.caller, call.function.callee

    def copied(results: Results) -> Results:
        return results[0], [to(y, caller.name, copy=not caller.immutable) for y in results[1]], results[2]

    first = visit.earlier if isinstance(visit.earlier, _FirstRun) else None
    if first and first.results and first.wanted == wanted:
        visit.note(first)
        return copied(first.results)
    if first is None:
        random, results = random_state(callee), run()
        kept = copied(results) if visit.keeps_results and not visit.is_repeat else None
        first = _FirstRun(random, wanted, sketch(caller, results[1]), kept)
        # With no first run to compare with, it must not be random at all.
        is_same = not visit.is_repeat or same_sketch(first.sketch, sketch(caller, run()[1]))
    else:
        with drawing_from(callee, first.random):
            results = run()
        is_same = same_sketch(first.sketch, sketch(caller, results[1]))
    if not is_same:
        alternative = "Or pass use_reentrant=False, if the checkpoint has that option."
        raise unrepeatable(call.function.name, "an activation checkpoint", alternative)
    visit.note(first)
    return results
