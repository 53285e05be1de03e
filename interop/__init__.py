"""Move dense, sparse and ragged tensors between NumPy, PyTorch, TensorFlow, PaddlePaddle and JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from interop._base.errors import InteropError, PrecisionWarning, UnconvertedWarning
from interop._core import load_planner_by, to
from interop._protocol.registry import available, backend_of, register

__version__ = "0.2.0"
__all__ = [
    "Comparison",
    "InteropError",
    "Opaque",
    "Plan",
    "PrecisionWarning",
    "Ragged",
    "Spec",
    "UnconvertedWarning",
    "available",
    "backend_of",
    "batches",
    "compare",
    "dumps",
    "explain",
    "functional",
    "load",
    "loads",
    "pack",
    "read_metadata",
    "register",
    "register_container",
    "save",
    "spec",
    "stack",
    "to",
    "transfer",
    "unpack",
    "unstack",
    "wrap",
]

# Imported on first use, so that `import interop` stays light.
_LAZY = {
    **dict.fromkeys(("explain", "spec"), "interop._convert"),
    **dict.fromkeys(("Plan", "Spec"), "interop._base.spec"),
    **dict.fromkeys(("stack", "unstack"), "interop._batching.stacking"),
    "Opaque": "interop._base.opaque",
    "Ragged": "interop._base.ragged",
    "register_container": "interop._trees.containers",
    "batches": "interop._batching.batches",
    "functional": "interop._gradients.functional",
    "wrap": "interop._gradients.wrapper",
    **dict.fromkeys(("transfer", "compare"), "interop._models.api"),
    "Comparison": "interop._models.comparison",
    **dict.fromkeys(("save", "load", "dumps", "loads", "read_metadata"), "interop._storage.api"),
    **dict.fromkeys(("pack", "unpack"), "interop._storage.packing"),
}
load_planner_by(lambda: importlib.import_module("interop._convert"))

if TYPE_CHECKING:
    from interop._base.opaque import Opaque
    from interop._base.ragged import Ragged
    from interop._base.spec import Plan, Spec
    from interop._batching.batches import batches
    from interop._batching.stacking import stack, unstack
    from interop._convert import explain, spec
    from interop._gradients.functional import functional
    from interop._gradients.wrapper import wrap
    from interop._models.api import compare, transfer
    from interop._models.comparison import Comparison
    from interop._storage.api import dumps, load, loads, read_metadata, save
    from interop._storage.packing import pack, unpack
    from interop._trees.containers import register_container
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'interop' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_LAZY[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
