"""The source for objects that have no adapter: DLPack producers, array protocols, tables and numbers."""

import sys
from typing import Any

import numpy as np

from interop._base import cuda
from interop._base.aliases import Array, Tensor
from interop._base.dtypes import KNOWN_DTYPES, is_numeric
from interop._base.errors import InteropTypeError
from interop._base.spec import Spec
from interop._convert.numbers import NUMBERS, SEQUENCES, export_numbers, export_range, made_by_copying
from interop._convert.ragged_sources import export_ragged, holds_lists
from interop._convert.table_export import export_table
from interop._core import Buffer, LoadedBackend
from interop._integrations import awkward, dask
from interop._integrations.tables.columns import read_table
from interop._integrations.tables.views import viewer_for
from interop._protocol.adapter import Backend
from interop._protocol.capabilities import Capabilities
from interop._protocol.forms import Deferred, Exported, ragged_spec
from interop._protocol.own_calls import OwnCalls
from interop._protocol.producers import at_home, download, offers
from interop._protocol.topics.dense import Shortcuts, Streams


def refuse_masked(x: object) -> None:
    """Checks that `x` is not a masked NumPy array, whose mask a conversion would lose.

    Raises:
        InteropTypeError: It is one.

    Example:
        >>> refuse_masked(np.ones(2))
    """
    masked = sys.modules.get("numpy.ma")
    if isinstance(x, getattr(masked, "MaskedArray", ())):
        raise InteropTypeError(
            "A masked array cannot be converted, as its mask would be lost.",
            "Use x.filled(value), and convert numpy.ma.getmaskarray(x) too if you need the mask.",
        )


def _numpy_dtype(x: object) -> np.dtype[Any] | None:
    """The dtype that NumPy would read, if it can. This may copy, so it is asked only where needed."""
    try:
        return np.asarray(x).dtype if offers(x, "__array__") else None
    except Exception:
        return None


def _built(x: Tensor) -> Array:
    values: Array = np.asanyarray(x)
    refuse_masked(values)
    # Only copy=True would promise that the producer keeps no hold on this array.
    values = values.view()
    values.flags.writeable = False
    return values


def _export_dask(x: Tensor) -> Deferred:
    """Its own `__array__` would drop a mask."""
    reason = "it has to be computed"
    refuse_masked(dask.example_of(x))
    if found := dask.known_spec(x):
        return Deferred(reason, found, lambda: _built(x.compute()))
    computed = x.compute()
    table = read_table(computed)
    exported = export_table(table) if table else made_by_copying(reason, _built(computed))
    return (
        exported if isinstance(exported, Deferred) else made_by_copying(reason, _built(exported.to_numpy()))
    )


def _export_host_protocol(x: Tensor) -> Buffer | Deferred:
    if offers(x, "__array__") and not offers(x, "__array_interface__"):
        try:
            values = x.__array__(copy=False)
        except TypeError:  # from before NumPy 2
            values = x.__array__()
        except ValueError:
            return made_by_copying("the object builds a new array each time it is read", _built(x))
    else:
        values = np.asanyarray(x)
    refuse_masked(values)
    return Buffer.from_numpy(np.asarray(values))


def _export_cuda_interface(x: Tensor, interface: dict[str, Any]) -> Buffer | Deferred:
    dtype = np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise InteropTypeError(
            "A masked or byte-swapped CUDA array cannot be converted.", "Fill or swap it first."
        )
    address, readonly = interface["data"]
    home = cuda.home_of(address) if address else cuda.Home("cuda:0")
    # Before version 3 a producer could not name its stream, so none does not mean that it is done.
    if address and (interface.get("stream") is not None or interface.get("version", 0) < 3):
        cuda.finish(home.device, interface.get("stream"), home.context)
    shape, strides, device = interface["shape"], interface.get("strides"), home.device
    buffer = Buffer.from_address(
        address, dtype.name, shape, strides, owner=x, device=device, readonly=readonly
    )
    return at_home(buffer, home)


def _view(x: Tensor) -> Buffer | None:
    viewer = viewer_for(type(x))
    return viewer(x) if viewer else None


class Unknown(Backend):
    name = ""
    capabilities = Capabilities(dtypes=KNOWN_DTYPES, memory="flagged")

    def shortcuts(self) -> Shortcuts:
        return Shortcuts(export=_view)

    def own_calls(self) -> OwnCalls:
        return OwnCalls(self.name)

    def export(self, x: Tensor, streams: Streams) -> Exported:
        if (view := _view(x)) is not None:
            return view
        if isinstance(x, (*NUMBERS, list, tuple, np.generic)):
            return export_numbers(x)
        if isinstance(x, SEQUENCES):
            return export_range(x) if isinstance(x, range) else Buffer.from_numpy(np.frombuffer(x, np.uint8))
        if (ragged := export_ragged(x)) is not None:
            return ragged
        if table := read_table(x):
            return export_table(table)
        if offers(x, "__dlpack__"):
            return super().export(x, streams)
        if dask.is_collection(x):
            return _export_dask(x)
        if offers(x, "__cuda_array_interface__") and (
            interface := getattr(x, "__cuda_array_interface__", None)
        ):
            return _export_cuda_interface(x, interface)
        return _export_host_protocol(x)

    def describe(self, x: Tensor) -> Spec:
        if (ragged := export_ragged(x)) is not None:
            values = (
                ragged.values.spec if isinstance(ragged.values, Deferred) else self.describe(ragged.values)
            )
            return ragged_spec(values, len(ragged))
        found = super().describe(x)
        return Spec("numpy" if isinstance(x, np.generic) else None, found.dtype, found.shape, found.device)

    def is_numeric(self, x: Tensor) -> bool:
        if holds_lists(x) or awkward.holds_text(x):
            return holds_lists(x)
        if table := read_table(x):
            return all(column.chunks is not None for column in table.columns)
        dtype = getattr(x, "dtype", None)
        dtype = dtype if isinstance(dtype, np.dtype) else _numpy_dtype(x)
        return dtype is None or is_numeric(dtype)

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        """Only ever to the host, and without a cast."""
        buffer = self.export(x, lambda device: None)
        assert isinstance(buffer, Buffer)
        by_driver = cuda.driver() is not None and buffer.device.startswith("cuda")
        if buffer.nbytes and offers(x, "__dlpack__") and not by_driver:
            return Buffer.from_capsule(x.__dlpack__(max_version=(1, 1), dl_device=(1, 0), copy=True))
        return download(buffer)


UNKNOWN = LoadedBackend(Unknown())
