"""The README's chart."""

import statistics
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt

TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)
MARKS = (("4 KiB", "o", "#3b75af"), ("1 MiB", "s", "#e09f3e"), ("32 MiB", "^", "#4c956c"))


def draw(speeds: dict[str, list[float]], path: Path) -> None:
    """Each call has a speed for each size, or only for the first."""
    matplotlib.use("agg")
    names = sorted(speeds, key=lambda name: statistics.geometric_mean(speeds[name]))
    figure, axes = plt.subplots(figsize=(7.5, 0.2 * len(names) + 1), layout="constrained")
    axes.hlines(
        names, [min(speeds[name]) for name in names], [max(speeds[name]) for name in names], "#bbbbbb"
    )
    for at, (size, marker, colour) in enumerate(MARKS):
        timed = [name for name in names if len(speeds[name]) > at]
        axes.scatter([speeds[name][at] for name in timed], timed, 18, colour, marker, label=size, zorder=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title="Everyday calls", xlabel="speed, against the fastest native recipe", xscale="log")
    ticks = [tick for tick in TICKS if axes.get_xlim()[0] < tick < axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.minorticks_off()
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.legend(loc="lower right")
    axes.margins(y=0.015)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
