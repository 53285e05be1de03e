"""Everything that a backend needs. The built-in adapters use nothing else; see docs/backends.md."""

from interop._base.aliases import Tensor
from interop._base.cuda import order_streams
from interop._base.devices import device_name, split_device
from interop._base.dtypes import (
    ALL_DTYPES,
    FLOAT8_DTYPES,
    FOUR_BIT_DTYPES,
    STANDARD_DTYPES,
    dtype_error,
    is_numeric,
)
from interop._base.errors import (
    InteropBufferError,
    InteropTypeError,
    InteropValueError,
    missing_package,
    traced_error,
)
from interop._base.quiet import without_warnings
from interop._base.ragged import Ragged
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._convert import coordinates, host_array, refuse_masked
from interop._core import Buffer, Exchange, allocate
from interop._protocol.adapter import Backend
from interop._protocol.capabilities import Capabilities, SparseCapabilities
from interop._protocol.forms import Deferred, Sharded, Sparse
from interop._protocol.gradients import Gradients
from interop._protocol.layers import Models
from interop._protocol.own_calls import OwnCalls
from interop._protocol.topics.dense import Shortcuts, Streams
from interop._protocol.topics.ragged import nesting_error

__all__ = [
    "ALL_DTYPES",
    "FLOAT8_DTYPES",
    "FOUR_BIT_DTYPES",
    "STANDARD_DTYPES",
    "Backend",
    "Buffer",
    "Capabilities",
    "Deferred",
    "Exchange",
    "Gradients",
    "InteropBufferError",
    "InteropTypeError",
    "InteropValueError",
    "Models",
    "OwnCalls",
    "Ragged",
    "Sharded",
    "Sharding",
    "Shortcuts",
    "Sparse",
    "SparseCapabilities",
    "Spec",
    "Streams",
    "Tensor",
    "allocate",
    "coordinates",
    "device_name",
    "dtype_error",
    "host_array",
    "is_numeric",
    "missing_package",
    "nesting_error",
    "order_streams",
    "refuse_masked",
    "split_device",
    "traced_error",
    "without_warnings",
]
