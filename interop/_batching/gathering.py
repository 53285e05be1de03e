"""Takes each item's values as it arrives, since a source may refill one array for all of its items."""

from typing import Any

import numpy as np

from interop._base.aliases import Tensor
from interop._batching.tensor_rows import home_request
from interop._convert import as_own, classify, copied, export_dense, guarded
from interop._core import Buffer, Gatherer, LoadedBackend, Request
from interop._protocol.forms import Deferred
from interop._trees.walk import SparingWalk


class Gathering(SparingWalk, Gatherer):
    """For the items of one batch. Dense tensors on the host are written once, straight to their places."""

    @staticmethod
    def home_of(x: Tensor, source: LoadedBackend) -> Request | None:
        return home_request(x, source) if source.name else None

    def leaf(self, node: Any) -> Any:
        if source := classify(node, numeric=True):
            return guarded(node, None, lambda: self._snapshot(node, source))
        return node.copy() if isinstance(node, np.ndarray | bytearray) else node

    def _snapshot(self, x: Tensor, source: LoadedBackend) -> Any:
        if source.is_immutable and not source.adapter.is_variable(x):
            return x
        exported = None if self.stays_in_graph(x, source) else source.export(x)
        row = self.gather(x, source, exported) if isinstance(exported, Buffer) else None
        if row is None and not source.name and isinstance(exported, Buffer | Deferred):
            return as_own(copied(export_dense(x, source).on_host()))  # which still belongs to no framework
        return row or home_request(x, source).replace(copy=True).convert(x, source)
