"""Timing and reporting, common to the benchmarks."""

import ctypes
import gc
import statistics
import time
import timeit
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from interop._cli.table import markdown

Work = Callable[[], Any]


def race(
    contenders: Mapping[str, Work], rounds: int = 21, round_seconds: float = 0.005, pause: float = 0
) -> dict[str, float]:
    """Each one's seconds a call. They take turns, so a slow spell of the machine hits all alike.

    Short calls get their median round. Long ones get their best, since a virtual machine's first touch of
    a page can cost ten times the work, and falls on whoever happens to be given that page.

    A library's threads spin for a while after a call. A `pause` before each turn lets them go to sleep, so
    that they take no core from the next contender.
    """
    timers = {name: timeit.Timer(work) for name, work in contenders.items()}
    counts = {}
    for name, timer in timers.items():
        if timer.timeit(1) > 0.2:  # long enough that warming up is no part of it
            counts[name] = 1
        else:
            counts[name] = max(1, int(round_seconds / min(timer.repeat(3, 1))))

    def turn(name: str) -> float:
        if pause:
            time.sleep(pause)
        return timers[name].timeit(counts[name]) / counts[name]

    samples = [{name: turn(name) for name in timers} for _ in range(rounds)]
    typical: Any = min if min(counts.values()) == 1 else statistics.median
    return {name: typical(sample[name] for sample in samples) for name in timers}


def _status_bytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def resident_bytes() -> int:
    """Leaves out mapped libraries, whose pages come and go at the system's will."""
    return _status_bytes("RssAnon")


def peak_extra_bytes(work: Work) -> int:
    """How far resident memory rises during a call, its result included. Linux only."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages that are still resident would hide new use
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    before = _status_bytes("VmRSS")
    result = work()
    peak = _status_bytes("VmHWM") - before
    del result
    return peak


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n\n{markdown([header, *rows])}", flush=True)
