"""Everyday calls at three sizes, each against the fastest of its native recipes."""

import statistics
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.everyday_rows import NAMES, ROWS, Row
from benchmarks.measure import Work, race, show
from interop._base.memory import format_bytes
from interop.testing import assert_close

SIZES = (4 << 10, 1 << 20, 32 << 20)
ROUNDS = {False: (15, 0.002, 0), True: (7, 0.03, 0.02)}  # by whether a call may use threads


class Result(NamedTuple):
    ours: float
    native: float
    recipe: str
    is_behind: bool  # it takes over 1.1 times its recipe, plus one call of torch.from_numpy

    @property
    def speed(self) -> float:
        return self.native / self.ours


def _compiled(expression: str, x: Any) -> Work:
    work: Work = eval(f"lambda: {expression}", {**NAMES, "x": x})
    return work


def _as_compared(result: Any) -> Any:
    return list(result) if isinstance(result, tuple) else dict(result) if isinstance(result, dict) else result


def measure(row: Row, nbytes: int) -> Result:
    x, array = row.make(nbytes // 4), np.ones(4)
    works = {expression: _compiled(expression, x) for expression in (row.ours, *row.recipes)}
    for recipe in () if row.setup else row.recipes:  # what a setup makes is uninitialised
        assert_close(_as_compared(works[recipe]()), _as_compared(works[row.ours]()), rtol=0, atol=0)
    first = race(works, rounds=1, round_seconds=0.001)
    # One that is far behind the best recipe would only take up time.
    recipes = [recipe for recipe in row.recipes if first[recipe] < 3 * min(map(first.get, row.recipes))]
    works = {expression: works[expression] for expression in (row.ours, *recipes)}
    works |= {"setup": _compiled(row.setup, x)} if row.setup else {}
    times = race(works, *ROUNDS[nbytes > SIZES[0] and max(map(first.get, works.keys() - {"setup"})) > 5e-6])
    unit = race({"unit": lambda: torch.from_numpy(array)}, 3, 0.001)["unit"]
    fastest = min(recipes, key=times.__getitem__)
    ours, native = (times[side] - times.get("setup", 0) for side in (row.ours, fastest))
    return Result(ours, native, fastest, ours > 1.1 * native + unit)


def run(scale: float = 1.0) -> dict[str, list[float]]:
    """The speeds of each call, by size."""
    sizes = (*SIZES[:2], max(int(SIZES[2] * scale), SIZES[1]))
    results = {
        row.name: [measure(row, nbytes) for nbytes in (sizes if row.is_sized else sizes[:1])] for row in ROWS
    }
    table = [
        [
            name,
            format_bytes(nbytes),
            f"`{result.recipe}`",
            *(f"{seconds * 1e6:,.1f}" for seconds in result[:2]),
            f"{result.speed:.2f}×{' †' * result.is_behind}",
        ]
        for name, found in results.items()
        for nbytes, result in zip(sizes, found, strict=False)
    ]
    title = "Everyday calls. † marks one that takes over 1.1 times its recipe plus a torch.from_numpy call"
    show(title, ["call", "size", "fastest recipe", "interop, µs", "recipe, µs", "speed"], table)
    groups = {format_bytes(n): [x[at] for x in results.values() if len(x) > at] for at, n in enumerate(sizes)}
    groups["all"] = [result for found in results.values() for result in found]
    averages = statistics.geometric_mean, statistics.median
    summary = [
        [
            name,
            str(len(group)),
            *(f"{average([result.speed for result in group]):.2f}×" for average in averages),
            str(sum(result.is_behind for result in group)),
        ]
        for name, group in groups.items()
        if group
    ]
    show("By size", ["size", "rows", "geometric mean", "median", "rows with †"], summary)
    return {name: [result.speed for result in found] for name, found in results.items()}
