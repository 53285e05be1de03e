"""What lets a call be run again: Paddle's random state, and its `recompute`."""

from types import FrameType
from typing import Any

import paddle

from interop.backend import Gradients

# For each function: the variable that both runs share, and whether this is the second.
_BLOCKS = {
    "RecomputeFunction.forward": ("ctx", False),
    "RecomputeFunction.backward": ("ctx", True),
    "_recompute_without_reentrant": ("storage", False),
    "_recompute_without_reentrant.<locals>.unpack": ("storage", True),
}
CHECKPOINT_FUNCTIONS = frozenset(_BLOCKS)


def random_state() -> Any:
    return [(device, paddle.get_rng_state(device)) for device in {"cpu", paddle.get_device()}]


def set_random_state(state: Any) -> None:
    for device, saved in state:
        paddle.set_rng_state(saved, device)


def checkpoint_at(frame: FrameType) -> Gradients.Checkpoint | None:
    variable, is_repeat = _BLOCKS[frame.f_code.co_qualname]
    block = frame.f_locals.get(variable)
    if block is None:
        return None
    return Gradients.Checkpoint(vars(block).setdefault("interop_calls", []), is_repeat, variable == "storage")
