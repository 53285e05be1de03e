"""Devices are strings: "cpu", "cpu:1" for a framework's virtual CPU, "cuda:0" by CUDA ordinal."""

import re

from interop._base.errors import InteropValueError

_DLPACK_KINDS = {"cpu": 1, "cuda": 2, "opencl": 4, "vulkan": 7, "mps": 8, "rocm": 10, "xpu": 14}
_KINDS_BY_NUMBER = {number: kind for kind, number in _DLPACK_KINDS.items()}
GPU_KINDS = ("cuda", "rocm", "xpu", "mps", "tpu")
_SPELLING = r"(?:.*/)?(?:device:)?(?:place\()?([a-z_]+)(?::(\d+))?\)?"


def device_name(kind: str, index: int | None) -> str:
    """Returns interop's name for the device of this `kind` and `index`. An index of None counts as 0.

    Example:
        >>> device_name("cpu", 0), device_name("cuda", None)
        ('cpu', 'cuda:0')
    """
    return "cpu" if kind == "cpu" and not index else f"{kind}:{index or 0}"


def split_device(device: str) -> tuple[str, int]:
    """Returns the kind and the index in the name `device`.

    Example:
        >>> split_device("cuda:1"), split_device("cpu")
        (('cuda', 1), ('cpu', 0))
    """
    kind, _, index = device.partition(":")
    return kind, int(index or 0)


def is_host(device: str) -> bool:
    return device.startswith("cpu")


def parse_device(text: str) -> str:
    """Reads "cuda:1", "gpu", "/device:GPU:1", "Place(cpu)" and the like. A bare "cuda" stays bare."""
    match = re.fullmatch(_SPELLING, text.strip().lower())
    if not match:
        raise InteropValueError(f"device={text!r} is not a device.", 'Use "cpu", "cuda" or "cuda:1".')
    kind, index = match.groups()
    kind = {"gpu": "cuda", "gpu_pinned": "cpu"}.get(kind, kind)
    return kind if index is None else device_name(kind, int(index))


def from_dlpack(number: int, index: int) -> str:
    return device_name(_KINDS_BY_NUMBER.get(number, f"dlpack{number}"), index)


def to_dlpack(device: str) -> tuple[int, int]:
    kind, index = split_device(device)
    if kind not in _DLPACK_KINDS:
        raise InteropValueError(f"DLPack has no device {device!r}.", f"It has: {', '.join(_DLPACK_KINDS)}.")
    return _DLPACK_KINDS[kind], index
