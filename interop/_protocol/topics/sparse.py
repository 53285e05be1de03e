"""The hooks for sparse tensors."""

from collections.abc import Callable

from interop._base.aliases import Tensor
from interop._base.errors import InteropTypeError
from interop._protocol.forms import Sparse
from interop._protocol.topics.dense import DenseHooks


class SparseHooks(DenseHooks):
    def import_sparse(self, sparse: Sparse) -> Tensor:
        """Returns the framework's own tensor over the parts of `sparse`, flagged as sorted and unique.

        The parts are the framework's own dense tensors, in a layout that its capabilities declare.

        Raises:
            InteropTypeError: The default always does.
        """
        raise InteropTypeError(f"{self.name} has no sparse tensors.", 'Pass layout="dense".')

    def is_finished(self, x: Tensor) -> bool:
        """Returns whether `x`, which is canonical, has the type and flags that `import_sparse` gives.

        Converting it to its own framework then returns `x` itself.
        """
        return False

    def import_as_stored(self, sparse: Sparse) -> Tensor:
        """Returns a loaded tensor in the very form that `export` gave when it was saved.

        The indices of `sparse` are in range, but may be out of order. Return None to settle for COO.
        """
        return None

    def restore_layout(
        self, x: Tensor, layout: str, block: tuple[int, int] | None, spend: Callable[[int], None]
    ) -> Tensor:
        """Returns a loaded tensor in the layout that it had when it was saved.

        Args:
            x: The result of `import_sparse`.
            layout: The layout that `describe` named.
            block: The size of its blocks, if it had any.
            spend: Call it first with the bytes that the shape alone makes you allocate. It raises if the
                file is too small to account for them.
        """
        return x
