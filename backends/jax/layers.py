"""The layers of Flax's nnx in the neutral form. This is imported only once the program has imported Flax."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from interop.backend import InteropTypeError, Models, Tensor

from .templates import is_key

Layer, Part = Models.Layer, Models.Part
_BOOKKEEPING = nnx.RngState | nnx.Intermediate | nnx.Cache | nnx.Perturbation
_CELLS = nnx.LSTMCell | nnx.OptimizedLSTMCell | nnx.GRUCell | nnx.SimpleCell
# A transform such as nnx.jit runs a copy of a module, and caches its attributes. So a watched module holds
# only a number, which its copies have too.
_watchers: dict[int, Callable[..., Any]] = {}
_numbers = itertools.count()


class _Attribute(NamedTuple):
    """An array that a module holds with no variable around it."""

    module: Any
    name: str


class FlaxModels(Models):
    backend = "jax"

    def is_module(self, x: Any) -> bool:
        return isinstance(x, nnx.Module)

    def children(self, module: Any) -> dict[str, Any]:
        return _held(module, nnx.Module)

    def weights(self, module: Any) -> dict[str, Any]:
        return _held(module, nnx.Param)

    def buffers(self, module: Any) -> dict[str, Any]:
        found = {name: x for name, x in _held(module, nnx.Variable).items() if _is_buffer(x)}
        arrays = (name for name, x in vars(module).items() if isinstance(x, jax.Array) and not is_key(x))
        return found | {name: _Attribute(module, name) for name in arrays}

    def describe(self, module: Any) -> list[Any]:
        if isinstance(module, nnx.MultiHeadAttention):
            return _attention(module)
        if isinstance(module, nnx.RNN) and isinstance(module.cell, _CELLS):
            layer = _cell(module.cell)
            return [replace(layer, settings=layer.settings | {"time_major": module.time_major})]
        if isinstance(module, _CELLS):
            return [replace(_cell(module), input=lambda carry, inputs: inputs)]
        layer = _weighted(module) or _norm(module)
        return [layer] if layer else []

    def read(self, stored: Any) -> Tensor:
        values = getattr(*stored) if isinstance(stored, _Attribute) else stored.get_value()
        if isinstance(values, jax.ShapeDtypeStruct):
            raise InteropTypeError("It has no values yet.", "Make the model without eval_shape.")
        return values if isinstance(values, jax.Array) else jax.numpy.asarray(values)

    def write(self, stored: Any, values: Tensor) -> None:
        if isinstance(stored, _Attribute):
            setattr(*stored, values)
        else:
            with jax.core.eval_context():  # a watched layer may be running under a transform
                stored.set_value(values)

    @contextmanager
    def inference(self, modules: Sequence[Any]) -> Iterator[None]:
        state = [
            (x, x.get_value())
            for module in modules
            for holder in (module, *_held(module, nnx.Rngs | nnx.RngStream).values())
            for x in _variables_in(holder, module)
        ]
        for module in modules:
            for flag in vars(module).keys() & {"deterministic", "use_running_average"}:
                vars(module)[flag] = True
        try:
            yield
        finally:
            for module in modules:
                if _watchers.pop(vars(module).get("_interop_watcher", -1), None):
                    object.__setattr__(module, "__class__", type(module).__base__)
            for variable, value in state:
                variable.set_value(value)

    def watch(self, module: Any, around: Any) -> None:
        vars(module)["_interop_watcher"] = number = next(_numbers)
        _watchers[number] = around
        object.__setattr__(module, "__class__", _watched(module.__class__))

    def observe(
        self, module: Any, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        if not isinstance(module, nnx.RNN):
            return super().observe(module, method, args, kwargs)
        wanted = kwargs.get("return_carry")
        both = method(*args, **kwargs | {"return_carry": True})
        return both if (module.return_carry if wanted is None else wanted) else both[1], both


@functools.cache
def _watched(cls: Any) -> Any:
    """Python looks `__call__` up in the class, so a module is watched by giving it a subclass."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = functools.partial(cls.__call__, self)
        around = _watchers.get(vars(self).get("_interop_watcher", -1))
        return around(self, method, args, kwargs) if around else method(*args, **kwargs)

    members = {"__call__": call, "__module__": cls.__module__}
    return type(cls)(cls.__name__, (cls,), members, pytree=cls._pytree__is_pytree)


def _held(holder: Any, kind: Any) -> dict[str, Any]:
    """The attributes of this kind, also from inside lists and dicts."""
    found, queue = {}, [(str(name), x) for name, x in vars(holder).items()]
    for name, x in queue:
        if isinstance(x, kind):
            found[name] = x
        elif isinstance(x, list | tuple | dict) and not isinstance(x, nnx.Module):
            items = x.items() if isinstance(x, dict) else enumerate(x)
            queue += [(f"{name}.{key}", item) for key, item in items]
    return found


def _variables_in(holder: Any, module: Any) -> list[Any]:
    """The random state and the caches, which a run may change."""
    if holder is module:
        return list(_held(module, _BOOKKEEPING).values())
    return [x for _, x in nnx.iter_graph(holder) if isinstance(x, nnx.RngState)]


def _is_buffer(variable: Any) -> bool:
    if isinstance(variable, nnx.Param | _BOOKKEEPING):
        return False
    values = variable.get_value()
    return isinstance(values, np.ndarray) or (isinstance(values, jax.Array) and not is_key(values))


def _linear(module: Any) -> dict[str, Any]:
    width = int(np.prod(module.in_features))
    weight = Part(module.kernel, lambda w: w.reshape(width, -1).T)
    return {"weight": weight, "bias": Part(module.bias, lambda b: b.reshape(-1))}


def _weighted(module: Any) -> Any:
    if isinstance(module, nnx.Linear | nnx.LinearGeneral) and not getattr(module, "batch_axis", None):
        # Layers that nnx.vmap made have one more axis.
        size = prod(int(np.prod(features)) for features in (module.in_features, module.out_features))
        return Layer("linear", _linear(module)) if module.kernel.size == size else None
    if isinstance(module, nnx.Conv | nnx.ConvTranspose):
        kind, view = "convolution", _from_channels_last
        if isinstance(module, nnx.ConvTranspose):
            kind, view = "transposed convolution", view if module.transpose_kernel else _from_flipped
        settings = {
            "stride": module.strides or 1,
            "dilation": module.kernel_dilation or 1,
            "padding": module.padding,
        }
        return Layer(kind, {"weight": Part(module.kernel, view), "bias": module.bias}, settings)
    if isinstance(module, nnx.Embed):
        return Layer("embedding", {"weight": module.embedding})
    if isinstance(module, nnx.PReLU):
        return Layer("prelu", {"weight": module.negative_slope})
    return Layer("dropout", training={"rate": module.rate}) if isinstance(module, nnx.Dropout) else None


def _from_channels_last(kernel: Any) -> Any:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _from_flipped(kernel: Any) -> Any:
    """By default Flax convolves the dilated input with the kernel as it is, where the others flip it."""
    return np.flip(np.moveaxis(kernel, (-2, -1), (0, 1)), tuple(range(2, kernel.ndim)))


def _norm(module: Any) -> Any:
    if not isinstance(module, nnx.BatchNorm | nnx.LayerNorm | nnx.RMSNorm | nnx.GroupNorm | nnx.InstanceNorm):
        return None
    parts = {"weight": module.scale, "bias": getattr(module, "bias", None)}
    settings = {"epsilon": module.epsilon}
    if isinstance(module, nnx.BatchNorm):
        parts |= {"mean": module.mean, "variance": module.var}
        return Layer("batch norm", parts, settings, {"momentum": module.momentum}, module.axis)
    if isinstance(module, nnx.GroupNorm):
        return Layer("group norm", parts, settings | {"groups": module.num_groups})
    axis = int(np.ravel(module.feature_axes)[-1])
    if isinstance(module, nnx.InstanceNorm):
        return Layer("group norm", parts, settings | {"groups": module.num_features}, axis=axis)
    return Layer("rms norm" if isinstance(module, nnx.RMSNorm) else "layer norm", parts, settings, axis=axis)


def _cell(cell: Any) -> Any:
    kind, order = "lstm", "ifgo"
    if isinstance(cell, nnx.LSTMCell):
        inputs, hidden = (cell.ii, cell.if_, cell.ig, cell.io), (cell.hi, cell.hf, cell.hg, cell.ho)
        groups = list(zip(order, inputs, hidden, strict=True))
    else:
        if not isinstance(cell, nnx.OptimizedLSTMCell):
            kind, order = ("gru", "rzn") if isinstance(cell, nnx.GRUCell) else ("rnn", "h")
        groups = [(order, cell.dense_i, cell.dense_h)]
    parts: dict[str, Any] = {}
    for gates, *linears in groups:
        for role, linear in zip(("input", "hidden"), map(_linear, linears), strict=True):
            parts |= Layer.gates(gates, **{role: linear["weight"], f"{role}_bias": linear["bias"]})
    functions = {"activation": cell.activation_fn, "gate activation": getattr(cell, "gate_fn", nnx.sigmoid)}
    settings = {name: getattr(function, "__name__", "another") for name, function in functions.items()}
    return Layer(kind, parts, settings, output=lambda result: result[0][1] if kind == "lstm" else result[0])


def _attention(module: Any) -> list[Any]:
    def inputs(inputs_q: Any, inputs_k: Any = None, inputs_v: Any = None, **_: Any) -> list[Any]:
        key = inputs_q if inputs_k is None else inputs_k
        return [inputs_q, key, key if inputs_v is None else inputs_v]

    projections = list(map(_weighted, (module.query, module.key, module.value, module.out)))
    return (
        Layer.attention(projections, module.num_heads, module.dropout_rate, inputs)
        if all(projections)
        else []
    )
