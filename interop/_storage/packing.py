"""A tree as one picklable object that needs no framework. Pickles name this module, so it stays here."""

import numpy as np

from interop._base.aliases import Array, Target, Tree
from interop._base.errors import InteropTypeError, type_name
from interop._core import shielded
from interop._storage.failures import corrupt, explained
from interop._storage.native.description import describe_tree, read_description, read_tree, to_text
from interop._storage.records.capture import capture
from interop._storage.records.restore import Restorer
from interop._storage.records.tensors import held_bytes, record_of, typed


class Packed:
    """What `pack` returns. It is no container, so schedulers and `to` pass it along unopened.

    Pickles name this class and its two attributes, so they stay as they are.
    """

    def __init__(self, description: str, arrays: dict[str, tuple[str, tuple[int, ...], Array]]) -> None:
        self.description = description
        self.arrays = arrays  # dtype, shape and bytes, which NumPy pickles out of band

    def __sizeof__(self) -> int:
        # Schedulers place and spill work by this.
        return len(self.description) + sum(raw.nbytes for _, _, raw in self.arrays.values())

    def __repr__(self) -> str:
        return f"<interop packed tree: {len(self.arrays)} arrays, {self.__sizeof__():,} bytes>"


@shielded
def pack(tree: Tree) -> Packed:
    """Gives a tree in a form that can be pickled, and that holds no framework's objects.

    Contiguous host tensors are shared and not copied, and pickle protocol 5 can send them out of band.

    Args:
        tree: Whatever `save` accepts.

    Returns:
        One object for `unpack`. It is no container, so schedulers and `to` pass it along unopened.

    Raises:
        TypeError: One of the leaves or its dtype cannot be stored.
        ValueError: The tree holds itself, or is past a limit.

    Example:
        >>> import pickle
        >>> sent = pickle.dumps(pack({"step": np.arange(2)}))
        >>> unpack(pickle.loads(sent))
        {'step': array([0, 1])}
    """
    description, arrays = describe_tree(capture(tree))
    held = {name: (record.dtype, record.shape, held_bytes(record.fetch())) for name, record in arrays.items()}
    return Packed(to_text(description), held)


@shielded
def unpack(packed: Packed, *, to: Target = None) -> Tree:
    """Gives back the tree that `pack` was given.

    Args:
        packed: What `pack` returned, in this process or in another.
        to: The framework of the tensors. By default it is each tensor's own, or NumPy if that is not
            installed.

    Returns:
        The tree, whose tensors share the memory of `packed` wherever that is safe.

    Raises:
        TypeError: `packed` did not come from `pack`, or the framework cannot hold one of the tensors.
        ValueError: `packed` is damaged.

    Example:
        >>> unpack(pack([np.ones(2), "label"]), to="numpy")
        [array([1., 1.]), 'label']
    """
    if not isinstance(packed, Packed):
        raise InteropTypeError(
            f"unpack takes what interop.pack returned, and this is a {type_name(packed)}.",
            "For bytes from interop.dumps, use interop.loads.",
        )
    restorer = Restorer(to, borrowed=True)
    with explained("unpack the tree", reading=True):
        arrays = {}
        for name, (dtype, shape, raw) in packed.arrays.items():
            arrays[name] = record_of(typed(np.asarray(raw), dtype, shape))
            if arrays[name].nbytes != raw.nbytes:
                raise corrupt(f"the buffer of {name!r} has the wrong length")
        return restorer.restore(read_tree(read_description(packed.description), arrays))
