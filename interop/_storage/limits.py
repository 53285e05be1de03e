"""The bounds that keep a small file from costing much time or memory."""

import json
import re
import sys
from typing import Any

import numpy as np

from interop._base.errors import InteropMemoryError, depth_error
from interop._base.memory import format_bytes
from interop._storage.failures import corrupt, shown

MAX_RANK = 64
MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
MAX_ITEMS = 50_000_000  # more would not fit in a header

# Input may expand by any ratio to less than its allowance, and by MAX_RATIO beyond that.
MAX_RATIO = 200
DATA_ALLOWANCE = 1 << 30
STRUCTURE_ALLOWANCE = 1 << 23  # headers and pickles, which grow again as Python objects

_SAFE_RECURSION = 1000
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BRACKETS_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def least_input(expanded: int, allowance: int = DATA_ALLOWANCE) -> int:
    """The fewest bytes that are allowed to stand for this many."""
    return 0 if expanded < allowance else -(-expanded // MAX_RATIO)


def require_proportion(expanded: int, stored: int, allowance: int = DATA_ALLOWANCE) -> None:
    if stored < least_input(expanded, allowance):
        raise InteropMemoryError(
            f"Its {format_bytes(stored)} would expand to {format_bytes(expanded)} or more, as a "
            f"decompression bomb does. From {format_bytes(allowance)} up, the limit is {MAX_RATIO} times "
            "the stored size.",
            "If you trust it, save it again uncompressed, with contiguous tensors.",
        )


class Budget:
    """The same rule for several expansions together."""

    def __init__(self, allowance: int = DATA_ALLOWANCE) -> None:
        self.allowance, self.expanded, self.stored = allowance, 0, 0

    def spend(self, expanded: int, stored: int) -> None:
        self.expanded, self.stored = self.expanded + expanded, self.stored + stored
        require_proportion(self.expanded, self.stored, self.allowance)


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def read_extents(given: Any, what: str, rank: int = MAX_RANK) -> tuple[int, ...]:
    """A shape or strides from a file."""
    if not (isinstance(given, list | tuple) and len(given) <= rank and all(map(is_count, given))):
        raise corrupt(f"{what} is {shown(given)}, not up to {rank} non-negative 64-bit integers")
    return tuple(given)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise corrupt(f"the name {shown(key)} is a duplicate")
            seen.add(key)
    return found


def read_json(text: bytes, what: str, *, repeats: bool = False) -> Any:
    """With `repeats`, the last of two equal keys counts, as in a file that people edit."""
    # The parser recurses on the C stack, which a raised recursion limit leaves unguarded.
    if sys.getrecursionlimit() > _SAFE_RECURSION:
        steps = _JSON_STRING.sub(b"", text).translate(_BRACKETS_AS_STEPS, _ALL_BUT_BRACKETS)
        if np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0) > _SAFE_RECURSION:
            raise depth_error()
    try:
        return json.loads(text.decode("utf-8-sig"), object_pairs_hook=None if repeats else _without_repeats)
    except RecursionError:
        raise depth_error() from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise corrupt(f"{what} is not valid JSON ({error})") from error
