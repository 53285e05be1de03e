"""Runs the benchmarks and prints Markdown tables: `python -m benchmarks`."""

import argparse
import importlib
import os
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
    threads = os.environ.get("OMP_NUM_THREADS")
    importlib.import_module("torch")  # which reads it once, so must come before Paddle
    for suite in arguments.suites or SUITES:
        module = importlib.import_module(f"benchmarks.{suite}")
        if threads is None:
            os.environ.pop("OMP_NUM_THREADS", None)  # importing Paddle sets it to 1
        results = module.run(arguments.scale)
        if suite == "everyday" and arguments.chart:
            importlib.import_module("benchmarks.chart").draw(results, arguments.chart)


if __name__ == "__main__":
    main()
