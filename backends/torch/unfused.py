"""Simple forms of the fused operations whose higher derivatives torch lacks or gets wrong."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from interop.backend import Tensor

# These take the saved mean and deviation for constants, so their own derivatives are wrong.
LAST_RIGHT_NODE = re.compile("(Layer|Batch)NormBackwardBackward")
_ATTENTION = functional.scaled_dot_product_attention, functional.multi_head_attention_forward
# For each norm, the axes over which it takes statistics, given its arguments. With none it uses running ones.
_AXES: dict[Any, Callable[[dict[str, Any], int], list[int]]] = {
    functional.layer_norm: lambda given, rank: [*range(rank - len(given["normalized_shape"]), rank)],
    functional.batch_norm: lambda given, rank: [0, *range(2, rank)] if given["training"] else [],
    functional.instance_norm: lambda given, rank: [*range(2, rank)] if given["use_input_stats"] else [],
}


class Unfused(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _ATTENTION:
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        result = func(*args, **kwargs)  # which checks the arguments, and updates running statistics
        if func not in _AXES or not (result.requires_grad and result.numel()):
            return result
        bound = inspect.signature(func).bind(*args, **kwargs)
        bound.apply_defaults()
        axes = _AXES[func](bound.arguments, result.ndim)
        return _normalized(bound.arguments, axes, func).to(result.dtype)


def _normalized(given: dict[str, Any], axes: list[int], norm: Any) -> Tensor:
    x = given["input"].to(torch.promote_types(given["input"].dtype, torch.float32))
    along_channels = (...,) + (None,) * (0 if norm is functional.layer_norm else x.ndim - 2)
    centred = x - (x.mean(axes, keepdim=True) if axes else given["running_mean"][along_channels])
    variance = centred.square().mean(axes, keepdim=True) if axes else given["running_var"][along_channels]
    y = centred * torch.rsqrt(variance + given["eps"])
    y = y if given["weight"] is None else y * given["weight"][along_channels]
    return y if given["bias"] is None else y + given["bias"][along_channels]
