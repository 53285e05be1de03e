"""The ragged objects that have no backend: list columns, Awkward arrays and Python's lists of rows."""

import itertools
from typing import Any

import numpy as np

from interop._base.ragged import Ragged
from interop._convert.numbers import made_by_copying
from interop._integrations import awkward
from interop._integrations.tables import lists


def holds_lists(x: Any) -> bool:
    return awkward.holds_lists(x) or lists.holds_lists(x)


def export_ragged(x: Any) -> Ragged | None:
    """None for anything else."""
    if found := awkward.read_lists(x):
        values, offsets, is_view = found
        return Ragged(
            values if is_view else made_by_copying("its rows are scattered in memory", values), offsets
        )
    return lists.read_lists(x)


def ragged_of_rows(rows: Any) -> Ragged | None:
    """For a list of lists of numbers whose lengths differ."""
    if not all(type(row) in (list, tuple) for row in rows) or len(set(map(len, rows))) < 2:
        return None
    return Ragged(list(itertools.chain.from_iterable(rows)), np.cumsum([0, *map(len, rows)]))
