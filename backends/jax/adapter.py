"""The adapter for JAX."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop.backend import (
    ALL_DTYPES,
    FLOAT8_DTYPES,
    FOUR_BIT_DTYPES,
    Buffer,
    Capabilities,
    Deferred,
    InteropTypeError,
    InteropValueError,
    Sharded,
    Sharding,
    Shortcuts,
    Sparse,
    SparseCapabilities,
    Spec,
    Streams,
    Tensor,
    allocate,
    dtype_error,
    host_array,
    traced_error,
)

from . import containers, devices, shards, shortcut, templates
from .own_calls import Calls
from .sparse import SPARSE_LAYOUTS, SparseAdapter, export_sparse, is_sparse, sparse_kind

_DTYPES = frozenset(name for name in ALL_DTYPES | FOUR_BIT_DTYPES if hasattr(jnp, name))
_KNOWN_DTYPES = frozenset(map(jnp.dtype, _DTYPES))
_SETTINGS = [value for value in vars(jax).values() if isinstance(value, type(jax.debug_nans))]
_NamedSharding = jax.sharding.NamedSharding
_X64_REMEDY = 'turn on 64-bit types with jax.config.update("jax_enable_x64", True)'


class Adapter(SparseAdapter, devices.DeviceAdapter):
    name = "jax"
    aliases = ("jnp", "jax.numpy")
    types = (jax.Array, jax.core.Tracer)
    optional_types = ("jax.experimental.sparse:JAXSparse",)
    capabilities = Capabilities(
        dtypes=_DTYPES,
        strides="permuted",  # ahead-of-time compiled functions reject all but C order
        alignment=64,
        memory="immutable",
        copied_dtypes=_DTYPES & FOUR_BIT_DTYPES,  # XLA packs them
        exact_booleans=True,
        # XLA's GPU client ignores that foreign memory is read-only. Donating it overwrites the source, or
        # aborts (ImportForeignMemory and ForeignRawSEDeviceMemory in xla/pjrt).
        reuses_device_imports=True,
        narrowed_dtypes=frozenset({"int64", "uint64", "float64", "complex128"}),
        sharded=True,
        sparse=SparseCapabilities(
            dtypes=_DTYPES - FLOAT8_DTYPES - FOUR_BIT_DTYPES,
            index_form="entries_first",
            index_dtypes=("int32", "int64"),
            csr_index_dtypes=("int32", "int64"),
            keeps_index_dtype=False,
            more_layouts=frozenset({"csc"}),
            csr_batches="padded",
        ),
    )

    _array_type: Any = None  # that of a plain array, which has no public name

    @cached_property
    def _relabel(self) -> Any:
        return self.fast_path("direct commit", _prove_commit)

    def shortcuts(self) -> Shortcuts:
        export = None
        if exporting := self.fast_path("capsule export", _prove_export):
            named = devices.by_name()
            first_of_several = named["cpu"] if "cpu:1" in named else None
            self._array_type, export = exporting[0], shortcut.exporter(*exporting, first_of_several)
        return Shortcuts(export=export, import_dense=self.fast_path("direct import", _prove_import))

    def export(self, x: Tensor, streams: Streams) -> Buffer | Deferred | Sparse | Sharded:
        if is_sparse(x):
            return export_sparse(x)
        if isinstance(x, jax.core.Tracer):
            raise traced_error("The JAX tracer")
        if not self.is_numeric(x):
            raise InteropTypeError("A random key is opaque.", "Convert jax.random.key_data(key) instead.")
        if x.is_deleted():
            raise InteropValueError(
                "The JAX array was deleted or donated.", "Convert it before that happens."
            )
        found = self.describe(x)
        if found.dtype not in _DTYPES:
            raise dtype_error(found.dtype)
        if found.sharding:
            return shards.export_sharded(x, found.sharding)
        if not x.is_fully_replicated:  # by a sharding that names no mesh
            if not x.is_fully_addressable:
                raise InteropValueError(
                    "Other processes hold parts of this array.",
                    "Use multihost_utils.process_allgather first.",
                )
            return Deferred("its shards have to be gathered", found, lambda: _gather(x, found))
        # Never x itself: x.delete() aborts the process while x is exported.
        replica = x.addressable_data(0)
        if found.dtype in FOUR_BIT_DTYPES:
            return Deferred("JAX packs its values in pairs", found, lambda: np.array(replica))
        if devices.is_offloaded(x):
            if x.sharding.memory_kind != "pinned_host":
                return Deferred("it is offloaded to the host", found, lambda: np.array(replica))
            # Given a stream, JAX makes only that wait, and the host would read too early (jaxlib/dlpack.cc).
            return Buffer.from_capsule(replica.__dlpack__(stream=None), True).view(device="cpu")
        if not found.device.startswith(("cpu", "cuda")):
            return Deferred(f"it is on {found.device}", found, lambda: np.array(replica))
        stream = streams(found.device) if found.device.startswith("cuda") else None
        buffer = Buffer.from_capsule(replica.__dlpack__(stream=stream), True)  # None waits for the data
        # From JAX 0.12.2, a capsule does not say which of several CPU devices holds the array.
        return buffer.view(device=found.device) if found.device.startswith("cpu:") else buffer

    def import_dense(self, buffer: Buffer) -> Tensor:
        if not buffer.device.startswith("cpu"):
            return self._import_from_gpu(buffer)
        with jax.ensure_compile_time_eval():
            # A transposed array has to be committed, or compiled functions read it as if it were in C order.
            if not buffer.contiguous:
                return jax.dlpack.from_dlpack(buffer)
            # from_dlpack commits its result, which then cannot meet an array that is on other devices.
            with jax.default_device(devices.by_name()[buffer.device]), jax.transfer_guard("allow"):
                values = buffer.to_numpy()  # which JAX may read after it has returned
                return jax.device_put(
                    values.copy() if buffer.dtype in FOUR_BIT_DTYPES else values, may_alias=True
                )

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        """A row of GPU memory is seldom aligned, and would otherwise be copied through the host."""
        return (
            None if self.device_of(x).startswith("cpu") else jax.ensure_compile_time_eval()(lambda at: x[at])
        )

    def describe(self, x: Tensor) -> Spec:
        layout = SPARSE_LAYOUTS[sparse_kind(x)] if is_sparse(x) else "dense"
        shape = tuple(extent if isinstance(extent, int | np.integer) else -1 for extent in x.shape)
        return Spec(
            self.name,
            x.dtype.name,
            tuple(map(int, shape)),
            self.device_of(x),
            layout,
            sharding=self.sharding_of(x),
        )

    def sharding_of(self, x: Tensor) -> Sharding | None:
        if type(x) is not self._array_type and (isinstance(x, jax.core.Tracer) or is_sparse(x)):
            return None
        return shards.read_sharding(x.sharding) if type(x.sharding) is _NamedSharding else None

    def read_sharding(self, given: Any) -> Sharding | None:
        return shards.read_sharding(given)

    def adopt_sharding(self, sharding: Sharding) -> Sharding:
        return shards.adopt(sharding)

    def import_sharded(self, sharded: Sharded) -> Tensor:
        return shards.import_sharded(sharded)

    def is_plain(self, x: Tensor) -> bool:
        return type(x) is self._array_type and x.dtype in _KNOWN_DTYPES

    def is_numeric(self, x: Tensor) -> bool:
        return not templates.is_key(x)

    def narrowing(self) -> str | None:
        return None if jax.config.jax_enable_x64 else _X64_REMEDY

    def open_container(self, node: Any) -> Any:
        return containers.open_node(node)

    def as_stored(self, x: Tensor) -> Tensor:
        return x if self.is_numeric(x) else jax.random.key_data(x)

    def read_template(self, leaf: Any) -> tuple[Spec, Callable[[Tensor], Any] | None] | None:
        return templates.read_template(leaf)

    def is_committed(self, x: Tensor) -> bool:
        x = x.data if is_sparse(x) else x
        return not isinstance(x, jax.core.Tracer) and x.committed and len(x.sharding.device_set) == 1

    def commit(self, x: Tensor) -> Tensor:
        array = x.data if is_sparse(x) else x
        if isinstance(array, jax.core.Tracer) or array.committed:
            return x
        if self._relabel and x is array:
            return self._relabel(x)
        with jax.ensure_compile_time_eval():
            return jax.device_put(x, array.sharding, may_alias=True)

    def with_thread_settings(self, work: Callable[[], Any]) -> Callable[[], Any] | None:
        values = [setting.value for setting in _SETTINGS]

        def carried() -> Any:
            with ExitStack() as stack:
                for setting, value in zip(_SETTINGS, values, strict=True):
                    if setting.value != value:
                        stack.enter_context(setting(value))
                return work()

        return carried

    def own_calls(self) -> Calls:
        return Calls(self.name)

    def gradients(self) -> Any:
        from .gradients import Primitives

        return Primitives()

    def models(self) -> Any:
        if "flax.nnx" not in sys.modules:
            return None
        from .layers import FlaxModels

        return FlaxModels()


def _sample() -> Buffer:
    buffer = allocate((2,), "int32")
    buffer.to_numpy()[:] = 1, 2
    return buffer


def _prove_export() -> tuple[type, type, Callable[[Any], Any]] | None:
    from jaxlib import _jax

    with jax.ensure_compile_time_eval():
        array = jax.dlpack.from_dlpack(_sample())
    exported = Buffer.from_capsule(_jax.buffer_to_dlpack_managed_tensor(array._fully_replicated_shard()))
    right = array.platform() == "cpu" and exported.address == array.unsafe_buffer_pointer()
    return (type(array), type(array.sharding), _jax.buffer_to_dlpack_managed_tensor) if right else None


def _prove_import() -> Callable[[Buffer], Any] | None:
    from jaxlib import _jax

    device, buffer = devices.by_name()["cpu"], _sample()
    abstract = functools.lru_cache(1024)(jax.core.ShapedArray)
    make = getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
    import_dense = shortcut.importer(_jax.batched_device_put, abstract, make(device), [device])
    with jax.transfer_guard("allow"):
        array = import_dense(buffer)
    return import_dense if not array.committed and array.unsafe_buffer_pointer() == buffer.address else None


def _prove_commit() -> Callable[[Tensor], Tensor] | None:
    def commit(x: Tensor) -> Tensor:
        return type(x)(x.aval, x.sharding, [x], True, True)  # committed, and with no checks

    with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
        array = jax.device_put(_sample().to_numpy())
    twin = commit(array)
    return (
        commit if twin.committed and twin.unsafe_buffer_pointer() == array.unsafe_buffer_pointer() else None
    )


def _gather(x: Tensor, found: Spec) -> Buffer:
    """np.asarray would do this too, but it caches its result in the array."""
    gathered = allocate(found.shape, found.dtype)
    whole = gathered.to_numpy()
    for shard in x.addressable_shards:
        if shard.replica_id == 0:
            whole[shard.index] = host_array(shard.data)
    return gathered
