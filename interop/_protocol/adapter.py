"""What a backend declares and implements. Plug-ins import these from interop.backend."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

from interop._base import cuda
from interop._base.aliases import Tensor
from interop._base.devices import GPU_KINDS, device_name
from interop._base.errors import InteropTypeError
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._core import Buffer
from interop._protocol.capabilities import Capabilities
from interop._protocol.fast_paths import try_fast_path
from interop._protocol.forms import Deferred, Exported, Sharded, Sparse
from interop._protocol.gradients import FAST_PATHS, Gradients
from interop._protocol.own_calls import OwnCalls
from interop._protocol.producers import export_producer

T = TypeVar("T")

# Gives the consumer's stream on a device, or None if the data must be complete before it is handed over.
Streams = Callable[[str], int | None]


@dataclass(frozen=True, kw_only=True)
class Shortcuts:
    """Quicker ways to do the commonest cases of a backend's methods. Each gives None for any other case.

    `import_dense` is given only host memory. Its result also says that `review` would have nothing to say.
    """

    export: Callable[[Any], Buffer | None] | None = None
    import_dense: Callable[[Buffer], Any] | None = None


class Backend:
    """An adapter for one framework.

    Set `name` and `types`, and write `import_dense`. Every other method has a default that suits a host-only
    DLPack producer. Making an adapter must not start its framework; `shortcuts` is the first call that may.
    """

    name: str
    aliases: tuple[str, ...] = ()
    types: tuple[type, ...] = ()
    # More types, as "module:name", from modules that need not be imported for the backend to work.
    optional_types: tuple[str, ...] = ()
    capabilities = Capabilities()

    # Dense tensors

    def export(self, x: Tensor, streams: Streams) -> Exported:
        """The memory of `x`, with nothing copied or changed, and ready for the consumer's stream."""
        memory = self.capabilities.memory
        return export_producer(x, streams, memory == "immutable", memory == "flagged")

    def import_dense(self, buffer: Buffer) -> Tensor:
        """A tensor over the Buffer's memory, which meets the declared capabilities."""
        raise InteropTypeError(f"{self.name} tensors can be read but not made.", "Choose another target.")

    def shortcuts(self) -> Shortcuts:
        """Asked once. An inherited one is not used if `export`, `import_dense` or `review` is overridden."""
        return Shortcuts()

    def review(self, result: Spec) -> str | None:
        """Raises if this result cannot be made at present, or says why it would have to be a copy.

        It is for what capabilities cannot say, such as a mode in which the framework builds a graph.
        """
        return None

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        """For a framework that tracks writes: a function that gives its own views of rows of a dense `x`.

        They are outside the gradient graph. Where either gives None, the row's memory is imported instead.
        """
        return None

    def all_row_views(self, x: Tensor) -> list[Tensor] | None:
        """Every row of a dense `x`, outside the gradient graph, if the framework can make them at once."""
        return None

    def describe(self, x: Tensor) -> Spec:
        exported = self.export(x, lambda device: None)
        if isinstance(exported, Deferred):
            return exported.spec
        if isinstance(exported, Sparse | Sharded):
            raise InteropTypeError(
                f"The {self.name} backend exports sparse or sharded tensors, so it must define describe."
            )
        return Spec(self.name, exported.dtype, exported.shape, exported.device)

    def is_plain(self, x: Tensor) -> bool:
        """A quick yes if `x` is dense and of a supported dtype. A no only costs time."""
        return False

    def is_numeric(self, x: Tensor) -> bool:
        """False for tensors of strings and the like, which pass through containers untouched."""
        return True

    def is_variable(self, x: Tensor) -> bool:
        """For an immutable framework: whether `x` can be assigned to, so that two names for it are tied."""
        return False

    def narrowing(self) -> str | None:
        """While `narrowed_dtypes` are missing, a phrase that says how to turn them on."""
        return None

    def open_container(self, node: Any) -> tuple[Any, ...] | None:
        """For one of the framework's containers: its items, and a function that rebuilds it from new ones.

        A third entry is a context, which `save` stores. The function may then be given one after the items.
        It is asked about all sorts of objects, so it must be quick and must not start the framework.
        """
        return None

    # Saving and loading

    def as_stored(self, x: Tensor) -> Tensor:
        """The tensor that is saved for `x`, which differs if `x` only wraps its numbers."""
        return x

    def read_template(self, leaf: Any) -> tuple[Spec, Callable[[Tensor], Any] | None] | None:
        """For a leaf of `like` that is more or less than a plain tensor: what to load, and a last step.

        It is asked about all sorts of objects, so it must be quick and must not start the framework.
        """
        return None

    # Sparse tensors

    def import_sparse(self, sparse: Sparse) -> Tensor:
        """The framework's own COO or CSR tensor, flagged as sorted and unique."""
        raise InteropTypeError(f"{self.name} has no sparse tensors.", 'Pass layout="dense".')

    def import_as_stored(self, sparse: Sparse) -> Tensor:
        """For loading: a tensor in the very form that `export` described, or None to settle for COO.

        The indices are in range, but may be unordered.
        """
        return None

    def restore_layout(
        self, x: Tensor, layout: str, block: tuple[int, int] | None, spend: Callable[[int], None]
    ) -> Tensor:
        """For loading: `x`, from import_sparse, in the layout that `describe` named when it was saved.

        `spend` must first be told how many bytes will be allocated because of the shape alone. It may raise.
        """
        return x

    def is_finished(self, x: Tensor) -> bool:
        """Whether `x`, whose entries are canonical, has the type and flags that import_sparse gives."""
        return False

    # Sharded tensors. None of these may communicate with another process.

    def sharding_of(self, x: Tensor) -> Sharding | None:
        """If it is not None, `describe` gives it too and `export` gives a Sharded. It must be quick."""
        return None

    def read_sharding(self, given: Any) -> Sharding | None:
        """For a `device` that is this framework's own mesh or sharding."""
        return None

    def adopt_sharding(self, sharding: Sharding) -> Sharding:
        """This framework's own sharding that matches another's. It raises if there can be none."""
        if self._defines("import_sharded"):
            raise InteropTypeError(
                f"{self.name} can hold the shards of a {sharding.backend} mesh only on a mesh of its own.",
                "Pass one as device=, or a sharded tensor as the target.",
            )
        raise InteropTypeError(f"{self.name} has no sharded tensors.", "Convert the local shards.")

    def import_sharded(self, sharded: Sharded) -> Tensor:
        raise InteropTypeError(f"{self.name} has no sharded tensors.", "Pass one device.")

    # Devices

    def has_device(self, device: str) -> bool:
        return device == "cpu"

    def read_device(self, given: Any) -> str | None:
        """The name of a device given as this framework's own object or spelling, else None."""
        return None

    def current_device(self, kind: str) -> str:
        """Which device a bare "cuda" means."""
        return f"{kind}:0"

    def device_of(self, x: Tensor) -> str:
        return self.describe(x).device

    def is_on(self, x: Tensor, device: str) -> bool:
        """Whether all of `x` is on that device."""
        return self.device_of(x) == device

    def is_committed(self, x: Tensor) -> bool:
        """False if `x` is on its device only by default, and the framework may move it to meet others."""
        return True

    def commit(self, x: Tensor) -> Tensor:
        """A result, dense or sparse, bound to the device that it is on, because that was asked for."""
        return x

    def stream(self, device: str) -> int | None:
        """The stream that will use an import, numbered as DLPack does, or None if there is none to name.

        It is asked more than once in a conversion, and must give the same answer.
        """
        return None

    def wait(self, device: str, stream: int | None) -> None:
        """Returns once the work queued on an import is done. Its source is released after that."""
        if device.startswith("cuda"):
            cuda.finish(device, stream)

    def copy(self, x: Tensor, device: str, dtype: str) -> Tensor:
        """A contiguous, independent copy by the framework. Used when a side is not the host.

        A copy to the host is finished. One among devices may still be queued, if `export` orders it.
        """
        raise NotImplementedError(f"{self.name} cannot copy to {device}")

    def upload(self, buffer: Buffer, device: str) -> Tensor:
        """A finished copy of host memory on a device."""
        return self.copy(self.import_dense(buffer), device, buffer.dtype)

    def finite_range(self, x: Tensor) -> tuple[Any, Any] | None:
        """The least and greatest finite parts of a non-empty tensor, if its device can find them."""
        return None

    def value_range(self, x: Tensor) -> tuple[Any, Any] | None:
        """The same for the real parts of floats, with infinities. Both are NaN if any value is."""
        return None

    # Threads

    def with_thread_settings(self, work: Callable[[], T]) -> Callable[[], T] | None:
        """`work`, made to run on another thread under the framework's settings for this one.

        None if they cannot be carried over. It must not start the framework.
        """
        return work

    def evaluate(self, x: Tensor) -> None:
        """Readies a lazy tensor to be used on another thread."""

    # Gradients

    def gradients(self) -> Gradients | None:
        """The primitives behind interop.wrap, if the framework differentiates."""
        return None

    def own_calls(self) -> OwnCalls:
        """The calls that keep a tensor in the framework's graph. It is asked once, after `shortcuts`."""
        if not self._defines("describe"):
            return OwnCalls(self.name)
        return OwnCalls(self.name, lambda x: self.describe(x).requires_grad)

    def _defines(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(Backend, method)

    # Private entry points

    @property
    def fast_paths(self) -> dict[str, bool]:
        """Each private entry point that was tried, and whether it is in use."""
        paths: dict[str, bool] = vars(self).setdefault("_fast_paths", {})
        return paths

    def fast_path(self, name: str, prove: Callable[[], T | None]) -> T | None:
        """What `prove` returns, or None if it raises or INTEROP_PUBLIC_ROUTES is 1.

        `prove` looks a private entry point up and tries it on a known value.
        """
        return try_fast_path(name, prove, self.fast_paths)


def all_devices(adapter: Backend) -> list[str]:
    found: list[str] = []
    for kind in ("cpu", *GPU_KINDS):
        found += takewhile(adapter.has_device, (device_name(kind, index) for index in range(64)))
    return found


def all_fast_paths(adapter: Backend) -> dict[str, bool]:
    """Those of an adapter and its gradients, with any that wait in a cached property proved now."""
    gradients = adapter.gradients()
    for owner in (adapter, gradients):
        for name, _ in inspect.getmembers(type(owner), lambda member: isinstance(member, cached_property)):
            getattr(owner, name)
    return adapter.fast_paths | FAST_PATHS.get(type(gradients), {})
