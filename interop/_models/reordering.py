"""Finds the order of a layer's input features, which differs after the two models flatten an image."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from interop._base.aliases import Array
from interop._models.runs import Entering

_SEARCHED = 16  # features before the first that differs, where a flattened block may start


def turned(width: int, first: int) -> Array:
    """The order in which a flattened (first, rest) is read as (rest, first)."""
    return np.arange(width).reshape(first, -1).T.ravel()


def distance(source: Entering, target: Entering, order: Array | None = None) -> float:
    """Between the two inputs' digests, relative to their largest entry."""
    if source.columns.shape != target.columns.shape:
        return np.inf
    ours = source.columns if order is None else source.columns[:, order]
    with np.errstate(all="ignore"):
        gap = float(np.abs(ours - target.columns).max())
        return gap and float(np.nan_to_num(gap / np.abs(ours).max(), nan=np.inf))


def has_same_values(source: Entering, target: Entering, tolerance: float) -> bool:
    """Whether they may, in any order. This is much quicker than `distance`."""
    return abs(source.size - target.size) <= tolerance * source.size


def _whole_orders(width: int) -> Iterator[Array]:
    for low in range(2, isqrt(width) + 1):
        for first in {low, width // low} if width % low == 0 else ():
            yield turned(width, first)


def _block_orders(source: Entering, target: Entering, tolerance: float, channels: int) -> Iterator[Array]:
    """For a flattened image that is joined to other features."""
    gaps, width = np.abs(source.columns - target.columns).max(0), source.columns.shape[1]
    (differing,) = np.nonzero(gaps > tolerance * np.abs(source.columns).max())
    for start in range(differing[0], max(differing[0] - _SEARCHED, -1), -1) if len(differing) else ():
        least = -((start - differing[-1] - 1) // channels) * channels
        for size in (least, least + channels):
            for first in (channels, size // channels) if start + size <= width else ():
                order = np.arange(width)
                order[start : start + size] = start + turned(size, first)
                yield order


def find_order(
    source: Entering, target: Entering, tolerance: float, likely: Array | None, channels: int
) -> Array | None:
    """For each of the target's features, which of the source's it is. None if it is as it is, or unknown.

    `likely` wins a tie, as when the features are all zero. `channels` are those of the latest image, or 0.
    """
    if source.columns.shape != target.columns.shape or not has_same_values(source, target, tolerance):
        return None
    unchanged = distance(source, target)
    if likely is not None and distance(source, target, likely) <= min(unchanged, tolerance):
        return likely
    if unchanged <= tolerance:
        return None
    blocks = _block_orders(source, target, tolerance, channels) if channels else ()
    for orders in (_whole_orders(source.columns.shape[1]), blocks):
        best = min(orders, key=lambda order: distance(source, target, order), default=None)
        if best is not None and distance(source, target, best) <= tolerance:
            return best
    return None
