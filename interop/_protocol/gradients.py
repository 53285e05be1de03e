"""What a backend implements to take part in interop.wrap."""

import inspect
import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from itertools import compress, islice
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from interop._base.aliases import Tensor
from interop._base.errors import InteropError, InteropGradientError, InteropModeError
from interop._base.spec import Spec
from interop._protocol.fast_paths import try_fast_path
from interop._protocol.modules import Module, ModuleObjects

T = TypeVar("T")
FAST_PATHS: dict[type, dict[str, bool]] = {}

# A function of a framework's own dense tensors.
Native: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]
# From a cotangent for each output, or None if it is unused, to a gradient for each input.
Pullback: TypeAlias = Callable[..., list[Tensor]]
Vjp: TypeAlias = Callable[..., tuple[list[Tensor], Any]]


class Subset(tuple[bool, ...]):
    """This is a choice of places in a list, such as the inputs that need a gradient, with a flag for each.

    Example:
        >>> wanted = Subset([True, False, True])
        >>> wanted.pick(["x", "label", "y"])
        ['x', 'y']
        >>> wanted.merge(["dx", "dy"])
        ['dx', None, 'dy']
    """

    __slots__ = ()

    @classmethod
    def present(cls, items: Iterable[Any]) -> "Subset":
        """Gives the places of `items` that do not hold `None`."""
        return cls([item is not None for item in items])

    @classmethod
    def none_of(cls, items: Sized) -> "Subset":
        """Gives the empty subset of `items`."""
        return cls([False] * len(items))

    def __and__(self, other: "Subset") -> "Subset":
        return Subset(map(operator.and_, self, other))

    def __or__(self, other: "Subset") -> "Subset":
        return Subset(map(operator.or_, self, other))

    def pick(self, items: Iterable[T]) -> list[T]:
        """Gives the `items` at these places."""
        return list(compress(items, self))

    def drop(self, items: Iterable[T]) -> list[T]:
        """Gives the `items` at the other places."""
        return [] if all(self) else list(compress(items, map(operator.not_, self)))

    def merge(self, picked: Iterable[Any], dropped: Iterable[Any] = ()) -> list[Any]:
        """Undoes `pick` and `drop`. Without `dropped`, the other places hold `None`."""
        if all(self):  # as in most calls
            return list(islice(picked, len(self)))
        ones, others = iter(picked), iter(dropped)
        return [next(ones) if flag else next(others, None) for flag in self]

    def map(self, fn: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Gives `fn(item)` at these places, and `None` at the others."""
        return self.merge(map(fn, compress(items, self)))

    def bind(
        self, fn: Callable[[list[Any]], T], items: Iterable[Any], prepare: Callable[[Any], Any]
    ) -> Callable[[Sequence[Any]], T]:
        """Gives `fn` as a function of these places alone. Each call fills the others with `prepare(item)`."""
        return lambda picked: fn(self.merge(picked, map(prepare, self.drop(items))))


class Unreached(list[Tensor]):
    """A pull-back gives its zeros in this kind of list when its framework found no path to any input."""


@dataclass
class Tape:
    """This is the pull-back for a framework that records a graph, and gives `None` for what is not in it.

    Attributes:
        roots: Each output's place in the graph, or `None` if it has none.
        inputs: The tensors that get gradients.
        gradients_of: It takes the roots that are used, `inputs`, those roots' cotangents and the flag
            `final`, and gives a gradient or `None` for each input.
        zeros_like: It gives the zeros for an input.
        is_single_use: Whether the graph can be run only once.
    """

    roots: Sequence[Any]
    inputs: Sequence[Tensor]
    gradients_of: Callable[[list[Any], Any, list[Tensor], bool], Sequence[Any]]
    zeros_like: Callable[[Tensor], Tensor]
    is_single_use: bool = False

    def __call__(self, cotangents: Sequence[Tensor], final: bool = True) -> list[Tensor]:
        used, found = Subset.present(self.roots) & Subset.present(cotangents), [None] * len(self.inputs)
        if any(used):
            found = list(self.gradients_of(used.pick(self.roots), self.inputs, used.pick(cotangents), final))
        gradients = [self.zeros_like(x) if g is None else g for x, g in zip(self.inputs, found, strict=True)]
        return gradients if any(g is not None for g in found) else Unreached(gradients)


class Derivatives(Protocol):
    """These are the derivatives of one run of an operation, as operations that can be differentiated in turn.

    Each takes that run's residuals, and then the vectors that are present. It gives a result for each `Spec`.
    """

    def reverse(self, gradients: Sequence[Spec | None], used: Sequence[bool]) -> "Operation":
        """Gives the operation from cotangents to gradients.

        `gradients` has an entry for each input, and `used` says which outputs have a cotangent.
        """

    def forward(self, given: Sequence[bool], tangents: Sequence[Spec | None]) -> "Operation":
        """Gives the operation from the inputs' tangents to the outputs'.

        `given` says which inputs have a tangent, and `tangents` has an entry for each output.
        """


class Checkpoint(NamedTuple):
    """This is a block of the caller's code that its framework runs again in the backward pass.

    Attributes:
        calls: The same list in both runs. It starts empty, and is freed with the block.
        is_repeat: Whether this is the second run.
        keeps_results: Whether the first run's results can stand in the second.
    """

    calls: list[Any]
    is_repeat: bool
    keeps_results: bool


class ForeignPullback(Protocol):
    """This is a pull-back that runs in another framework.

    `pullback(cotangents, inputs=None)` gives a gradient for each input, or `None` if it was not wanted. Pass
    the forward pass's `inputs` if you have them. Without them, whatever needs another run is an error.
    """

    @property
    def derivatives(self) -> Derivatives:
        """Gives its `Derivatives` by the wanted inputs. Their residuals are all the inputs."""

    def __call__(self, cotangents: Sequence[Tensor], *, inputs: Sequence[Tensor] | None = None) -> list[Any]:
        """Gives the gradients."""


class Staged(Protocol):
    """This is an operation for a compiled program to call back. It takes and gives NumPy arrays.

    Attributes:
        specs: The `Spec` of each output.
        traced: It is `None` at first. The caller may keep here what it needs to trace a checkpoint again.
    """

    specs: list[Spec]
    traced: Any

    @property
    def derivatives(self) -> Derivatives:
        """Gives its `Derivatives`, whose residuals are those of `backward`."""

    def forward(
        self,
        inputs: Sequence[Tensor],
        wanted: Sequence[bool],
        device: str = "cpu",
        batch: tuple[int, ...] = (),
    ) -> list[Any]:
        """Gives the outputs, and then an int32 scalar, which is the ticket that `backward` needs.

        `device` is where the compiled program runs. The function gets its arguments there if it can.
        `batch` is the shape of the leading axes that every input and result has beyond its own.
        """

    def backward(
        self,
        residuals: Sequence[Tensor],
        cotangents: Sequence[Any],
        wanted: Sequence[bool],
        device: str = "cpu",
    ) -> list[Any]:
        """Gives a gradient for each input. `residuals` are the inputs, then all that `forward` returned."""

    def expect(self, count: int) -> None:
        """Says that this many forward passes come before the first backward one, as in a batch."""


class Operation(Protocol):
    """This is one call of a function in another framework, on a flat list of the caller's dense tensors."""

    @property
    def batched(self) -> bool:
        """Says whether a map over rows may instead give all inputs a leading axis, and call it once."""

    def forward(
        self, inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], ForeignPullback | None]:
        """Runs it now. There is a pull-back if any input is wanted, and it may read the inputs' memory."""

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> Staged:
        """Readies it for a program that is being traced. Unless the inputs are constants, it needs `out=`."""


class Gradients(ABC):
    """A backend returns this from `Backend.gradients` to take part in `wrap` and `functional`.

    Two methods connect a framework to every other. `vjp` differentiates a function that is written in it, and
    `custom_op` lets it call a function that is written in another. All the other hooks are optional, except
    that a framework whose tensors can be written must define `clone`.

    The gradient of |z|² is 2z. Making the object must not start the framework, since it is asked for `shield`
    as soon as the framework is imported.

    Example:
        This is all that torch needs for first derivatives.

        >>> import torch
        >>> class Simple(Gradients):
        ...     def vjp(self, fn, inputs, *, nested=False):
        ...         if nested:
        ...             raise self.unsupported("higher derivatives here", "Use a first derivative.")
        ...         with torch.enable_grad():
        ...             outputs = fn([x.requires_grad_().clone() for x in inputs])
        ...         def grad(roots, leaves, seeds, final):
        ...             return torch.autograd.grad(roots, leaves, seeds, retain_graph=True, allow_unused=True)
        ...         roots = [y if y.requires_grad else None for y in outputs]
        ...         return outputs, self.Tape(roots, inputs, grad, torch.zeros_like)
        ...
        ...     def custom_op(self, op, inputs):
        ...         class Call(torch.autograd.Function):
        ...             @staticmethod
        ...             def forward(ctx, *tensors):
        ...                 outputs, ctx.pullback = op.forward(tensors, ctx.needs_input_grad)
        ...                 return tuple(outputs)
        ...             @staticmethod
        ...             def backward(ctx, *cotangents):
        ...                 if torch.is_grad_enabled():
        ...                     raise self.unsupported("higher derivatives here", "Use a first derivative.")
        ...                 return tuple(ctx.pullback(cotangents))
        ...         return Call.apply(*inputs)
        ...
        ...     def clone(self, x):
        ...         return x.clone()
        >>> outputs, pullback = Simple().vjp(lambda xs: [xs[0] ** 2], [torch.tensor(3.0)])
        >>> pullback([torch.tensor(1.0)])
        [tensor(6.)]
    """

    Native: TypeAlias = Native
    Subset: TypeAlias = Subset
    Tape: TypeAlias = Tape
    Operation: TypeAlias = Operation
    Pullback: TypeAlias = Pullback
    ForeignPullback: TypeAlias = ForeignPullback
    Staged: TypeAlias = Staged
    Derivatives: TypeAlias = Derivatives
    Module: TypeAlias = Module
    ModuleObjects: TypeAlias = ModuleObjects
    Checkpoint: TypeAlias = Checkpoint
    Unreached: TypeAlias = Unreached

    compiler_module = ""
    """This names the module of a compiler that rewrites Python code. Its import turns `shield` on."""
    dense_types: tuple[type, ...] = ()
    """These types are always dense, and need not be described. A tracer may not even have a rank."""
    pads_cotangents = False
    """Set this if the framework gives zeros, and not `None`, as the cotangent of an unused output."""
    omits_derivatives = True
    """Clear this if the framework never takes a derivative that it lacks for zeros. That saves the checks."""
    checkpoint_functions: frozenset[str] = frozenset()
    """These are the qualified names of the functions whose frames `checkpoint_at` is asked about."""
    reading_methods: frozenset[str] = frozenset()
    """These are the names of a tensor's compiled methods that give its values to Python, such as `item`."""
    module_objects: "Gradients.ModuleObjects | None" = None
    """Set this in place of `open_module` if modules are plain Python objects that hold their tensors."""

    @abstractmethod
    def vjp(
        self, fn: Native, inputs: Sequence[Tensor], *, nested: bool = False
    ) -> tuple[list[Tensor], Pullback | None]:
        """Runs a function of this framework, and records it for a backward pass.

        A backend may define `vjp(fn, inputs, wanted)` instead, with `nested_vjp(fn, inputs, wanted)` for
        higher derivatives. Every flag of `wanted` is then true.

        Args:
            fn: It takes a list of tensors like `inputs`, which it may write, and gives a list of tensors.
            inputs: The tensors to differentiate by, of which there may be none. If this framework's tensors
                can be written, these are copies, unless the call is nested.
            nested: Whether the call may be inside the `fn` of another, which then differentiates its outputs
                and gradients. There is at least one input, and none may be changed. The pull-back gets a
                second argument, `final`, which says that nothing will differentiate its results.

        Returns:
            The outputs and, if there are inputs, the pull-back. That takes a cotangent for each output, or
            `None` for an unused one, and gives a list with a gradient for each input. An unused input gets
            zeros. It may be called from any thread, and many times unless its `is_single_use` is true.

        Raises:
            InteropError: The call is nested, and the framework has no higher derivatives.
        """

    @abstractmethod
    def custom_op(self, op: Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """Calls another framework's function, so that this one differentiates it with its pull-back.

        For higher derivatives and forward mode, it calls itself on the pull-back's `derivatives`.

        Args:
            op: The call. Run it with `op.forward`, or with `op.stage` while a program is being traced.
            inputs: The dense tensors of this framework that the function was given.

        Returns:
            The outputs of `op`, in this framework's graph.

        Raises:
            InteropError: The framework is in a mode that the backend does not support.
        """

    def traced_sparse(self, x: Tensor, refusal: Exception) -> tuple[list[Tensor], Callable[..., Any]] | None:
        """Takes apart a sparse argument that is being traced, so that its arrays can be inputs.

        Args:
            x: The sparse tensor.
            refusal: The error to raise if a gradient is ever wanted for it.

        Returns:
            Its arrays, and a function from their values in NumPy to a `Sparse`; or `None` if it has values.
        """
        return None

    def open_module(self, module: Any) -> "Gradients.Module | None":
        """Gives the parts of one of the framework's modules for `functional`, or `None` for any other object.

        It is asked about everything that is wrapped, and must not start the framework to say no.
        """
        return None

    def random_state(self) -> Any:
        """Gives the state of the framework's global random numbers, or `None`. Every forward pass asks."""
        return None

    def set_random_state(self, state: Any) -> None:
        """Makes the framework draw again what it drew after `random_state` gave `state`."""
        raise NotImplementedError

    def checkpoint_at(self, frame: FrameType) -> "Gradients.Checkpoint | None":
        """Gives the activation checkpoint that a frame of `checkpoint_functions` is running, or `None`."""
        return None

    def stops_on_purpose(self, fn: Native, inputs: Sequence[Tensor], wanted: Subset) -> bool:
        """Says whether a function keeps its values inside the framework, so that a missing gradient is meant.

        It is asked when an output has no path to the inputs.

        Args:
            fn: The function. While it runs, interop notices any call of the `reading_methods`.
            inputs: All of its tensors.
            wanted: Those that need a gradient.
        """
        if self.reading_methods:
            vjp_of(self)(wanted.bind(fn, inputs, self.clone), wanted.pick(inputs))
        return True

    def tracks(self, x: Tensor) -> bool:
        """Says whether the framework may be asked for a gradient with respect to `x`, dense or sparse."""
        return True

    def clone(self, x: Tensor) -> Tensor:
        """Gives a differentiable copy, through which `x` cannot be changed. Immutable tensors need none."""
        return x

    def owns(self, x: Tensor, pullback: Pullback | None) -> bool:
        """Says whether `x` is the only user of its memory, which saves a copy.

        Args:
            x: An output or a gradient that no other Python object refers to.
            pullback: The one that `vjp` gave in the same call.
        """
        return False

    @staticmethod
    def shield(function: Callable[..., Any]) -> Callable[..., Any]:
        """Gives `function` hidden from the compiler of `compiler_module`. It must not start the framework."""
        return function

    # What follows is there to be called, and not to be replaced.

    @classmethod
    def fast_path(cls, name: str, prove: Callable[[], T | None]) -> T | None:
        """Works as `Backend.fast_path` does. If `prove` starts the framework, use a cached property."""
        return try_fast_path(name, prove, FAST_PATHS.setdefault(cls, {}))

    @staticmethod
    def cores() -> int:
        """Counts the cores that the process may use, which is the default size of a thread pool."""
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @staticmethod
    def error(message: str) -> InteropError:
        """Makes the error for a gradient that would be wrong, or for a call that would hang."""
        return InteropGradientError(message)

    @staticmethod
    def unsupported(mode: str, advice: str) -> InteropError:
        """Makes the error for a `mode` of differentiation or compilation that the backend lacks."""
        return InteropModeError(f"interop.wrap does not support {mode}.", advice)


def vjp_of(gradients: Gradients) -> Vjp:
    """Its `vjp`, or the same from the two methods that a backend may define instead."""
    if "nested" in inspect.signature(gradients.vjp).parameters:
        return gradients.vjp

    def vjp(fn: Native, inputs: Sequence[Tensor], *, nested: bool = False) -> Any:
        if not (method := getattr(gradients, "nested_vjp" if nested else "vjp", None)):
            raise gradients.unsupported(
                "second derivatives with this backend, or forward-mode differentiation that is built on them",
                "Take the inner derivative inside the wrapped function, in its own framework, and return it.",
            )
        return method(fn, inputs, [True] * len(inputs))

    return vjp
