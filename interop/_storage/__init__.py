"""Stores and sends trees of tensors. docs/format.md specifies the format and the limits.

Everything passes through one neutral form: plain containers whose tensors are lazy records.

    the caller's tree -> capture -> records -> a format's writer
    a format's reader -> records -> restore -> the caller's tree
"""

from interop._storage.api import dumps, load, loads, save
from interop._storage.packing import pack, unpack

__all__ = ["dumps", "load", "loads", "pack", "save", "unpack"]
