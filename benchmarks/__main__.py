"""Runs the benchmarks and prints Markdown tables: `python -m benchmarks`."""

import argparse
import importlib
import warnings
from pathlib import Path

SUITES = (
    "everyday",
    "calls",
    "snapshots",
    "leaves",
    "copies",
    "casts",
    "sparse",
    "ragged",
    "gradients",
    "compiled",
    "models",
    "storage",
    "files",
    "shards",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the size of the data")
    parser.add_argument("--chart", type=Path, help="draw the everyday results into this image")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # the peers' own
    importlib.import_module("torch")  # which would otherwise take the limit of one thread that Paddle sets
    for suite in arguments.suites or SUITES:
        module = importlib.import_module(f"benchmarks.{suite}")
        results = module.run(arguments.scale)
        if suite == "everyday" and arguments.chart:
            importlib.import_module("benchmarks.chart").draw(results, arguments.chart)


if __name__ == "__main__":
    main()
