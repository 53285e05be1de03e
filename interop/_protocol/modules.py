"""What a backend says about its modules, for interop.functional."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interop._base.aliases import Tensor


class Module(NamedTuple):
    """A module's own tensors by name, and `call(params, state, args, kwargs)`: its result and new state."""

    params: dict[str, Tensor]
    state: dict[str, Tensor]
    call: Callable[..., tuple[Any, ...]]


class ModuleObjects(ABC):
    """Modules that are plain Python objects and hold their tensors. They are called through a copy."""

    module_type: type
    tensor_type: type

    @abstractmethod
    def named(self, module: Any) -> dict[str, Tensor]:
        """Its weights and buffers, with a tied one once."""

    @abstractmethod
    def trainable(self, module: Any) -> set[str]:
        """The names of the weights that get a gradient."""

    @abstractmethod
    def parts(self, module: Any) -> list[Any]:
        """The module and all that it is made of."""

    def is_copyable(self, part: Any) -> bool:
        """False if it is compiled, and keeps its tensors where a copy of its attributes would share them."""
        return True

    @abstractmethod
    def has_gradient(self, x: Tensor) -> bool:
        """Whether `x` is a trainable weight, or was computed from one."""

    @abstractmethod
    def detached(self, x: Tensor) -> Tensor:
        """`x` outside the gradient graph."""

    @abstractmethod
    def clone(self, x: Tensor) -> Tensor:
        """An independent tensor with the same place in the graph, or `x` if it has no values."""

    @abstractmethod
    def checksums(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        """Something for each that changes with its values. None if those cannot be read now."""

    @abstractmethod
    def reached(
        self, outputs: Sequence[Tensor], given: Sequence[Tensor], own: dict[str, Tensor]
    ) -> list[str]:
        """The names of the `own` weights that the outputs' graph reaches, other than through `given`."""

    def as_weight(self, x: Tensor) -> Tensor:
        """What a module is to hold for a given parameter."""
        return x
