"""What lets a call be run again: torch's random state, and its activation checkpoints."""

from types import FrameType
from typing import Any

import torch

from interop.backend import Gradients

# DeepSpeed, Megatron and FairScale name theirs in the same way.
_FIRST, _REPEAT = "CheckpointFunction.forward", "CheckpointFunction.backward"
_UNPACK = "_checkpoint_hook.__init__.<locals>.unpack_hook"
_DRIVERS = "checkpoint", "_checkpoint_impl"  # the second since torch 2.14
CHECKPOINT_FUNCTIONS = frozenset({_FIRST, _REPEAT, *_DRIVERS, _UNPACK})


def _generators() -> list[Any]:
    on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    return [torch.default_generator, *on_gpus]


def random_state() -> Any:
    """The host's is not a tensor, which a torch.func transform would wrap."""
    host, *on_gpus = _generators()
    is_readable = on_gpus and not torch.cuda.is_current_stream_capturing()
    return host.clone_state(), [generator.get_state() for generator in on_gpus] if is_readable else []


def set_random_state(state: Any) -> None:
    for generator, saved in zip(_generators(), [state[0].get_state(), *state[1]], strict=False):
        generator.set_state(saved)


def checkpoint_at(frame: FrameType) -> Gradients.Checkpoint | None:
    name, variables = frame.f_code.co_qualname, frame.f_locals
    is_reentrant = name in (_FIRST, _REPEAT)
    if name in _DRIVERS:  # a common name, and torch's own has no generator if it is reentrant
        inner = getattr(variables.get("gen"), "gi_frame", None)
        block = inner and inner.f_locals.get("new_frame")
    else:
        block = variables.get("ctx" if is_reentrant else "frame")
    if block is None:
        return None
    calls = vars(block).setdefault("interop_calls", [])
    return Gradients.Checkpoint(calls, name in (_REPEAT, _UNPACK), not is_reentrant)
