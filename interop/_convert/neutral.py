"""The source for our own neutral forms, such as memory that a feature has made, cut or loaded."""

from interop._base.aliases import Tensor
from interop._base.dtypes import KNOWN_DTYPES
from interop._base.errors import InteropTypeError, type_name
from interop._base.ragged import Ragged
from interop._base.spec import Spec
from interop._convert.unknown import UNKNOWN
from interop._core import Buffer, LoadedBackend
from interop._protocol.adapter import Backend
from interop._protocol.capabilities import Capabilities
from interop._protocol.forms import Deferred, Exported, Sparse, ragged_spec
from interop._protocol.own_calls import OwnCalls
from interop._protocol.producers import download, has_protocol
from interop._protocol.registry import backend_of_type
from interop._protocol.topics.dense import Shortcuts, Streams


def layout_of(sparse: Sparse) -> str:
    if sparse.pointers is None:
        return "coo"
    return ("bsc" if sparse.block else "csc") if sparse.transposed else "bsr" if sparse.block else "csr"


def part_of_ragged(x: Tensor, name: str) -> tuple[LoadedBackend, Spec]:
    """The backend that reads a ragged tensor's values or offsets, and their Spec."""
    source = NEUTRAL if isinstance(x, Buffer | Deferred | Ragged) else backend_of_type(type(x))
    if source is None and (has_protocol(x) or isinstance(x, list | tuple | range)):
        source = UNKNOWN
    found = source.adapter.describe(x) if source else None
    if not (source and found and found.layout == "dense" and found.shape):
        raise InteropTypeError(
            f"The {name} of a ragged tensor must be a dense tensor with a first axis, and they are a "
            f"{found or type_name(x)}.",
            "Only one axis can be ragged, so flatten or pad any that is nested deeper.",
        )
    return source, found


def _view(form: Exported) -> Buffer | None:
    """A new one, since a Buffer belongs to the result that it is handed to."""
    return form.view() if type(form) is Buffer else None


class _Neutral(Backend):
    name = ""
    capabilities = Capabilities(dtypes=KNOWN_DTYPES, memory="flagged")

    def shortcuts(self) -> Shortcuts:
        return Shortcuts(export=_view)

    def own_calls(self) -> OwnCalls:
        return OwnCalls(self.name)

    def export(self, x: Exported, streams: Streams) -> Exported:
        return _view(x) or x

    def describe(self, x: Tensor) -> Spec:
        if isinstance(x, Deferred):
            return x.spec
        if isinstance(x, Ragged):
            count = part_of_ragged(x.offsets, "offsets")[1].shape[0]
            return ragged_spec(part_of_ragged(x.values, "values")[1], max(count - 1, -1))
        if isinstance(x, Sparse):
            owner = backend_of_type(type(x.values))
            values = (owner.adapter if owner else self).describe(x.values)
            return Spec(None, values.dtype, x.shape, values.device, layout_of(x))
        return Spec(None, x.dtype, x.shape, x.device)

    def copy(self, x: Buffer, device: str, dtype: str) -> Tensor:
        """Only ever to the host, and without a cast."""
        return download(x)


NEUTRAL = LoadedBackend(_Neutral())
