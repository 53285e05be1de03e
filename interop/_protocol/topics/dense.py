"""What every backend has: a name, its tensor types, and the hooks for dense tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop._base.aliases import Tensor
from interop._base.errors import InteropTypeError
from interop._base.spec import Spec
from interop._core import Buffer
from interop._protocol.capabilities import Capabilities
from interop._protocol.forms import Deferred, Exported
from interop._protocol.producers import export_producer

#: A function that gives the consumer's stream on a device. It gives None if the data has to be complete
#: before it is handed over.
Streams = Callable[[str], int | None]


@dataclass(frozen=True, kw_only=True)
class Shortcuts:
    """Holds quicker ways to do the commonest cases of the hooks. Each returns None for any other case.

    Attributes:
        export: It takes a tensor, and returns the Buffer that `Backend.export` would.
        import_dense: It takes a Buffer on the host, and returns the tensor that `Backend.import_dense` would.
            A result also says that `Backend.review` would have no objection.
        read: It is like `export`, for a tensor whose values are copied at once. So it need not say who may
            write the memory, or how to keep it. The default is `export`.
        stack: It takes a list that starts with one of the backend's tensors, and returns a new Buffer on the
            host that holds them all along a new first axis. By default each one is `read`.
    """

    export: Callable[[Any], Buffer | None] | None = None
    import_dense: Callable[[Buffer], Any] | None = None
    read: Callable[[Any], Buffer | None] | None = None
    stack: Callable[[list[Any]], Buffer | None] | None = None


class DenseHooks:
    name: str
    aliases: tuple[str, ...] = ()
    types: tuple[type, ...] = ()
    optional_types: tuple[str, ...] = ()
    capabilities = Capabilities()

    def export(self, x: Tensor, streams: Streams) -> Exported:
        """Returns the neutral form of `x`, with nothing copied or changed. The default uses `__dlpack__`.

        Args:
            x: One of this backend's tensors.
            streams: Gives the consumer's stream on a device, which has to wait for the work that is queued.

        Returns:
            A `Buffer`, a `Sparse`, a `Ragged` or a `Sharded`, or a `Deferred` if the values exist only after
            a copy.

        Raises:
            InteropError: `x` has no values, or has a dtype that cannot be converted.
        """
        memory = self.capabilities.memory
        return export_producer(x, streams, memory == "immutable", memory == "flagged")

    def import_dense(self, buffer: Buffer) -> Tensor:
        """Returns a tensor over the memory of `buffer`, which already meets the declared capabilities.

        Raises:
            InteropTypeError: The default always does, which suits a backend that is only a source.
        """
        raise InteropTypeError(f"{self.name} tensors can be read but not made.", "Choose another target.")

    def shortcuts(self) -> Shortcuts:
        """Returns the backend's `Shortcuts`. It is called once, and is the first hook that may start the
        framework.

        An inherited shortcut is not used if a subclass overrides `export`, `import_dense` or `review`.
        """
        return Shortcuts()

    def review(self, result: Spec) -> str | None:
        """Returns the reason that a tensor like `result` would have to be a copy, or None if there is none.

        It is for what capabilities cannot say, such as a mode in which the framework builds a graph.

        Raises:
            InteropError: Such a tensor cannot be made at present.
        """
        return None

    def describe(self, x: Tensor) -> Spec:
        """Returns the `Spec` of `x` without reading its values. The default exports `x` to find out.

        Raises:
            InteropTypeError: The default does for a sparse, a ragged or a sharded tensor.
        """
        exported = self.export(x, lambda device: None)
        if isinstance(exported, Deferred):
            return exported.spec
        if not isinstance(exported, Buffer):
            raise InteropTypeError(
                f"The {self.name} backend exports tensors that are not dense, so it must define describe."
            )
        return Spec(self.name, exported.dtype, exported.shape, exported.device)

    def is_plain(self, x: Tensor) -> bool:
        """Returns True if it is quick to see that `x` is dense and has a supported dtype.

        A needless False only costs time.
        """
        return False

    def is_numeric(self, x: Tensor) -> bool:
        """Returns False if `x` holds strings or the like. It then passes through containers untouched."""
        return True

    def is_variable(self, x: Tensor) -> bool:
        """Returns whether `x`, a tensor of an immutable framework, can be assigned to.

        Two names for such a tensor are tied.
        """
        return False

    def narrowing(self) -> str | None:
        """Returns a phrase that says how to turn the `narrowed_dtypes` on, or None if they are on."""
        return None

    def row_views(self, x: Tensor) -> Callable[[int | slice], Any] | None:
        """Returns a function that gives the framework's own view of a row, or of a slice of rows, of `x`.

        It is for a framework that tracks writes. `x` is dense, and the views are outside the gradient graph.
        Where the hook or the function gives None, the row's memory is imported instead.
        """
        return None

    def all_row_views(self, x: Tensor) -> list[Tensor] | None:
        """Returns such a view of every row of `x`, or None if the framework cannot make them all at once."""
        return None

    def _inherits(self, hook: str) -> bool:
        """It only saves time: a default's answer is known, and asking for it would slow every call."""
        return getattr(getattr(self, hook), "__func__", None) is getattr(DenseHooks, hook)
