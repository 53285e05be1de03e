"""Tells the user's limit on threads from the one that importing Paddle sets where there is none."""

import os
import sys
from pathlib import Path

_LIMIT = "OMP_NUM_THREADS"
_PADDLES_FIRST = "CUSTOM_DEVICE_ROOT"  # which its import sets just before


def is_paddles() -> bool:
    """The environment lists its variables in the order in which they were first set."""
    names = [name for name in os.environ if name in (_PADDLES_FIRST, _LIMIT)]
    return "paddle" in sys.modules and names == [_PADDLES_FIRST, _LIMIT] and not _was_inherited()


def _was_inherited() -> bool:
    at_start = Path("/proc/self/environ")
    return os.access(at_start, os.R_OK) and f"\0{_LIMIT}=".encode() in b"\0" + at_start.read_bytes()
