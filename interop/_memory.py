"""Refuses an allocation that cannot fit. Linux would grant it, and kill the process on first touch."""

import os

from interop._errors import InteropMemoryError


def format_bytes(count: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1024:
            return f"{count:.0f} bytes" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} EiB"


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


def available_bytes() -> int:
    """Free and reclaimable memory where the system tells, else its total; capped by a container's limit."""
    fields = dict(line.split()[:2] for line in _read("/proc/meminfo").splitlines())
    if "MemAvailable:" in fields:
        available = (int(fields["MemAvailable:"]) + int(fields.get("SwapFree:", 0))) * 1024
    else:
        available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = (
        _read(f"/sys/fs/cgroup/{name}").strip() for name in ("memory.max", "memory/memory.limit_in_bytes")
    )
    return min([available, *(int(limit) for limit in limits if limit.isdigit())])


def require(nbytes: int, what: str) -> None:
    available = available_bytes()
    if nbytes > available:
        raise InteropMemoryError(
            f"{what} needs {format_bytes(nbytes)} of memory ({nbytes:,} bytes), and "
            f"{format_bytes(available)} is available. Convert a slice, or keep the data in its compact form."
        )
