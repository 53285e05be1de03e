"""How the suite makes and reads a framework's tensors without going through `interop.to`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from interop._protocol.gradients import vjp_of
from interop._protocol.registry import backend_named
from interop.backend import Backend, Buffer, Capabilities
from interop.testing.operations import Operations, reading, writing
from interop.testing.samples import Array, aligned

Function = Callable[..., Sequence[Any]]
Mode = Callable[[Callable[[], Any]], Array]


class Kit:
    """The defaults suit any plug-in whose tensors NumPy can read. The built-in kits use native calls only."""

    pads_with_large_indices = False  # an index past the end marks an unused COO entry
    _slow_side, _slow_products = 4096, 200  # the square matrices that keep a GPU busy

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    @property
    def backend(self) -> Backend:
        return backend_named(self.name).adapter

    @property
    def capabilities(self) -> Capabilities:
        return self.backend.capabilities

    @property
    def has_sparse(self) -> bool:
        return self.capabilities.sparse is not None

    def holds(self, dtype: str) -> bool:
        return dtype in self.capabilities.dtypes and not (
            dtype in self.capabilities.narrowed_dtypes and self.backend.narrowing()
        )

    def has_device(self, device: str) -> bool:
        return self.backend.has_device(device)

    def make(self, values: Array, device: str = "cpu") -> Any:
        """A contiguous tensor with these values in memory of its own, aligned to 64 bytes."""
        buffer = Buffer.from_numpy(aligned(values))
        return self.backend.import_dense(buffer) if device == "cpu" else self.backend.upload(buffer, device)

    def make_own(self, values: Array, device: str = "cpu") -> Any:
        """The same, but never a view, so that the framework is free to move its memory."""
        return self.make(values, device)

    def views(self, values: Array, device: str = "cpu") -> Iterator[tuple[str, Any, Array]]:
        """The framework's own views of a 3-d tensor: a name, the view, and the values that it should show."""
        return iter(())

    def _view(self, x: Any) -> Array:
        return np.asarray(x) if hasattr(x, "__array__") or not hasattr(x, "__dlpack__") else np.from_dlpack(x)

    def read(self, x: Any) -> Array:
        """The values, with their exact dtype and bits."""
        return np.array(self._view(x))

    def address(self, x: Any) -> int:
        """Where the first element is."""
        return int(self._view(x).ctypes.data)

    def device(self, x: Any) -> str:
        return "cpu"

    def is_tensor(self, x: Any) -> bool:
        return isinstance(x, self.backend.types)

    def operate(self, x: Any) -> Array:
        """The values after one of the framework's kernels has passed over them unchanged."""
        return self.read(x)

    def overwrite(self, x: Any) -> bool:
        """Zeroes the tensor in place. False if the framework forbids it."""
        view = self._view(x)
        if self.capabilities.memory == "immutable" or not view.flags.writeable:
            return False
        view[...] = 0
        return True

    def operations(self) -> Operations:
        """The framework's operations by name, which must give the same on a result as on what `make` gives.

        One that raises on the latter is left out for that dtype and shape.
        """
        return reading(self)

    def writes(self) -> Operations:
        """The same for operations that change their tensor. They run in order, on one tensor."""
        return writing(self)

    def tracked(self, x: Any) -> Any | None:
        """`x` as a tensor that requires a gradient, or None if the framework's tensors have no such flag."""
        return None

    def is_tracked(self, x: Any) -> bool:
        return self.capabilities.memory != "immutable" and self.backend.describe(x).requires_grad

    def can_be_kept(self, x: Any) -> bool:
        """Whether the memory of `x` can be kept alive, whatever is done to `x`."""
        return True

    def later_writes(self) -> Operations:
        """The ways in which a program changes a float tensor in place. Each subtracts 1, or is refused."""

        def subtract(x: Any) -> None:
            self._view(x)[...] -= 1

        return {} if self.capabilities.memory == "immutable" else {"an assignment": subtract}

    def later_moves(self) -> Operations:
        """What else a program does that may move or free a tensor's memory. Each may be refused.

        One that leaves its tensor without values returns True.
        """
        return {}

    def modes(self) -> dict[str, Mode]:
        """The framework's modes by name. Each calls a function under the mode, and doubles its tensor."""
        return {}

    def _pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The outputs of `fn(*inputs)`, and the gradient of each input. The result can be pulled again.

        This goes through a plug-in's own `vjp`. The built-in kits use their frameworks' usual calls.
        """
        gradients = self.backend.gradients()
        assert gradients is not None
        outputs, pullback = vjp_of(gradients)(lambda xs: list(fn(*xs)), inputs)
        assert pullback is not None
        return outputs, pullback(seeds)

    def _pull_arrays(
        self, fn: Function, inputs: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """`_pull`, from and to NumPy."""
        outputs, gradients = self._pull(fn, list(map(self.make, inputs)), list(map(self.make, seeds)))
        return list(map(self.read, outputs)), list(map(self.read, gradients))

    def _late(self, x: Any) -> Any:
        """A copy of `x` that is queued behind other work, which takes a GPU about a tenth of a second."""
        return self.make(self.read(x), self.device(x))

    def _side_stream(self, device: str) -> AbstractContextManager[Any]:
        """Makes a new stream current, if the framework lets a program choose one."""
        return nullcontext()

    def _add_devices(self) -> None:
        """Gives a framework that has not yet started the virtual devices that its modes need."""

    _can_shard = False
    _has_higher_derivatives = False
    _has_complex_higher_derivatives = True  # if it has any

    def _shard(self, values: Array, dimension: int | None) -> Any:
        """A tensor that is split at that dimension, or replicated, over the devices from `_add_devices`."""
        raise NotImplementedError

    def _shards(self, x: Any) -> list[Any]:
        """The local shards, by the framework's own call."""
        raise NotImplementedError

    def sparse_forms(
        self, indices: Array, values: Array, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, Any]]:
        """Unchecked (ndim, nnz) entries as "coo" and, if they are a matrix's rows in order, as "csr"."""
        return iter(())

    def other_sparse_forms(self, dense: Array) -> Iterator[tuple[str, Any]]:
        """Every format that the framework can make of a dense array. Its extents are even, and all its
        slices along the first axis have the same pattern."""
        return iter(())

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        """The "coo" or "csr" tensor that the framework itself makes of a matrix."""
        return dict(self.sparse_forms(np.array(np.nonzero(dense)), dense[dense != 0], dense.shape))[layout]

    def sparse_operations(self) -> Operations:
        """As `operations`, for a sparse matrix."""
        return {"making it dense": self.densify}

    def clean_ups(self) -> Operations:
        """Methods that sort, sum or drop sparse entries. Each works in place, or returns the new matrix."""
        return {}

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, tuple[int, ...]]:
        """The layout, the (ndim, nnz) indices, the values and the shape, as stored."""
        raise NotImplementedError(f"{self.name} declares sparse tensors, so its Kit must read them")

    def sparse_values(self, x: Any) -> Any:
        """The dense tensor that holds a sparse one's values."""
        raise NotImplementedError(f"{self.name} declares sparse tensors, so its Kit must read them")

    def densify(self, x: Any) -> Array:
        """By the framework's own call."""
        raise NotImplementedError(f"{self.name} declares sparse tensors, so its Kit must read them")

    def multiply(self, x: Any, dense: Array) -> Array | None:
        """The framework's own matrix product, or None if it has none on this device."""
        return None

    def flags_canonical(self, x: Any) -> bool | None:
        """Whether the tensor says that it is sorted and unique, or None if it cannot be told so."""
        return None
