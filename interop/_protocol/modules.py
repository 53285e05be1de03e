"""What a backend says about its modules, for interop.functional."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from interop._base.aliases import Tensor


class Module(NamedTuple):
    """This is what `Gradients.open_module` gives for a module.

    Attributes:
        params: Its trainable weights by name.
        state: Its other tensors by name.
        call: `call(params, state, args, kwargs)` gives its result and the new state, and changes nothing.
    """

    params: dict[str, Tensor]
    state: dict[str, Tensor]
    call: Callable[..., tuple[Any, ...]]


class ModuleObjects(ABC):
    """This describes modules that are plain Python objects, which `functional` calls through a copy."""

    module_type: type
    """Every module is an instance of this class."""
    tensor_type: type
    """Every tensor that a module holds is an instance of this class."""

    @abstractmethod
    def named(self, module: Any) -> dict[str, Tensor]:
        """Gives a module's weights and buffers by name, with a tied one once."""

    @abstractmethod
    def trainable(self, module: Any) -> set[str]:
        """Gives the names of the weights that get a gradient."""

    @abstractmethod
    def parts(self, module: Any) -> list[Any]:
        """Gives the module and all that it is made of."""

    def is_copyable(self, part: Any) -> bool:
        """Says no for a compiled part, which keeps its tensors where a copy would share them."""
        return True

    @abstractmethod
    def has_gradient(self, x: Tensor) -> bool:
        """Says whether `x` is a trainable weight, or was computed from one."""

    @abstractmethod
    def detached(self, x: Tensor) -> Tensor:
        """Gives `x` outside the gradient graph."""

    @abstractmethod
    def clone(self, x: Tensor) -> Tensor:
        """Gives an independent tensor with the same place in the graph, or `x` if it has no values."""

    @abstractmethod
    def checksums(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        """Gives something for each tensor that changes with its values, or `None` if none can be read now."""

    @abstractmethod
    def reached(
        self, outputs: Sequence[Tensor], given: Sequence[Tensor], own: dict[str, Tensor]
    ) -> list[str]:
        """Names the `own` weights that the outputs' graph reaches, other than through `given`."""

    def as_weight(self, x: Tensor) -> Tensor:
        """Gives what a module is to hold for a given parameter."""
        return x
