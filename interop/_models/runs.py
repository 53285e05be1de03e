"""Runs a model in inference mode, notes what each layer saw, and leaves the model as it was."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tree
from interop._base.dtypes import name_of
from interop._base.errors import InteropError
from interop._convert import copied, host_array
from interop._core import Buffer, to
from interop._integrations.transformers import is_attention_cache
from interop._models.model import WEIGHTLESS, Model, Unit
from interop._models.writing import Writer
from interop._protocol.registry import backend_of
from interop._trees.walk import SparingWalk

_SAMPLE = 256  # elements, which are enough to recognise an activation function


def as_numbers(values: Array) -> Array:
    """In a dtype that NumPy computes with quickly, and that holds the values."""
    if values.itemsize < 4:
        return values.astype(np.float32)
    return values if values.dtype.kind in "fc" else values.astype(np.float64)


def channels_last(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, -1) if values.ndim > max(axis, -axis - 1, 1) else values


def sample_of(values: Array) -> Array:
    """Elements at places that depend only on the size."""
    return as_numbers(values.flat[:: values.size // _SAMPLE | 1])


@dataclass(eq=False)
class Entering:
    """A small digest of a layer's input, which does not depend on the order of its rows."""

    shape: tuple[int, ...]  # with the channels last
    columns: Array  # the mean and the root mean square of each channel
    size: float  # the root mean square of all
    sample: Array
    ids: Array | None  # all of it, for an embedding

    @classmethod
    def of(cls, values: Array, unit: Unit) -> "Entering":
        moved = as_numbers(channels_last(np.atleast_1d(values), unit.layer.axis)).real
        width = unit.pieces["weight"].shape[1] if unit.kind == "linear" else moved.shape[-1]
        if unit.kind == "embedding" or moved.shape[-1] != width:  # attention's heads have an axis
            moved = moved.reshape(-1, 1 if unit.kind == "embedding" or moved.size % width else width)
        axes, count = list(range(moved.ndim)), moved.size / moved.shape[-1]
        with np.errstate(all="ignore"):
            mean = np.einsum(moved, axes, axes[-1:]) / count
            square = np.einsum(moved, axes, moved, axes, axes[-1:]) / count
            columns, size = np.stack([mean, np.sqrt(square)]), float(np.sqrt(square.mean()))
        ids = values.copy() if unit.kind == "embedding" else None
        return cls(moved.shape, columns, size, sample_of(values), ids)


@dataclass(eq=False)
class Call:
    """One call of a layer. What is None could not be seen."""

    unit: Unit
    number: int  # among the calls of that layer
    entering: Entering | None
    lead_up: "LeadUp"
    position: int = -1  # among all calls, by when they end
    output: Array | None = None  # with the channels last


@dataclass
class LeadUp:
    """What happened since a layer last gave an output."""

    sample: Array | None = None  # of that output
    weightless: list[Unit] = field(default_factory=list)


@dataclass
class Run:
    calls: defaultdict[Unit, list[Call]] = field(default_factory=lambda: defaultdict(list))
    order: list[Call] = field(default_factory=list)
    weightless: list[Unit] = field(default_factory=list)
    started: dict[str, int] = field(default_factory=dict)  # the rank of each watched module's first call
    lead_up: LeadUp = field(default_factory=LeadUp)
    outputs: list[tuple[str, Array]] = field(default_factory=list)  # with their paths
    dtypes: set[str] = field(default_factory=set)  # of all that the model computed


def _seen(find: Callable[[], Any]) -> Array | None:
    """None for a traced or sparse tensor, and where a subclass changed its arguments or its result."""
    with suppress(InteropError, TypeError, LookupError):
        if backend_of(x := find()) and (values := host_array(x)).size:
            return values
    return None


def _own(values: Array) -> Array:
    return copied(Buffer.from_numpy(values)).to_numpy()


class _Watcher:
    def __init__(self, model: Model, keeps_outputs: bool, on_entry: Callable[[Call], None] | None) -> None:
        self.model, self.keeps_outputs, self.on_entry, self.run = model, keeps_outputs, on_entry, Run()

    def around(
        self,
        path: str,
        module: Any,
        method: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        run, units = self.run, self.model.units.get(path, [])
        run.started.setdefault(path, len(run.started))
        if not units or units[0].kind in WEIGHTLESS:
            run.weightless += units
            run.lead_up.weightless += units
            return method(*args, **kwargs)
        calls = [self._enter(unit, _seen(partial(unit.layer.input, *args, **kwargs))) for unit in units]
        result, seen = self.model.hooks.observe(module, method, args, kwargs)
        run.lead_up = LeadUp()
        for call in calls:
            call.position = len(run.order)
            run.order.append(call)
            if (values := _seen(partial(call.unit.layer.output, seen))) is not None:
                run.dtypes.add(name_of(values.dtype))
                if self.keeps_outputs:  # as a copy, since what follows may write to it in place or free it
                    call.output = _own(channels_last(values, call.unit.layer.axis))
                    run.lead_up.sample = sample_of(values)
        return result

    def _enter(self, unit: Unit, values: Array | None) -> Call:
        entering = None if values is None else Entering.of(values, unit)
        call = Call(unit, len(self.run.calls[unit]), entering, self.run.lead_up)
        self.run.calls[unit].append(call)
        if self.on_entry:
            self.on_entry(call)
        return call


class _Outputs(SparingWalk):
    """Lists a result's tensors, but for a cache, whose form is its library's own."""

    def __init__(self) -> None:
        self.found: list[tuple[str, Array]] = []

    def children(self, node: Any) -> dict[Any, Any] | None:
        return None if is_attention_cache(type(node)) else super().children(node)

    def leaf(self, node: Any) -> None:
        if backend_of(node) or isinstance(node, int | float):
            self.found.append((self.path(), to(node, "numpy", copy=True, layout="dense")))

    def rebuild(self, node: Any, items: dict[Any, Any]) -> None:
        """Nothing is made."""


@contextmanager
def _attributes_kept(modules: Iterable[Any]) -> Iterator[None]:
    """Puts back the attributes, and what the dicts and lists among them hold."""
    holders: list[Any] = list(map(vars, modules))
    holders += [
        x for attributes in holders for x in attributes.values() if type(x) in (dict, OrderedDict, list)
    ]
    copies = [holder.copy() if holder else () for holder in holders]
    try:
        yield
    finally:
        for holder, old in zip(holders, copies, strict=True):
            if isinstance(holder, list):
                holder[:] = old
            elif holder or old:
                for key in holder.keys() - old:
                    del holder[key]
                holder.update(old)


def run(
    model: Model,
    arguments: Tree,
    *,
    keeps_outputs: bool = True,
    on_entry: Callable[[Call], None] | None = None,
) -> Run:
    """`arguments` are the positional and the keyword ones. `on_entry` is called before each layer runs."""
    hooks, modules, state = model.hooks, list(model.modules.values()), Writer(model)
    watcher, outputs = _Watcher(model, keeps_outputs, on_entry), _Outputs()
    bare = model.bare_weights()
    watched = {path for path, units in model.units.items() if units} | {w.owners[0] for w in bare}
    # Besides counters and caches, an embedding with `max_norm` changes as it runs.
    limited = [
        unit.pieces["weight"].weight for unit in model.all_units() if unit.layer.settings.get("max_norm")
    ]
    with ExitStack() as stack:
        stack.callback(state.undo)
        for weight in (*(weight for weight in bare if weight.is_buffer), *limited):
            state.keep(weight)
        stack.enter_context(_attributes_kept(modules))
        stack.enter_context(hooks.inference(modules))
        for path in watched:
            if callable(model.modules[path]):
                hooks.watch(model.modules[path], partial(watcher.around, path))
        outputs.run(hooks.call(modules[0], *arguments), opens_builtins=True)
    watcher.run.outputs = outputs.found
    watcher.run.dtypes.update(name_of(values.dtype) for _, values in outputs.found)
    return watcher.run
