"""JAX's devices and streams."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from interop.backend import Backend, Buffer, InteropValueError, Tensor, allocate, device_name

from .sparse import is_sparse

_GPU_KINDS = {"cuda": "cuda", "rocm": "rocm", "oneapi": "xpu"}


def kind_of(platform: str) -> str:
    return {**_GPU_KINDS, "metal": "mps"}.get(platform.lower(), platform)


def name_of(device: Any) -> str:
    platform = device.platform
    if platform == "gpu":  # which every maker's is called; Array.__dlpack_device__ tells them apart this way
        platform = next((name for name in _GPU_KINDS if name in device.client.platform_version), platform)
    return device_name(kind_of(platform), device.local_hardware_id)


def _has_host() -> bool:
    """JAX_PLATFORMS=cuda leaves the CPU backend out. This does not start JAX."""
    platforms = jax.config.jax_platforms
    return not platforms or "cpu" in platforms.split(",")


@functools.cache
def by_name() -> dict[str, Any]:
    hosts = jax.local_devices(backend="cpu") if _has_host() else []
    return {name_of(device): device for device in (*hosts, *jax.local_devices())}


def default_name(kind: str | None = None) -> str:
    """Of the device that JAX would choose, or else the first of that kind."""
    chosen = jax.config.jax_default_device
    if chosen is None or isinstance(chosen, str):
        chosen = jax.local_devices(backend=chosen)[0]
    names = (name_of(chosen), *by_name())
    return next((name for name in names if name.startswith(kind or "")), f"{kind}:0")


def is_offloaded(x: Tensor) -> bool:
    """It belongs to an accelerator, and is in the host's memory."""
    return x.sharding.memory_kind in ("pinned_host", "unpinned_host") and _first(x).platform != "cpu"


def is_abstract(sharding: Any) -> bool:
    return isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh)


def has_special_memory(sharding: Any) -> bool:
    return sharding.memory_kind not in (None, next(iter(sharding.device_set)).default_memory().kind)


def _first(x: Tensor) -> Any:
    return min(x.sharding.addressable_devices or jax.local_devices(), key=lambda device: device.id)


def device_of(x: Tensor) -> str:
    """For a dense array."""
    if isinstance(x, jax.core.Tracer):
        x = x.to_concrete_value()  # which it has under jax.grad, and lacks under jax.jit
        if not isinstance(x, jax.Array):
            return default_name()
    return "cpu" if is_offloaded(x) else name_of(_first(x))


@functools.cache
def _ready_stream(device: str) -> int:
    # Each call gives the next of four streams (LocalDeviceState::GetExternalReadyEventStream). from_dlpack
    # asks again, and the Buffer then orders the stream that it names after this one.
    return int(by_name()[device].get_stream_for_external_ready_events())


class DeviceAdapter(Backend):
    def device_of(self, x: Tensor) -> str:
        return device_of(x.data if is_sparse(x) else x)

    def is_on(self, x: Tensor, device: str) -> bool:
        x = x.data if is_sparse(x) else x
        is_whole = isinstance(x, jax.core.Tracer) or len(x.sharding.device_set) == 1
        return is_whole and self.device_of(x) == device

    def has_device(self, device: str) -> bool:
        return _has_host() if device == "cpu" else device in by_name()

    def read_device(self, given: Any) -> str | None:
        if isinstance(given, jax.sharding.Sharding):
            if is_abstract(given) or len(given.device_set) > 1:
                raise InteropValueError(
                    "This sharding has no mesh of devices.", "Pass a NamedSharding over a concrete Mesh."
                )
            if has_special_memory(given):
                raise InteropValueError(
                    f"A device cannot stand for {given.memory_kind} memory.",
                    "Pass a NamedSharding with that memory_kind, or give the result to jax.device_put.",
                )
            (given,) = given.device_set
        return name_of(given) if isinstance(given, jax.Device) else None

    def current_device(self, kind: str) -> str:
        return default_name(kind)

    def stream(self, device: str) -> int | None:
        return _ready_stream(device) if device.startswith("cuda") else None

    def wait(self, device: str, stream: int | None) -> None:
        # XLA drops an input once its kernels are queued (Execute in pjrt_stream_executor_client.cc), and
        # does not say which stream they are on.
        super().wait(device, None)

    def _import_from_gpu(self, buffer: Buffer) -> Tensor:
        if not buffer.nbytes:  # whose address may be null
            return self.upload(allocate(buffer.shape, buffer.dtype), buffer.device)
        with jax.ensure_compile_time_eval():
            result = jax.dlpack.from_dlpack(buffer)
        # XLA refuses to donate a buffer while it is exported, so this turns an overwrite into an error.
        result._interop_export = result.addressable_data(0).__dlpack__(stream=self.stream(buffer.device))
        return result

    def value_range(self, x: Tensor) -> tuple[Any, Any] | None:
        with jax.ensure_compile_time_eval():
            real = x.real.astype(jnp.float32) if x.dtype.itemsize < 4 else x.real
            return float(real.min()), float(real.max())

    def upload(self, buffer: Buffer, device: str) -> Tensor:
        with jax.ensure_compile_time_eval():
            return jax.device_put(buffer.to_numpy(), by_name()[device], may_alias=False).block_until_ready()

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        if not self.has_device(device):
            return np.array(x)  # a download, with no CPU backend to hold it
        with jax.ensure_compile_time_eval():
            if x.dtype.name == dtype and x.format.layout.major_to_minor == tuple(range(x.ndim)):
                result = jax.device_put(x, by_name()[device], may_alias=False)  # which compiles nothing
            else:
                if jnp.iscomplexobj(x) and not dtype.startswith("complex"):
                    x = x != 0 if dtype == "bool" else x.real
                # device_put keeps a transposed layout, and the result of a computation does not.
                result = jnp.array(jax.device_put(x, by_name()[device]), dtype=dtype, copy=True)
        return result.block_until_ready() if device.startswith("cpu") else result
