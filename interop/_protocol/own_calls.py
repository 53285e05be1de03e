"""The framework's own calls, which keep a tensor in its graph where our copies would not."""

from collections.abc import Callable, Sequence
from typing import Any

from interop._base.aliases import Tensor
from interop._base.errors import InteropError, InteropGradientError
from interop._base.sharding import Sharding


class OwnCalls:
    """Used when the source and the target are one framework, and the tensor is tracked or traced.

    Each call is differentiable, works on traced values, and takes dense and sparse tensors. The defaults
    refuse, so that a backend that lacks one never loses a gradient.
    """

    def __init__(self, name: str, requires_grad: Callable[[Tensor], bool] | None = None) -> None:
        """`requires_grad` is asked at every export. Such a tensor is read-only to other frameworks."""
        self.name, self.requires_grad = name, requires_grad

    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the framework may record or trace what is done to any of these. It must be quick."""
        return self.requires_grad is not None and any(map(self.requires_grad, tensors))

    def _has_no_graph(self) -> bool:
        return self.requires_grad is None and type(self).in_graph is OwnCalls.in_graph

    def can_cast(self, source: str, result: str) -> bool:
        """Whether `copy` has a kernel for this cast to a float of 16 bits or fewer."""
        return False

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        """An independent tensor of that dtype, on that device or where `x` is. A dense one is contiguous."""
        raise self.refusal("copy or cast")

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        """`x` in that layout, sorted and with duplicates summed where that can be done. It may be `x`."""
        raise self.refusal("change the layout of")

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        """`x` with the framework's own sharding, for which each process has the data."""
        raise self.refusal("shard")

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        """Tensors of one shape, dtype and device, along a new first axis. Sparse ones give COO."""
        raise self.refusal("stack")

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        """One row, or a range of them that has a start and a stop."""
        raise self.refusal("slice")

    def unstack(self, x: Tensor) -> list[Any]:
        """Every row."""
        return [self.rows(x, index) for index in range(x.shape[0])]

    def guarded(self, outputs: list[Tensor], inputs: Sequence[Tensor], error: Exception) -> list[Tensor]:
        """`outputs`, which another framework computed. Their gradient to `inputs` has to raise `error`."""
        if self.in_graph(inputs):
            raise error
        return outputs

    def refusal(self, action: str) -> InteropError:
        return InteropGradientError(
            f"The {self.name} backend cannot {action} this tensor and keep its gradient.",
            f"Use {self.name}'s own call for that, or stop the tensor's gradient first.",
        )
