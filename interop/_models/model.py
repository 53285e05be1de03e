"""A model of any framework, opened into its weights and its layers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from interop._base.aliases import Array
from interop._base.errors import InteropError, InteropTypeError, type_name
from interop._base.spec import Spec
from interop._convert import host_array, spec
from interop._integrations.keras_layers import keras_models
from interop._protocol.layers import Layer, Models, Part
from interop._protocol.registry import backend_named, imported_adapters

CUSTOM = "custom"  # the kind of a module that has weights, and of which nothing else is known
RECURRENT = frozenset({"rnn", "lstm", "gru"})
CONVOLUTIONS = frozenset({"convolution", "transposed convolution"})
NORMS = frozenset({"batch norm", "layer norm", "group norm", "rms norm"})
ELEMENTWISE = NORMS | {"prelu"}
# These are not paired, since a model may use functions in their place.
WEIGHTLESS = frozenset({"activation", "dropout", "pool"})


def joined(*names: str) -> str:
    return ".".join(filter(None, names))


def one_of(layer: object) -> str:
    """With its article."""
    return f"{'an' if str(layer).startswith(('e', 'r', 'lstm')) else 'a'} {layer}"


def last_name(path: str) -> str:
    return path.rpartition(".")[2]


@dataclass(eq=False)
class Weight:
    """A tensor that a model stores. A tied one is a single Weight."""

    path: str
    stored: Any
    spec: Spec
    is_buffer: bool
    hooks: Models
    owners: list[str] = field(default_factory=list)  # the paths of the modules that hold it
    units: list["Unit"] = field(default_factory=list)

    def values(self) -> Array:
        """To be read at once, since this may be its own memory."""
        return host_array(self.hooks.read(self.stored))


class Piece(NamedTuple):
    """All or some of a Weight, in the neutral layout."""

    weight: Weight
    view: Callable[[Array], Array]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, weight: Weight, view: Callable[[Array], Array] = np.asarray) -> "Piece":
        return cls(weight, view, view(np.broadcast_to(np.int8(0), weight.spec.shape)).shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_whole(self) -> bool:
        return self.size == prod(self.weight.spec.shape)

    def values(self) -> Array:
        return self.view(self.weight.values())

    def cut(self, rows: slice) -> "Piece":
        return Piece.of(self.weight, lambda values: self.view(values)[rows])


@dataclass(eq=False)
class Unit:
    """One layer of a model. A module such as attention or a stacked LSTM has several."""

    path: str  # of its module
    layer: Layer
    pieces: dict[str, Piece]

    @property
    def kind(self) -> str:
        return self.layer.kind

    @property
    def place(self) -> str:
        """Its name in `pairs`."""
        return joined(self.path, self.layer.name)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted(piece.size for piece in self.pieces.values()))

    @cached_property
    def form(self) -> tuple[Any, ...]:
        """What two layers have in common if one's weights can go into the other."""
        if self.kind in ELEMENTWISE:
            return self.kind, max(self.sizes, default=self.layer.settings.get("groups", 0))
        if self.kind == CUSTOM:
            return CUSTOM, self.sizes
        return self.kind, *sorted({piece.shape for role, piece in self.pieces.items() if "bias" not in role})

    def __str__(self) -> str:
        main = max(self.pieces.values(), key=lambda piece: piece.size, default=None)
        return f"{self.kind} {list(main.shape)}" if main else self.kind


def _hooks_for(module: Any, role: str) -> Models:
    # Keras comes first, since on torch its layers are torch modules too.
    for hooks in (keras_models(), *(adapter.models() for adapter in imported_adapters())):
        if hooks and hooks.is_module(module):
            return hooks
    raise InteropTypeError(
        f"The {role} is a {type_name(module)}, which is not a model.",
        "Pass a torch module, a Paddle layer, a built Keras layer or a Flax nnx module.",
    )


class Model:
    def __init__(self, module: Any, role: str) -> None:
        self.role, self.hooks = role, _hooks_for(module, role)
        self.is_mutable = backend_named(self.hooks.backend).capabilities.memory != "immutable"
        self.modules: dict[str, Any] = {}
        self.names: defaultdict[str, set[str]] = defaultdict(set)  # the paths that each other name may mean
        self.units: dict[str, list[Unit]] = {}
        self._weights: dict[int, Weight] = {}
        self._held: dict[str, dict[str, Weight]] = {}
        self._walk(module)
        self.weights = list(self._weights.values())
        self._describe()

    def _walk(self, root: Any) -> None:
        paths: dict[int, str] = {}
        stack = [("", root)]
        while stack:
            path, module = stack.pop()
            if paths.setdefault(id(module), path) != path:
                self.names[path].add(paths[id(module)])
                continue
            self.modules[path] = module
            children = self.hooks.children(module)
            stack += [(joined(path, name), child) for name, child in reversed(children.items())]
            self._held[path] = {
                name: self._weight(path, name, stored, is_buffer)
                for is_buffer, held in (
                    (False, self.hooks.weights(module)),
                    (True, self.hooks.buffers(module)),
                )
                for name, stored in held.items()
            }
            for name in self.hooks.other_names(module):
                self.names[name.replace("/", ".")].add(path)

    def _weight(self, owner: str, name: str, stored: Any, is_buffer: bool) -> Weight:
        path = joined(owner, name)
        if id(stored) not in self._weights:
            try:
                self._weights[id(stored)] = Weight(
                    path, stored, spec(self.hooks.read(stored)), is_buffer, self.hooks
                )
            except InteropError as error:
                error.context = f"Reading the {self.role}'s {path}:"
                raise
        weight = self._weights[id(stored)]
        weight.owners.append(owner)
        for other in (path, *self.hooks.other_names(stored)):
            self.names[other.replace("/", ".")].add(weight.path)
        return weight

    def _unit(self, path: str, layer: Layer) -> Unit | None:
        """None if the layer computes one of its weights from others, as under weight normalisation."""
        parts = {role: part if isinstance(part, Part) else Part(part) for role, part in layer.parts.items()}
        parts = {role: part for role, part in parts.items() if part.stored is not None}
        if any(id(part.stored) not in self._weights for part in parts.values()):
            return None
        pieces = {role: Piece.of(self._weights[id(part.stored)], part.view) for role, part in parts.items()}
        return Unit(path, layer, pieces)

    def _describe(self) -> None:
        below: defaultdict[str, list[Weight]] = defaultdict(list)  # the weights of each module's parts
        for path, held in self._held.items():
            for above in ancestors(path):
                below[above] += held.values()
        for path, module in self.modules.items():  # each comes before its parts
            held = self._held[path]
            if self._is_part_of_a_layer(path, [*held.values(), *below[path]]):
                continue
            described = [self._unit(path, layer) for layer in self.hooks.describe(module)]
            units = [unit for unit in described if unit]
            if not units or len(units) < len(described):
                own = {name: Piece.of(w) for name, w in held.items() if not w.is_buffer and not w.units}
                is_leaf = path and own and not below[path]
                units = [Unit(path, Layer(CUSTOM, settings=_epsilon_of(module)), own)] if is_leaf else []
            self.units[path] = units
            for unit in units:
                for weight in {piece.weight for piece in unit.pieces.values()}:
                    weight.units.append(unit)

    def _is_part_of_a_layer(self, path: str, weights: list[Weight]) -> bool:
        """As the projections of attention are. `pairs` can still name it."""
        above = set(ancestors(path))
        claims = [{unit for unit in weight.units if unit.path in above} for weight in weights]
        if not claims:  # such as the dropout inside attention
            return any(len(self.units.get(ancestor, ())) > 1 for ancestor in above)
        if not all(claims):
            return False
        self.names[path] = {unit.place for unit in set.union(*claims)}
        return True

    def all_units(self) -> Iterator[Unit]:
        return (unit for units in self.units.values() for unit in units)

    def bare_weights(self) -> list[Weight]:
        return [weight for weight in self.weights if not weight.units]

    @cached_property
    def is_channels_first(self) -> bool:
        """The convolutions decide, and otherwise the norms that can be over an image."""
        for kinds in (CONVOLUTIONS, {"batch norm", "group norm", "prelu"}):
            if unit := next((unit for unit in self.all_units() if unit.kind in kinds), None):
                return unit.layer.axis == 1 or unit.layer.axis < -1
        return False

    @cached_property
    def float_dtypes(self) -> list[str]:
        """Those of its weights, the commonest first."""
        sizes: defaultdict[str, int] = defaultdict(int)
        for weight in self.weights:
            if "float" in weight.spec.dtype:
                sizes[weight.spec.dtype] += 0 if weight.is_buffer else prod(weight.spec.shape)
        return sorted(sizes, key=sizes.__getitem__, reverse=True)

    @property
    def device(self) -> str | None:
        return self.weights[0].spec.device if self.weights else None


def ancestors(path: str) -> Iterator[str]:
    while path:
        yield (path := path.rpartition(".")[0])


def _epsilon_of(module: Any) -> dict[str, float]:
    """A hand-written norm has one under a name such as `eps` or `variance_epsilon`."""
    found = [
        x for name, x in vars(module).items() if type(x) is float and re.search(r"(^|_)eps(ilon)?$", name)
    ]
    return {"epsilon": found[0]} if len(found) == 1 else {}
