"""The source for our own neutral forms, such as memory that a feature has made, cut or loaded."""

from interop._base.aliases import Tensor
from interop._base.dtypes import ALL_DTYPES
from interop._base.spec import Spec
from interop._core import Buffer, LoadedBackend
from interop._protocol.adapter import Backend
from interop._protocol.capabilities import Capabilities
from interop._protocol.forms import Exported, Sparse
from interop._protocol.own_calls import OwnCalls
from interop._protocol.producers import download
from interop._protocol.registry import backend_of_type
from interop._protocol.topics.dense import Shortcuts, Streams


def layout_of(sparse: Sparse) -> str:
    if sparse.pointers is None:
        return "coo"
    return ("bsc" if sparse.block else "csc") if sparse.transposed else "bsr" if sparse.block else "csr"


def _view(form: Exported) -> Buffer | None:
    """A new one, since a Buffer belongs to the result that it is handed to."""
    return form.view() if type(form) is Buffer else None


class _Neutral(Backend):
    name = ""
    capabilities = Capabilities(dtypes=ALL_DTYPES, memory="flagged")

    def shortcuts(self) -> Shortcuts:
        return Shortcuts(export=_view)

    def own_calls(self) -> OwnCalls:
        return OwnCalls(self.name)

    def export(self, x: Exported, streams: Streams) -> Exported:
        return _view(x) or x

    def describe(self, x: Tensor) -> Spec:
        if isinstance(x, Sparse):
            owner = backend_of_type(type(x.values))
            values = (owner.adapter if owner else self).describe(x.values)
            return Spec(None, values.dtype, x.shape, values.device, layout_of(x))
        return Spec(None, x.dtype, x.shape, x.device)

    def copy(self, x: Buffer, device: str, dtype: str) -> Tensor:
        """Only ever to the host, and without a cast."""
        return download(x)


NEUTRAL = LoadedBackend(_Neutral())
