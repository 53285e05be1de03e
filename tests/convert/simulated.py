"""Two frameworks on simulated GPUs. They test our protocol logic, and say nothing about real hardware.

A device address is a host address with a high bit set, so any host access to it would crash.
"""

import interop
from interop.backend import Backend, Buffer, Capabilities, Sparse, SparseCapabilities, Spec

DEVICE_BIT = 1 << 55
LOG = []


class Tensor:
    def __init__(self, values, device, keep=None):
        self.values, self.device, self.keep = values, device, keep


class Simulated(Backend):
    def export(self, x, streams):
        if isinstance(x.values, Sparse):
            return x.values
        if x.device == "cpu":
            return Buffer.from_numpy(x.values)
        LOG.append((self.name, "export for stream", streams(x.device)))
        array = x.values
        return Buffer.from_address(
            array.ctypes.data | DEVICE_BIT,
            array.dtype.name,
            array.shape,
            array.strides,
            owner=x,
            device=x.device,
            readonly=self.capabilities.memory == "immutable",
        )

    def import_dense(self, buffer):
        assert self.has_device(buffer.device)
        if self.capabilities.unique_addresses:
            assert buffer.claim_address()
        address = buffer.address & ~DEVICE_BIT
        host = Buffer.from_address(address, buffer.dtype, buffer.shape, buffer.strides, owner=None)
        return self.types[0](host.to_numpy(), buffer.device, buffer)

    def import_sparse(self, sparse):
        return self.types[0](sparse, sparse.values.device)

    def describe(self, x):
        if isinstance(x.values, Sparse):
            return Spec(self.name, x.values.values.values.dtype.name, x.values.shape, x.device, "coo")
        return Spec(self.name, x.values.dtype.name, x.values.shape, x.device)

    def has_device(self, device):
        return device in self.devices

    def stream(self, device):
        return self.streams[device]

    def wait(self, device, stream):
        LOG.append((self.name, "wait", device, stream))

    def copy(self, x, device, dtype):
        LOG.append((self.name, "copy", x.device, device))
        return self.types[0](interop.to(x.values, "numpy", dtype=dtype, copy=True), device)

    def finite_range(self, x):
        return x.values.min(), x.values.max()

    value_range = finite_range


class Flexible(Tensor):
    pass


class Strict(Tensor):
    pass


SPARSE = SparseCapabilities(dtypes=frozenset({"float32"}), index_form="axes_first")


class FlexibleBackend(Simulated):
    name, types = "simulated-flexible", (Flexible,)
    capabilities = Capabilities(strides="any", unique_addresses=True, sparse=SPARSE)
    devices, streams = ("cpu", "cuda:0", "cuda:1"), {"cuda:0": 100, "cuda:1": 101}

    def current_device(self, kind):
        return "cuda:1"


class StrictBackend(Simulated):
    name, types = "simulated-strict", (Strict,)
    capabilities = Capabilities(memory="immutable", narrowed_dtypes=frozenset({"int64"}), sparse=SPARSE)
    devices, streams = ("cpu", "cuda:0"), {"cuda:0": 200}

    def narrowing(self):
        return "flip the simulated switch"


interop.register(FlexibleBackend)
interop.register(StrictBackend)
