"""Paddle's dynamic and static modes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import paddle

# Paddle enters dynamic mode through a generator that only the importing thread holds. That thread is often
# whichever first converts to Paddle. If the generator died with it, other threads would start in static mode.
_DYNAMIC_MODE = getattr(paddle.base.framework.global_var, "_functional_dygraph_context_manager", None)


def eagerly() -> AbstractContextManager[Any]:
    """Outside dynamic mode, making an eager tensor, even by `detach`, crashes the process."""
    return nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard()


def tracked_like(whole: Any, part: Any) -> Any:
    """An alias of a part of a tensor that requires a gradient if the whole does."""
    alias = part.detach()
    alias.stop_gradient = whole.stop_gradient
    return alias


def builds_program() -> bool:
    """Whether this is static mode proper, in which operations do not take eager tensors."""
    return not (paddle.in_dynamic_mode() or paddle.base.dygraph.base.in_to_static_mode())
