"""The framework's own calls, which keep a tensor in its graph where our copies would not."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from interop._base.aliases import Tensor
from interop._base.errors import InteropError, InteropGradientError
from interop._base.sharding import Sharding


class OwnCalls:
    """Holds the calls that interop uses when a tracked or traced tensor stays in its framework.

    Each call is differentiable, works on traced values, and takes dense and sparse tensors. The defaults
    raise an `InteropError`, so that a backend that lacks one never loses a gradient.

    Args:
        name: The backend's name.
        requires_grad: Says whether a tensor requires a gradient, which makes it read-only to other
            frameworks. It is asked at every export.
    """

    def __init__(self, name: str, requires_grad: Callable[[Tensor], bool] | None = None) -> None:
        self.name, self.requires_grad = name, requires_grad

    def in_graph(self, tensors: Sequence[Tensor]) -> bool:
        """Returns whether the framework may record or trace what is done to any of `tensors`.

        It has to be quick.
        """
        return self.requires_grad is not None and any(map(self.requires_grad, tensors))

    def _has_no_graph(self) -> bool:
        return self.requires_grad is None and type(self).in_graph is OwnCalls.in_graph

    def can_cast(self, source: str, result: str) -> bool:
        """Returns whether `copy` can cast the dtype `source` to `result`, a float of 16 bits or fewer."""
        return False

    def copy(self, x: Tensor, dtype: str, device: str | None) -> Tensor:
        """Returns an independent copy of `x` with `dtype`, on `device` or, for None, where `x` is.

        A dense copy is contiguous.
        """
        raise self.refusal("copy or cast")

    def with_layout(self, x: Tensor, layout: str) -> Tensor:
        """Returns `x` in `layout`, sorted and with duplicates summed where it can be. That may be `x`."""
        raise self.refusal("change the layout of")

    def with_sharding(self, x: Tensor, sharding: Sharding) -> Tensor:
        """Returns `x` with the framework's own `sharding`, for which each process has the data."""
        raise self.refusal("shard")

    def stack(self, tensors: Sequence[Tensor]) -> Tensor:
        """Joins `tensors`, of one shape, dtype and device, along a new first axis. Sparse ones give COO."""
        raise self.refusal("stack")

    def rows(self, x: Tensor, index: int | slice) -> Tensor:
        """Returns the row of `x` at `index`, or the rows of a slice that has a start and a stop."""
        raise self.refusal("slice")

    def unstack(self, x: Tensor) -> list[Any]:
        """Returns every row of `x`. The default uses `rows`."""
        return [self.rows(x, index) for index in range(x.shape[0])]

    def concatenate(self, tensors: Sequence[Tensor]) -> Tensor:
        """Joins dense `tensors`, of one dtype and device, along their first axis."""
        raise self.refusal("join")

    def split(self, x: Tensor, lengths: Sequence[int]) -> list[Any]:
        """Cuts the dense `x` along its first axis into parts of these `lengths`. The default uses `rows`."""
        return [self.rows(x, slice(*span)) for span in pairwise(accumulate(lengths, initial=0))]

    def pad(self, x: Tensor, shape: Sequence[int] | None, fill: Any) -> Tensor:
        """Returns `x` with the number `fill` at the end of each axis, up to `shape`.

        With no `shape`, `x` is ragged and its offsets are traced, and it is padded to its longest row.
        """
        raise self.refusal("pad")

    def guarded(self, outputs: list[Tensor], inputs: Sequence[Tensor], error: Exception) -> list[Tensor]:
        """Returns `outputs`, which another framework computed, such that their gradient raises `error`.

        The default raises it at once if any of `inputs` is in the graph.
        """
        if self.in_graph(inputs):
            raise error
        return outputs

    def refusal(self, action: str) -> InteropError:
        """Returns the error for an `action`, such as "stack", that would lose the gradient."""
        return InteropGradientError(
            f"The {self.name} backend cannot {action} this tensor and keep its gradient.",
            f"Use {self.name}'s own call for that, or stop the tensor's gradient first.",
        )
