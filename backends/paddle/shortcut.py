"""The commonest cases. Cython compiles this file, as an interpreted frame would be a third of a call."""

from collections.abc import Callable
from typing import Any

from interop.backend import Buffer


def requires_grad(x: Any) -> bool:
    return not x.stop_gradient


def exporter(tensor: Any, direct: Callable[[Any], Any]) -> Callable[[Any], Any]:
    is_dense, is_initialized = tensor.is_dense, tensor._is_initialized

    def export(x: Any) -> Any:
        if isinstance(x, tensor) and is_dense(x) and is_initialized(x):
            buffer = direct(x)
            buffer.release_later = True
            return buffer
        return None

    return export


def importer(
    thread_state: Any, claimed_elsewhere: Callable[[Buffer], Any], direct: Callable[[Buffer], Any]
) -> Callable[[Any], Any]:
    claim = Buffer.claim_address

    def import_dense(buffer: Buffer) -> Any:
        if thread_state._dygraph_tracer_ is None or not buffer.nbytes:
            return None
        return direct(buffer) if claim(buffer) else claimed_elsewhere(buffer)

    return import_dense
