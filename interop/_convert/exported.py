"""An exported dense tensor, and how to get one."""

from interop._base.aliases import Array, Tensor
from interop._base.devices import is_host
from interop._base.errors import InteropBufferError
from interop._base.ragged import Ragged
from interop._base.sharding import covers, whole_box
from interop._base.spec import Spec
from interop._convert.buffers import as_own
from interop._convert.classification import classify
from interop._convert.neutral import NEUTRAL
from interop._convert.provisional import Provisional
from interop._convert.sharded_source import absent_error, assembled, shards_of
from interop._convert.unknown import UNKNOWN
from interop._core import Buffer, DenseFields, LoadedBackend
from interop._protocol.forms import Deferred, Sharded, Sparse


class Dense(DenseFields):
    """A dense tensor, the backend that read it, and its export: memory, or values that need a copy first."""

    __slots__ = ()

    @classmethod
    def own(cls, memory: Buffer | Array) -> "Dense":
        """For memory that was made for one result."""
        return cls(None, NEUTRAL, as_own(memory))

    @property
    def is_value(self) -> bool:
        """Whether its memory cannot be written through, so that showing it twice ties nothing."""
        return self.buffer is not None and self.buffer._is_value()

    def in_memory(self, target: LoadedBackend | None = None) -> tuple["Dense", Buffer]:
        """This tensor, or the copy that a deferred one makes, with its memory."""
        if isinstance(self.form, Buffer):
            return self, self.form
        return export_copy(self.form.make(), target)

    def on_host(self) -> Buffer:
        """The values in host memory: the tensor's own if it is there, else a new copy."""
        if self.buffer is not None and self.buffer.device == "cpu":
            return self.buffer
        tensor, buffer = self.in_memory()
        if not is_host(buffer.device):
            _, buffer = export_copy(tensor.source.adapter.copy(tensor.tensor, "cpu", buffer.dtype))
        if not is_host(buffer.device):
            raise InteropBufferError(
                f"The tensor stayed on {buffer.device} when it was asked for a host copy.",
                "Move it with its own library.",
            )
        return buffer

    def held(self) -> Buffer:
        """Its memory, pinned so that it can be held past a call. Deferred values come to the host."""
        return (self.buffer or self.on_host())._pin()


def export(
    x: Tensor, source: LoadedBackend | None = None, target: LoadedBackend | None = None
) -> Dense | Sparse | Ragged:
    """The whole of a tensor, ready for the target's stream. With no target, device memory is complete."""
    source = source or classify(x) or UNKNOWN
    form = source.export(x, target)
    if isinstance(form, Sharded):
        return whole_of(form, target)
    if isinstance(form, Sparse | Ragged):
        return form
    return Dense(x, source, form.settle(None) if isinstance(form, Provisional) else form)


def export_dense(
    x: Tensor, source: LoadedBackend | None = None, target: LoadedBackend | None = None
) -> Dense:
    exported = export(x, source, target)
    if not isinstance(exported, Dense):
        kind = "sparse" if isinstance(exported, Sparse) else "ragged"
        raise InteropBufferError(f"A dense tensor is needed here, and this one is {kind}.")
    return exported


def export_copy(made: Tensor, target: LoadedBackend | None = None) -> tuple[Dense, Buffer]:
    """For a copy that only we hold, which may be written whatever framework made it."""
    copy = export_dense(made, None, target)
    if isinstance(copy.form, Deferred) and not is_host(copy.spec.device):
        # It is on a device whose memory cannot be exported.
        copy = export_dense(copy.form.make(), None, target)
    if copy.buffer is None:
        raise InteropBufferError(
            f"The {copy.source.name} backend made a copy that it cannot export.", "Report this to it."
        )
    # An array that another library built is given as read-only, since that library may have kept it.
    is_borrowed = copy.buffer.readonly and copy.source.capabilities.memory == "flagged"
    return copy, copy.buffer if is_borrowed else as_own(copy.buffer)


def host_array(x: Tensor) -> Array:
    """Returns the values of `x`, a dense tensor of any backend, as a NumPy array that is only to be read.

    The array is a view wherever that is possible, and otherwise a copy on the host.

    Raises:
        InteropError: `x` is sparse, or has no values.

    Example:
        >>> host_array([1.5, 2.0]).tolist()
        [1.5, 2.0]
    """
    return (Dense.quickly(x) or export_dense(x)).on_host().to_numpy()


def whole_of(sharded: Sharded, target: LoadedBackend | None) -> Dense:
    """A local replica, or else a gather within this process."""
    shards, whole = shards_of(sharded), whole_box(sharded.shape)
    if whole in shards:
        return export_dense(shards[whole][0], None, target)
    if not covers(set(shards), whole):
        raise absent_error(sharded)
    first = sharded.sharding.devices[0] if sharded.sharding.devices else "cpu"
    found = Spec(None, sharded.dtype, sharded.shape, first)

    def gather() -> Buffer:
        return assembled(whole, sharded.dtype, shards, lambda box: export_dense(shards[box][0]).on_host())

    return Dense(None, NEUTRAL, Deferred("its shards have to be gathered", found, gather))
