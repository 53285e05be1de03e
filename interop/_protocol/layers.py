"""The neutral form of a model's layers, in which a backend describes them for interop.transfer."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from interop._base.aliases import Array, Tensor

Around: TypeAlias = Callable[[Any, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
_PROJECTIONS = ("query", "key", "value", "output")


def _itself(x: Any) -> Any:
    """By default it is taken as it is."""
    return x


def _first(*args: Any, **kwargs: Any) -> Any:
    """By default the input is the first argument."""
    return next(iter((*args, *kwargs.values())), None)


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


class Part(NamedTuple):
    """This says where a layer keeps one of its weights.

    Attributes:
        stored: One of the objects that `Models.weights` or `Models.buffers` gives.
        view: A function from a NumPy array of its values to a view in the neutral layout. It may slice,
            transpose and flip, after reshaping. interop reads and writes through that view.
    """

    stored: Any
    view: Callable[[Array], Array] = _itself

    def rows(self, index: int, count: int) -> "Part":
        """Gives the share at `index` of `count` equal shares of the rows."""

        def share(values: Array) -> Array:
            whole = self.view(values)
            size = len(whole) // count
            return whole[index * size : (index + 1) * size]

        return Part(self.stored, share)


class Setting(NamedTuple):
    """This is a setting that a framework states in terms of its own.

    Attributes:
        value: What is compared with the other model's setting.
        text: What the user is shown.
    """

    value: Any
    text: str


@dataclass(frozen=True)
class Layer:
    """This describes one layer, in the same way for every framework.

    Attributes:
        kind: One of the kinds that the rules for backends list, such as "linear" or "batch norm".
        parts: Its weights by role. Each is a `Part`, a stored object in the neutral layout, or `None`.
        settings: What shapes its output, by name, such as `epsilon`.
        training: The settings that show only in training.
        axis: The axis of its input and its output that holds the channels.
        name: Its name within the module, if that has several layers.
        input: A function that takes the module's arguments and gives the layer's input, or `None`.
        output: A function from what `Models.observe` saw to the layer's output, or `None`. A recurrent
            layer's output is its last hidden state.
    """

    kind: str
    parts: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    axis: int = -1
    name: str = ""
    input: Callable[..., Any] = _first
    output: Callable[[Any], Any] = _itself

    @staticmethod
    def gates(order: str, **parts: Any) -> dict[str, Part]:
        """Splits a recurrent layer's parts by gate. `order` has a letter for each gate, as it is stored."""
        wholes = {role: part if isinstance(part, Part) else Part(part) for role, part in parts.items()}
        return {
            f"{role}.{gate}": whole.rows(index, len(order))
            for role, whole in wholes.items()
            for index, gate in enumerate(order)
        }

    @staticmethod
    def attention(
        projections: Sequence["Layer"], heads: int, dropout: float, inputs: Callable[..., Sequence[Any]]
    ) -> list["Layer"]:
        """Gives the layers of multi-head attention, whose output is its result or the first of its results.

        Args:
            projections: The linear layers of the query, the key, the value and the output.
            heads: The number of heads.
            dropout: The rate at which attention weights are dropped in training.
            inputs: A function that takes the module's arguments and gives the query, the key and the value.
        """

        def pick(index: int, /, *args: Any, **kwargs: Any) -> Any:
            return inputs(*args, **kwargs)[index]

        *entering, leaving = (
            replace(layer, name=name, settings={"heads": heads}, input=_nothing, output=_nothing)
            for name, layer in zip(_PROJECTIONS, projections, strict=True)
        )
        return [
            *(replace(layer, input=functools.partial(pick, index)) for index, layer in enumerate(entering)),
            replace(
                leaving,
                training={"dropout": dropout},
                output=lambda seen: seen[0] if isinstance(seen, tuple) else seen,
            ),
        ]


class Models(ABC):
    """A subclass of this opens a framework's models for `transfer` and `compare`.

    Whatever a hook or a run sets among a module's attributes is put back afterwards.

    Attributes:
        backend: The name of the backend whose tensors the models hold.
        method: The name of the method that does a module's work.
    """

    backend: str
    method = "forward"

    Layer, Part, Setting = Layer, Part, Setting

    @abstractmethod
    def is_module(self, x: Any) -> bool:
        """Says whether `x` is one of the framework's modules."""

    @abstractmethod
    def children(self, module: Any) -> dict[str, Any]:
        """Gives the modules that `module` holds, by name. It raises if the module cannot be watched."""

    @abstractmethod
    def weights(self, module: Any) -> dict[str, Any]:
        """Gives the weights that `module` holds itself, by name, as the framework stores them."""

    @abstractmethod
    def buffers(self, module: Any) -> dict[str, Any]:
        """Gives the other tensors that `module` holds itself. These need no place in the other model."""

    @abstractmethod
    def describe(self, module: Any) -> list[Any]:
        """Gives the `Layer`s that `module` is, in the order in which they run, or none if it is unknown."""

    @abstractmethod
    def read(self, stored: Any) -> Tensor:
        """Gives the values of a weight or buffer, with no copy and outside the gradient graph."""

    @abstractmethod
    def write(self, stored: Any, values: Tensor) -> None:
        """Sets the values of a weight or buffer. Mutable host memory is written directly instead."""

    def mark_written(self, stored: Any) -> None:  # noqa: B027 (it is optional)
        """Tells the framework that a transfer has changed a weight, and will not be undone."""

    def move(self, stored: Any, values: Tensor) -> bool:
        """Makes the memory of `values` that of a mutable weight, and says whether that could be done."""
        return False

    def other_names(self, x: Any) -> list[str]:
        """Gives more names by which `pairs` may refer to a module, a weight or a buffer."""
        return []

    def inference(self, modules: Sequence[Any]) -> AbstractContextManager[Any]:
        """Gives a context in which `modules` run eagerly and in inference mode. The first is the model."""
        return nullcontext()

    def call(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs the whole model."""
        return model(*args, **kwargs)

    def watch(self, module: Any, around: Around) -> None:
        """Has each call of `module` go to `around(module, method, args, kwargs)`, which gives its result."""
        method = getattr(module, self.method)
        watched = functools.wraps(method)(lambda *args, **kwargs: around(module, method, args, kwargs))
        vars(module)[self.method] = watched

    def observe(
        self, module: Any, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        """Calls a watched module's `method`. Gives the result, and what its layers' `output` is to see."""
        result = method(*args, **kwargs)
        return result, result
