"""How the suite makes and reads a framework's tensors without going through `interop.to`."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from interop._protocol.gradients import vjp_of
from interop._protocol.registry import backend_named
from interop.backend import Backend, Buffer, Capabilities, Ragged
from interop.testing.operations import Operations, reading, writing
from interop.testing.samples import Array, Shape, aligned

Function = Callable[..., Sequence[Any]]
Mode = Callable[[Callable[[], Any]], Array]
Views = Iterator[tuple[str, Any, Array]]
Forms = Iterator[tuple[str, Any]]


class Kit:
    """Tells the conformance suite how to make, read and use one framework's tensors.

    The defaults suit a plug-in whose tensors are dense, on the host, and readable by NumPy. For any other,
    subclass this, and declare the subclass in the entry point group `interop.kits` under the backend's
    name. An override should use the framework's own calls, since the suite judges interop by them.

    Args:
        name: The name of the backend.

    Example:
        >>> import numpy as np
        >>> from interop.testing import Kit
        >>> kit = Kit("numpy")
        >>> kit.read(kit.make(np.float32([1, 2]))).tolist()
        [1.0, 2.0]
    """

    pads_with_large_indices = False
    """Whether an index past the end marks an unused COO entry, and so is no error."""

    channel_axis = -1
    """The axis on which the framework's layers have an image's channels."""

    _layer_library = ""  # whose module in kits/layers builds this framework's layers
    _has_higher_derivatives = False
    _has_complex_higher_derivatives = True  # if it has any
    _slow_side, _slow_products = 4096, 200  # the square matrices that keep a GPU busy

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    # What the backend declares

    @property
    def backend(self) -> Backend:
        """The adapter under test."""
        return backend_named(self.name).adapter

    @property
    def capabilities(self) -> Capabilities:
        """What the adapter declares, which decides the tests that apply."""
        return self.backend.capabilities

    @property
    def has_sparse(self) -> bool:
        """Whether the backend has sparse tensors here."""
        return self.capabilities.sparse is not None

    @property
    def has_shards(self) -> bool:
        """Whether the backend has sharded tensors here."""
        return type(self.backend).import_sharded is not Backend.import_sharded

    @property
    def has_layers(self) -> bool:
        """Whether the backend has layers here, for `transfer`."""
        if self._layer_library:
            return importlib.util.find_spec(self._layer_library) is not None
        models = self.backend.models()
        return models is not None and models.backend == self.name  # and not merely inherited

    def holds(self, dtype: str) -> bool:
        """Returns whether the framework, with its present settings, has the dtype of this name."""
        return dtype in self.capabilities.dtypes and not (
            dtype in self.capabilities.narrowed_dtypes and self.backend.narrowing()
        )

    def has_device(self, device: str) -> bool:
        """Returns whether the framework can use `device`, a name such as `"cpu"` or `"cuda:0"`."""
        return self.backend.has_device(device)

    # Dense tensors

    def make(self, values: Array, device: str = "cpu") -> Any:
        """Returns a contiguous tensor of `values` on `device`, in new memory that is aligned to 64 bytes."""
        buffer = Buffer.from_numpy(aligned(values))
        return self.backend.import_dense(buffer) if device == "cpu" else self.backend.upload(buffer, device)

    def make_own(self, values: Array, device: str = "cpu") -> Any:
        """Returns what `make` does, but never a view, so that the framework is free to move its memory."""
        return self.make(values, device)

    def views(self, values: Array, device: str = "cpu") -> Views:
        """Yields the framework's own views of a new tensor of the three-dimensional `values` on `device`.

        Each item is a name, the view, and the NumPy view that has the same values and strides.
        """
        return iter(())

    def _view(self, x: Any) -> Array:
        return np.asarray(x) if hasattr(x, "__array__") or not hasattr(x, "__dlpack__") else np.from_dlpack(x)

    def read(self, x: Any) -> Array:
        """Returns a NumPy copy of the tensor `x`, with its exact dtype and bits."""
        return np.array(self._view(x))

    def address(self, x: Any) -> int:
        """Returns the address of the first element of `x`."""
        return int(self._view(x).ctypes.data)

    def device(self, x: Any) -> str:
        """Returns the name of the device that holds the dense or sparse tensor `x`."""
        return "cpu"

    def is_tensor(self, x: Any) -> bool:
        """Returns whether `x` is one of the framework's tensors."""
        return isinstance(x, self.backend.types)

    def operate(self, x: Any) -> Array:
        """Returns the values of `x` after one of the framework's kernels has passed them on unchanged."""
        return self.read(x)

    def overwrite(self, x: Any) -> bool:
        """Zeroes `x` in place and returns True, or returns False if the framework forbids that."""
        if self.capabilities.memory == "immutable" or not (view := self._view(x)).flags.writeable:
            return False
        view[...] = 0
        return True

    # Using a result

    def operations(self) -> Operations:
        """Returns functions by name, each of which reads one dense tensor.

        Each returns tensors or numbers, which must be the same for a result as for what `make` gives. One
        that raises on the latter is left out for that dtype and shape. Those that you add must work on
        a float32 tensor of the shape (3, 4, 6).
        """
        return reading(self)

    def writes(self) -> Operations:
        """Returns functions like those of `operations` that change their tensor. They run in order."""
        return writing(self)

    def tracked(self, x: Any) -> Any | None:
        """Returns `x` as a tensor that requires a gradient, or None if the framework has no such flag."""
        return None

    def is_tracked(self, x: Any) -> bool:
        """Returns whether `x` is a mutable tensor that requires a gradient."""
        return self.capabilities.memory != "immutable" and self.backend.describe(x).requires_grad

    def can_be_kept(self, x: Any) -> bool:
        """Returns whether the memory of `x` can be kept alive, whatever is done to `x`."""
        return True

    def later_writes(self) -> Operations:
        """Returns, by name, the ways in which a program changes a float tensor in place.

        Each subtracts 1 from every element. On read-only memory it raises a `ValueError`, a `RuntimeError`
        or a `BufferError`.
        """

        def subtract(x: Any) -> None:
            self._view(x)[...] -= 1

        return {} if self.capabilities.memory == "immutable" else {"an assignment": subtract}

    def later_moves(self) -> Operations:
        """Returns, by name, what else a program does that may move or free a tensor's memory.

        Each may raise as those of `later_writes` do. One that leaves its tensor without values returns True.
        """
        return {}

    def modes(self) -> dict[str, Mode]:
        """Returns, by name, a function for each of the framework's modes, such as tracing.

        Each is given a function that returns a tensor. It calls that under the mode, and returns twice the
        tensor as a dense NumPy array.
        """
        return {}

    # Gradients and streams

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

    # Sharded tensors

    def _add_devices(self) -> None:
        """Gives a framework that has not yet started the virtual devices that its modes and shards need."""

    def _lacking(self, kind: str, method: str) -> NotImplementedError:
        return NotImplementedError(f"{self.name} has {kind} tensors, so its Kit must define {method}.")

    def make_sharded(self, values: Array, dimension: int | None) -> Any:
        """Returns a tensor of `values` that is split at `dimension`, or is replicated if that is None.

        A backend with sharded tensors needs this. It is called in a process of its own.
        """
        raise self._lacking("sharded", "make_sharded")

    def local_shards(self, x: Any) -> list[Any]:
        """Returns this process's shards of `x` as dense tensors. A backend with sharded ones needs this."""
        raise self._lacking("sharded", "local_shards")

    # Ragged tensors

    def ragged_forms(self, values: Array, offsets: Array, device: str = "cpu") -> Forms:
        """Yields each of the framework's ways to hold these rows, with its name.

        The first is made of the two parts as they are, with no check. A backend that defines `import_ragged`
        needs this and `ragged_parts`.
        """
        yield "Ragged", Ragged(self.make(values, device), self.make(offsets, device))

    def ragged_parts(self, x: Any) -> tuple[Any, Any]:
        """Returns the values and the offsets of a ragged result, and fails if `x` is of another type."""
        if type(x) is Ragged:
            return x.values, x.offsets
        # A subclass of a built-in adapter has that framework's type.
        parts: Any = self.backend.export(x, lambda device: None)
        return parts.values, parts.offsets

    # Layers

    def _layer_module(self) -> Any:
        if not self._layer_library:
            raise NotImplementedError(f"{self.name} has layers, so its Kit must define layers and run_layer.")
        return importlib.import_module(f"interop.testing.kits.layers.{self._layer_library}")

    def layers(self) -> dict[str, list[Callable[[Any], Any]]]:
        """Returns, for each small model of the suite, a function for each way to write it in the framework.

        A function is given an input, and returns a new model with random weights. A backend that defines
        `models` needs this. `interop/testing/kits/layers/torch.py` has the models' names and sizes.
        """
        module = self._layer_module()

        def build(make: Callable[[], Any], x: Any) -> Any:
            return module.randomized(make(), x)

        return {name: [partial(build, make) for make in ways] for name, ways in module.builders().items()}

    def run_layer(self, model: Any, x: Any) -> Any:
        """Returns the output of one of those models for the tensor `x`, in inference mode."""
        return self._layer_module().run(model, x)

    # Sparse tensors

    def sparse_forms(self, indices: Array, values: Array, shape: Shape) -> Forms:
        """Yields a name and a tensor for each layout of some entries. A sparse backend needs this.

        It yields `"coo"`, and then `"csr"` if the framework has it and the entries are a matrix's rows in
        order. It neither checks nor sorts the entries, and flags them as sorted if it can.

        Args:
            indices: An array of the shape (ndim, nnz). The tensor keeps its dtype if the framework can.
            values: The nnz values.
            shape: The shape of the tensor.
        """
        raise self._lacking("sparse", "sparse_forms")

    def other_sparse_forms(self, dense: Array) -> Forms:
        """Yields a name and a tensor for every sparse format that the framework can make of `dense`.

        Its extents are even, and all its slices along the first axis have the same pattern.
        """
        return self.sparse_forms(np.array(np.nonzero(dense)), dense[dense != 0], dense.shape)

    def make_sparse(self, dense: Array, layout: str, device: str = "cpu") -> Any:
        """Returns the framework's own tensor of the matrix `dense`, in the layout `"coo"` or `"csr"`."""
        return dict(Kit.other_sparse_forms(self, dense))[layout]

    def sparse_operations(self) -> Operations:
        """Returns functions like those of `operations`, each of which reads one sparse matrix."""
        return {"making it dense": self.densify}

    def clean_ups(self) -> Operations:
        """Returns, by name, the functions that sort, sum or drop a sparse matrix's entries.

        Each works in place, or returns the new matrix.
        """
        return {}

    def read_sparse(self, x: Any) -> tuple[str, Array, Array, Shape]:
        """Returns the layout, the (ndim, nnz) indices, the values and the shape of `x`, as they are stored.

        A sparse backend needs this.
        """
        raise self._lacking("sparse", "read_sparse")

    def sparse_values(self, x: Any) -> Any:
        """Returns the dense tensor that holds the values of `x`, with no copy. A sparse backend needs it."""
        raise self._lacking("sparse", "sparse_values")

    def densify(self, x: Any) -> Array:
        """Returns the sparse `x` as a NumPy array, by the framework's own call. A sparse backend needs it."""
        raise self._lacking("sparse", "densify")

    def multiply(self, x: Any, dense: Array) -> Array | None:
        """Returns the framework's own product `x @ dense`, or None if it has none on that device."""
        return None

    def flags_canonical(self, x: Any) -> bool | None:
        """Returns whether `x` says that it is sorted and has no duplicates, or None if it has no flag."""
        return None
