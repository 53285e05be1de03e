"""Descriptions of tensors and of conversions."""

from dataclasses import dataclass, fields

from interop._base.dtypes import read_dtype
from interop._base.sharding import Sharding


class _Default(str):
    """Tells a default from the same value when it is passed."""


@dataclass(frozen=True)
class Spec:
    """What a tensor is, without its values.

    `backend` is None for an object that no backend owns. `layout` is "dense" or the sparse format's own
    name. A symbolic tensor's unknown extents are -1. A sharded tensor has its whole shape, and the device
    of its first local shard.
    """

    __module__ = "interop"
    backend: str | None = None
    dtype: str = _Default("float32")
    shape: tuple[int, ...] = ()
    device: str = "cpu"
    layout: str = "dense"
    requires_grad: bool = False
    sharding: Sharding | None = None

    def __post_init__(self) -> None:
        if type(self.dtype) is _Default:
            vars(self).update(dtype=str(self.dtype), _has_default_dtype=True)
        elif not isinstance(self.dtype, str):
            object.__setattr__(self, "dtype", read_dtype(self.dtype))
        if type(self.shape) is not tuple:
            object.__setattr__(self, "shape", tuple(self.shape))

    def __str__(self) -> str:
        layout = "" if self.layout == "dense" else f" {self.layout}"
        place = f"{self.device}, {self.sharding}" if self.sharding else self.device
        return f"{self.backend or 'external'}{layout} {self.dtype}{list(self.shape)} on {place}"

    def __repr__(self) -> str:
        shown = (field.name for field in fields(self) if self.sharding or field.name != "sharding")
        return f"Spec({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def stated_dtype(spec: Spec) -> str | None:
    """None if the Spec was made without one."""
    return None if hasattr(spec, "_has_default_dtype") else read_dtype(spec.dtype)


@dataclass(frozen=True)
class Plan:
    """What `to` would do: whether the result shares the source's values, and why."""

    __module__ = "interop"
    shares: bool
    reason: str
    source: Spec
    result: Spec

    def __str__(self) -> str:
        return f"{self.source} -> {self.result}: {'shares' if self.shares else 'copies'}, as {self.reason}"
