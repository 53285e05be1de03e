"""The README's chart."""

from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt


def draw(speedups: dict[tuple[str, str], float], path: Path) -> None:
    matplotlib.use("agg")
    ordered = sorted(speedups.items(), key=lambda item: item[1])
    figure, axes = plt.subplots(figsize=(7, 5), layout="constrained")
    bars = axes.barh(
        [" → ".join(pair) for pair, _ in ordered], [ratio for _, ratio in ordered], color="#3b75af"
    )
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        title="interop.to against the target's from_dlpack", xlabel="times faster (4 KiB of float32, shared)"
    )
    axes.margins(x=0.08, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
