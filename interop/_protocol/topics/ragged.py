"""The hook for a framework that has ragged tensors of its own."""

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropError, InteropTypeError
from interop._base.ragged import Ragged


def nesting_error(what: str, remedy: str) -> InteropError:
    """Returns the error to raise for `what`, which varies in length along another axis than its second.

    Example:
        >>> isinstance(nesting_error("The column", "Flatten it."), TypeError)
        True
    """
    return InteropTypeError(
        f"{what} is ragged along an axis that is nested deeper than its second, which cannot be converted.",
        remedy,
    )


class RaggedHooks:
    def import_ragged(self, ragged: Ragged, lengths: Array | None) -> Tensor:
        """Returns the framework's own ragged tensor over the parts of `ragged`. The default returns `ragged`.

        The parts are the framework's own dense tensors, on one device, and the values have to stay in their
        graph. The offsets are checked, and `lengths` has those of the rows, unless the offsets are traced.
        """
        return ragged
