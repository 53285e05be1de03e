"""What a backend's declared capabilities promise, worked out apart from the planner."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

from interop.backend import SparseCapabilities
from interop.testing.kit import Kit
from interop.testing.samples import DTYPES, Array


def among(predicate: Callable[..., bool]) -> pytest.MarkDecorator:
    """Called plainly, a mark would take a named predicate for the test itself."""
    return pytest.mark.among.with_args(predicate)


def dense(*kits: Kit) -> bool:
    return all(kit.capabilities.dense for kit in kits)


def dense_pair(source: Kit, target: Kit) -> bool:
    return dense(source, target) and source is not target


def makes_sparse(source: Kit, *targets: Kit) -> bool:
    return all(kit.has_sparse for kit in (source, *targets)) and source.has_device("cpu")


def only(*names: str) -> pytest.MarkDecorator:
    return among(lambda *kits: tuple(kit.name for kit in kits) == names)


def differentiates(*kits: Kit) -> bool:
    return all(kit.backend.gradients() is not None for kit in kits)


def common_dtypes(*kits: Kit) -> list[str]:
    return [dtype for dtype in DTYPES if all(kit.holds(dtype) for kit in kits)]


def sparse_capabilities(kit: Kit) -> SparseCapabilities:
    assert kit.capabilities.sparse
    return kit.capabilities.sparse


def sparse_dtypes(*kits: Kit) -> list[str]:
    return [name for name in common_dtypes(*kits) if all(name in sparse_capabilities(k).dtypes for k in kits)]


def layouts(kit: Kit) -> tuple[str, ...]:
    return (
        ("coo", "csr") if kit.capabilities.sparse and kit.capabilities.sparse.csr_index_dtypes else ("coo",)
    )


def result_device(target: Kit, device: str) -> str:
    return next(name for name in (device, "cpu", "cuda:0") if target.has_device(name))


def _strides_fit(layout: Array, rule: str) -> bool:
    steps = [stride for stride, extent in zip(layout.strides, layout.shape, strict=True) if extent > 1]
    if rule == "permuted":
        return bool(layout.transpose(np.argsort(layout.strides)[::-1]).flags.c_contiguous)
    return layout.flags.c_contiguous or rule == "any" or (rule == "forward" and min(steps) >= 0)


def is_frozen(x: Any, layout: Array, source: Kit) -> bool:
    """Whether the memory must not be written through a result: it is read-only, or its elements repeat."""
    if source.is_tracked(x):
        return True
    layout = x if isinstance(x, np.ndarray) else layout
    if any(extent > 1 and not stride for extent, stride in zip(layout.shape, layout.strides, strict=True)):
        return True
    if isinstance(x, np.ndarray):
        return not x.flags.writeable
    if source.capabilities.memory == "flagged":
        return bool(getattr(source.backend.export(x, lambda device: None), "readonly", False))
    return source.capabilities.memory == "immutable"


def is_safe_for(x: Any, source: Kit, target: Kit) -> bool:
    """Whether a result that shared `x` would stay right while the program goes on."""
    if target.capabilities.memory == "immutable":  # which no array that the suite makes is safe for
        return source.capabilities.memory == "immutable"
    return source.can_be_kept(x)


def should_share(x: Any, layout: Array, source: Kit, target: Kit, copy: bool | None, device: str) -> bool:
    """`layout` is a NumPy array with the strides that `x` has."""
    capabilities, layout = target.capabilities, x if isinstance(x, np.ndarray) else layout
    dtype, size = layout.dtype.name, layout.itemsize
    moves = result_device(target, device).partition(":")[0] != device.partition(":")[0]
    if copy or moves or dtype in capabilities.copied_dtypes or not layout.dtype.isnative:
        return False
    is_float8_scalar = not layout.ndim and dtype.startswith("float8")
    if (device.startswith("cuda") or is_float8_scalar) and dtype in source.capabilities.copied_dtypes:
        return False
    if not device.startswith("cpu") and capabilities.reuses_device_imports and copy is None:
        return False
    if copy is None and not is_safe_for(x, source, target):
        return False
    if is_frozen(x, layout, source) and capabilities.memory == "writable" and copy is None:
        return False
    if capabilities.alignment and (
        source.address(x) % max(capabilities.alignment, size) or any(s % size for s in layout.strides)
    ):
        return layout.size == 1 and source.address(x) % max(capabilities.alignment, size) == 0
    distrusted = copy is None and (capabilities.mishandles_views or capabilities.strides == "permuted")
    return _strides_fit(
        layout,
        "contiguous" if distrusted or dtype in capabilities.contiguous_dtypes else capabilities.strides,
    )
