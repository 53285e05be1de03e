"""Descriptions of tensors and of conversions."""

from dataclasses import dataclass, fields

from interop._base.dtypes import read_dtype
from interop._base.sharding import Sharding


class _Default(str):
    """Tells a default from the same value when it is passed."""


@dataclass(frozen=True)
class Spec:
    """Describes a tensor without its values. `spec` returns one, and a target or a template can be one.

    Attributes:
        backend: The name of its backend, or None for an object that no backend owns.
        dtype: The name of its dtype. Any framework's dtype is accepted, and read as its name.
        shape: Its whole shape, even if it is sharded. It has -1 for a ragged axis or an unknown extent.
        device: The name of its device. For a sharded tensor that is the device of the first local shard.
        layout: It is "dense", "ragged", or the sparse format's own name.
        requires_grad: Whether it requires a gradient.
        sharding: How it is spread over a mesh, or None if it is whole.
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
    """Says what `to` would do. `explain` returns one, and printing it gives one line.

    Attributes:
        shares: Whether the result shares the source's values.
        reason: Why it does or does not.
        source: The `Spec` of the source.
        result: The `Spec` of the result.
    """

    __module__ = "interop"
    shares: bool
    reason: str
    source: Spec
    result: Spec

    def __str__(self) -> str:
        return f"{self.source} -> {self.result}: {'shares' if self.shares else 'copies'}, as {self.reason}"
