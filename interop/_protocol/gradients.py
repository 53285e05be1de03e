"""What a backend implements to take part in interop.wrap."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from interop._base.aliases import Tensor
from interop._base.errors import InteropError, InteropGradientError, InteropModeError
from interop._base.spec import Spec
from interop._protocol.fast_paths import try_fast_path
from interop._protocol.modules import Module, ModuleObjects

T = TypeVar("T")
FAST_PATHS: dict[type, dict[str, bool]] = {}

# From a cotangent for each output (None if it is unused) to a gradient for each input (None unless wanted).
Pullback: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]


class Derivatives(Protocol):
    """The derivatives of one run of an Operation, as Operations that can be differentiated in turn.

    Each takes that run's residuals, and then the vectors that are present. It gives a result for each Spec.
    """

    def reverse(self, gradients: Sequence[Spec | None], used: Sequence[bool]) -> "Operation":
        """`gradients` has an entry for each input, and `used` says which outputs have a cotangent."""

    def forward(self, given: Sequence[bool], tangents: Sequence[Spec | None]) -> "Operation":
        """`given` says which inputs have a tangent, and `tangents` has an entry for each output."""


class Unreached(list[Tensor]):
    """The zeros that a Pullback gives when its framework found no path to any input."""


class Checkpoint(NamedTuple):
    """A block of the caller's code that its framework runs again in the backward pass."""

    calls: list[Any]  # the same list in both runs, which starts empty and is freed with the block
    is_repeat: bool
    keeps_results: bool  # whether the first run's results can stand in the second


class ForeignPullback(Protocol):
    """A Pullback that runs in another framework."""

    @property
    def derivatives(self) -> Derivatives:
        """Their residuals are the inputs. They cover those that were wanted."""

    def __call__(
        self, cotangents: Sequence[Tensor], *, host: bool = False, inputs: Sequence[Tensor] | None = None
    ) -> list[Any]:
        """With `host`, it takes NumPy arrays that live only for the call, and gives NumPy arrays.

        `inputs` are those of the forward pass. Without them, whatever needs another run is an error.
        """


class Staged(Protocol):
    """An Operation for a compiled program to call back. It takes and gives NumPy arrays."""

    specs: list[Spec]  # of the outputs
    traced: Any  # None at first. The caller may keep here what it needs when a checkpoint traces it again.

    @property
    def derivatives(self) -> Derivatives:
        """Their residuals are those of `backward`."""

    def forward(
        self,
        inputs: Sequence[Tensor],
        wanted: Sequence[bool],
        device: str = "cpu",
        batch: tuple[int, ...] = (),
    ) -> list[Any]:
        """The outputs, then an int32 scalar: the ticket that `backward` needs.

        `device` is where the compiled program runs. The function gets its arguments there if it can.
        `batch` is the shape of the leading axes that every input and result has beyond its own.
        """

    def backward(
        self,
        residuals: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        wanted: Sequence[bool],
        device: str = "cpu",
    ) -> list[Any]:
        """A gradient for each input. `residuals` are the inputs, then all that `forward` returned."""

    def expect(self, count: int) -> None:
        """Says that this many forward passes come before the first backward one, as in a batch."""


class Operation(Protocol):
    """One call of a function in another framework, on a flat list of the caller's dense tensors."""

    @property
    def batched(self) -> bool:
        """Whether a map over rows may instead give all inputs a leading axis, and call it once."""

    def forward(
        self, inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], ForeignPullback | None]:
        """Runs it now. There is a pull-back if any input is wanted, and it may read the inputs' memory."""

    def stage(self, inputs: Sequence[Tensor], *, have_values: bool = False) -> Staged:
        """For a program that is being traced. Unless the inputs are constants, it needs `out=`."""


class Gradients(ABC):
    """Two primitives, which connect a framework to every other that has them.

    Complex cotangents and gradients follow the convention in which that of |z|² is 2z. Making the object
    must not start the framework, since it is asked for `shield` as soon as the framework is imported.
    """

    Operation: TypeAlias = Operation
    Pullback: TypeAlias = Pullback
    ForeignPullback: TypeAlias = ForeignPullback
    Staged: TypeAlias = Staged
    Derivatives: TypeAlias = Derivatives
    Module: TypeAlias = Module
    ModuleObjects: TypeAlias = ModuleObjects
    Checkpoint: TypeAlias = Checkpoint
    Unreached: TypeAlias = Unreached

    # The module of a compiler that rewrites Python code. `shield` is used once that has been imported.
    compiler_module = ""
    # Types that are always dense, such as tracers, which then need not be described.
    dense_types: tuple[type, ...] = ()
    # It gives zeros, and not None, as the cotangent of an unused output.
    pads_cotangents = False
    # It may take a derivative of a gradient that it lacks for zeros, so those derivatives are checked.
    omits_derivatives = True
    # The qualified names of the functions whose frames `checkpoint_at` is asked about.
    checkpoint_functions: frozenset[str] = frozenset()
    # Its tensors' compiled methods that give their values to Python, such as `item`.
    reading_methods: frozenset[str] = frozenset()
    # For interop.functional, in place of `open_module`.
    module_objects: "Gradients.ModuleObjects | None" = None

    @abstractmethod
    def vjp(
        self, fn: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], Pullback | None]:
        """The outputs of a native function and, if any input is wanted, its pull-back.

        The pull-back may be called from any thread, and many times unless its `is_single_use` is true. It
        gives zeros for a wanted input that was not used. If this framework's tensors can be written,
        `inputs` are copies that `fn` may write.
        """

    @abstractmethod
    def custom_op(self, op: Operation, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """The outputs of `op`, recorded so that this framework differentiates them with its pull-back.

        For higher derivatives and forward mode it calls itself on the pull-back's `derivatives`, or raises.
        """

    def nested_vjp(
        self, fn: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> tuple[list[Tensor], Callable[[Sequence[Tensor], bool], list[Tensor]]]:
        """Like `vjp`, for use inside another's `fn`, which can then differentiate the outputs and gradients.

        Some input is wanted, and none may be changed. The pull-back's flag says that nothing will
        differentiate its results.
        """
        raise self.second_derivative_error()

    def traced_sparse(self, x: Tensor, refusal: Exception) -> tuple[list[Tensor], Callable[..., Any]] | None:
        """A traced sparse tensor's arrays, and a function from their values in NumPy to a Sparse.

        Wanting a gradient for it raises `refusal`.
        """
        return None

    def open_module(self, module: Any) -> "Gradients.Module | None":
        """For interop.functional. It is asked about any object, and must not start the framework for that."""
        return None

    def random_state(self) -> Any:
        """The state of the framework's global random numbers, or None. It is asked at every forward pass."""
        return None

    def set_random_state(self, state: Any) -> None:
        """Makes the framework draw again what it drew after `random_state` gave this."""
        raise NotImplementedError

    def checkpoint_at(self, frame: FrameType) -> "Gradients.Checkpoint | None":
        """The activation checkpoint that a frame on the stack is running."""
        return None

    def stops_on_purpose(
        self, fn: Callable[[Sequence[Tensor]], list[Tensor]], inputs: Sequence[Tensor], wanted: Sequence[bool]
    ) -> bool:
        """Whether `fn` keeps its values inside the framework, so that a gradient it lacks was stopped.

        It is asked when an output has no path to the inputs. Calls of `reading_methods` are noticed for it.
        """
        if self.reading_methods:
            self.vjp(fn, inputs, wanted)
        return True

    def tracks(self, x: Tensor) -> bool:
        """Whether the framework may be asked for a gradient with respect to `x`, dense or sparse."""
        return True

    def clone(self, x: Tensor) -> Tensor:
        """A differentiable stand-in through which `x` cannot be changed. Immutable tensors need none."""
        return x

    def owns(self, x: Tensor, pullback: Pullback | None) -> bool:
        """Whether an output or gradient that no Python object refers to is the only user of its memory.

        A yes saves a copy.
        """
        return False

    @staticmethod
    def shield(function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, hidden from the compiler. It must not start the framework."""
        return function

    @classmethod
    def fast_path(cls, name: str, prove: Callable[[], T | None]) -> T | None:
        """As Backend.fast_path. If proving starts the framework, call it from a cached property."""
        return try_fast_path(name, prove, FAST_PATHS.setdefault(cls, {}))

    @staticmethod
    def cores() -> int:
        """How many the process may use, which is the default size of a framework's thread pool."""
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @staticmethod
    def error(message: str) -> InteropError:
        """For a gradient that would be wrong, or a call that would hang."""
        return InteropGradientError(message)

    @staticmethod
    def unsupported(mode: str, advice: str) -> InteropError:
        return InteropModeError(f"interop.wrap does not support {mode}.", advice)

    @classmethod
    def forward_mode_error(cls) -> InteropError:
        return cls.unsupported(
            "forward-mode differentiation (jvp) with this backend",
            "Use reverse mode: a gradient, a vjp or a reverse Jacobian.",
        )

    @classmethod
    def second_derivative_error(cls) -> InteropError:
        return cls.unsupported(
            "second derivatives with this backend, or forward-mode differentiation that is built on them",
            "Take the inner derivative inside the wrapped function, in its own framework, and return it.",
        )
