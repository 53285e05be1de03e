"""Keras's layers in the neutral form, on whichever backend Keras runs."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.errors import InteropValueError
from interop._protocol.layers import Layer, Models, Part

# Keras's own records of a layer's parts, whose order is no name for them.
_RECORDS = ("_layers", "_trainable_variables", "_non_trainable_variables", "_self_", "_inbound", "_outbound")
_GATES = {"LSTMCell": ("lstm", "ifgo"), "GRUCell": ("gru", "zrn"), "SimpleRNNCell": ("rnn", "h")}


def keras_models() -> Models | None:
    """None until the program has imported Keras."""
    keras = sys.modules.get("keras")
    return KerasModels(keras) if hasattr(keras, "Layer") else None


class KerasModels(Models):
    method = "call"

    def __init__(self, keras: Any) -> None:
        self.keras, self.backend = keras, keras.backend.backend()
        self._normalizations: dict[int, Any] = {}  # by their variables, of which each keeps copies

    def is_module(self, x: Any) -> bool:
        return isinstance(x, self.keras.Layer)

    def children(self, module: Any) -> dict[str, Any]:
        layers = [layer for layer in module._layers if not isinstance(layer, self.keras.layers.InputLayer)]
        if isinstance(module, self.keras.Sequential | self.keras.Function):
            return {layer.name: layer for layer in layers}
        return _by_attribute(module, layers)

    def weights(self, module: Any) -> dict[str, Any]:
        return _by_attribute(module, module._trainable_variables)

    def buffers(self, module: Any) -> dict[str, Any]:
        if isinstance(module, self.keras.layers.Normalization):
            self._normalizations |= dict.fromkeys(map(id, module._non_trainable_variables), module)
        return _by_attribute(module, module._non_trainable_variables)

    def other_names(self, x: Any) -> list[str]:
        return [x.name, x.path or x.name]

    def describe(self, module: Any) -> list[Any]:
        names = _class_names(module)
        if not module.built or getattr(module, "lora_enabled", False) or module.quantization_mode:
            return []
        if names & {"MultiHeadAttention", "GroupedQueryAttention"}:
            return _attention(module)
        if "RNN" in names:
            return _stack(module)
        if "BaseSeparableConv" in names:
            return _separable(module)
        layer = _weighted(module, names) or _norm(module, names) or _weightless(module, names)
        return [layer] if layer else []

    def read(self, stored: Any) -> Tensor:
        # Not `value`, which is cast while a layer of mixed precision runs.
        return self.keras.ops.stop_gradient(stored._value)

    def write(self, stored: Any, values: Tensor) -> None:
        stored.assign(values)
        if layer := self._normalizations.get(id(stored)):
            layer.finalize_state()

    @contextmanager
    def inference(self, modules: Sequence[Any]) -> Iterator[None]:
        if not modules[0].built and not modules[0].weights:
            raise _unbuilt(modules[0])
        with ExitStack() as stack:
            for module in modules:
                if not module.built:
                    vars(module)["_maybe_build"] = _build_check(module)
                for state in (generator.state for generator in module._seed_generators):
                    stack.callback(state.assign, self.keras.ops.copy(self.read(state)))
            if self.backend == "tensorflow":  # a layer's tf.function would hide its parts
                config = sys.modules["tensorflow"].config
                stack.callback(config.run_functions_eagerly, config.functions_run_eagerly())
                config.run_functions_eagerly(True)
            elif self.backend == "torch":
                stack.enter_context(sys.modules["torch"].no_grad())
            yield

    def call(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(model, self.keras.Function) and len(args) != 1:  # which takes its inputs as one
            args, kwargs = ((list(args),), kwargs) if args else ((kwargs,), {})
        if "training" in inspect.signature(model.call).parameters:
            kwargs = {"training": False} | kwargs
        return model(*args, **kwargs)

    def observe(
        self, module: Any, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        """Sees a layer's output before its built-in activation, and all of a recurrent layer's states."""
        is_recurrent, attributes, seen = isinstance(module, self.keras.layers.RNN), vars(module), []
        name = "inner_loop" if is_recurrent else "activation"
        if not is_recurrent and not (attributes.get(name) and hasattr(module, "bias")):
            return super().observe(module, method, args, kwargs)
        inner = getattr(module, name)

        def tap(*given: Any, **named: Any) -> Any:
            result = inner(*given, **named)
            seen.append(result[2] if is_recurrent else given[0])
            return result

        attributes[name] = tap
        try:
            result = method(*args, **kwargs)
        finally:
            attributes[name] = inner
        return result, seen[-1] if seen and "Cell" not in type(module).__name__ else result


def _unbuilt(layer: Any) -> InteropValueError:
    return InteropValueError(f"The Keras layer {layer.name!r} is not built.", "Call the model once first.")


def _build_check(layer: Any) -> Callable[..., None]:
    """Building cannot be undone, so it is refused unless the layer has nothing to build."""

    def check(*_: Any) -> None:
        if not getattr(layer.build, "_is_default", False):
            raise _unbuilt(layer)

    return check


def _class_names(layer: Any) -> set[str]:
    """Those of Keras's own classes that it derives from. Some of them are not exported."""
    return {cls.__name__ for cls in type(layer).__mro__ if cls.__module__.startswith("keras.")}


def _by_attribute(layer: Any, members: Sequence[Any]) -> dict[str, Any]:
    """Each is named by the attribute that holds it, or else by its own name."""
    names: dict[int, str] = {}
    attributes = vars(layer) | vars(layer).get("_modules", {}) if members else {}
    queue = [(name.lstrip("_"), x) for name, x in attributes.items() if not name.startswith(_RECORDS)]
    wanted = set(map(id, members))
    for name, x in queue:
        if id(x) in wanted:
            names.setdefault(id(x), name)
        elif isinstance(x, list | tuple | dict) and name != "modules" and name.count(".") < 3:
            items = x.items() if isinstance(x, dict) else enumerate(x)
            queue += [(f"{name}.{key}", item) for key, item in items]
    found: dict[str, Any] = {}
    for member in members:
        name = names.get(id(member), member.name)
        found[f"{name}#{len(found)}" if name in found else name] = member
    return found


def _transposed(kernel: Array) -> Array:
    return kernel.T


def _from_channels_last(kernel: Array) -> Array:
    return np.moveaxis(kernel, (-1, -2), (0, 1))


def _from_depthwise(kernel: Array) -> Array:
    return _from_channels_last(kernel.reshape(*kernel.shape[:-2], 1, -1))


def _convolution(layer: Any, kind: str, weight: Part, bias: Any) -> Layer:
    settings = {"stride": layer.strides, "dilation": layer.dilation_rate, "padding": layer.padding}
    axis = 1 if layer.data_format == "channels_first" else -1
    return Layer(kind, {"weight": weight, "bias": bias}, settings, axis=axis)


def _separable(layer: Any) -> list[Layer]:
    first = _convolution(layer, "convolution", Part(layer.depthwise_kernel, _from_depthwise), None)
    second = _convolution(layer, "convolution", Part(layer.pointwise_kernel, _from_channels_last), layer.bias)
    return [
        replace(first, name="depthwise", output=lambda seen: None),
        replace(second, name="pointwise", settings={}, input=lambda *_, **__: None),
    ]


def _einsum(layer: Any) -> Layer | None:
    """It is a linear layer if the kernel's axes are those that are summed, and then the new ones."""
    given, axes, made = layer.equation.replace("->", ",").replace("...", "").split(",")
    summed, new = "".join(a for a in axes if a in given), "".join(a for a in axes if a not in given)
    if axes != summed + new or set(summed) & set(made) or not made.endswith(new):
        return None
    width, size = prod(layer.kernel.shape[: len(summed)]), prod(layer.kernel.shape[len(summed) :])
    if layer.bias is not None and prod(layer.bias.shape) != size:
        return None
    weight = Part(layer.kernel, lambda w: w.reshape(width, size).T)
    return Layer("linear", {"weight": weight, "bias": Part(layer.bias, lambda b: b.reshape(size))})


def _weighted(layer: Any, names: set[str]) -> Layer | None:
    if "Dense" in names:
        return Layer("linear", {"weight": Part(layer.kernel, _transposed), "bias": layer.bias})
    if "EinsumDense" in names:
        return _einsum(layer)
    if names & {"BaseConv", "BaseConvTranspose", "BaseDepthwiseConv"}:
        kind = "transposed convolution" if "BaseConvTranspose" in names else "convolution"
        view = _from_depthwise if "BaseDepthwiseConv" in names else _from_channels_last
        return _convolution(layer, kind, Part(layer.kernel, view), layer.bias)
    if "Embedding" in names:
        return Layer("embedding", {"weight": layer.embeddings})
    if "PReLU" in names:
        return Layer("prelu", {"weight": layer.alpha})
    cell = _cell(layer)
    return cell and replace(cell, output=lambda result: result[0])


def _norm(layer: Any, names: set[str]) -> Layer | None:
    if not names & {"BatchNormalization", "LayerNormalization", "GroupNormalization", "RMSNormalization"}:
        return None
    settings, axis = {"epsilon": layer.epsilon}, int(np.ravel(layer.axis)[-1])
    if "RMSNormalization" in names:
        return Layer("rms norm", {"weight": layer.scale}, settings, axis=axis)
    parts = {"weight": layer.gamma, "bias": layer.beta}
    if "BatchNormalization" in names:
        parts |= {"mean": layer.moving_mean, "variance": layer.moving_variance}
        return Layer("batch norm", parts, settings, {"momentum": layer.momentum}, axis)
    if "GroupNormalization" in names:
        return Layer("group norm", parts, settings | {"groups": layer.groups}, axis=axis)
    return Layer("layer norm", parts, settings, axis=axis)


def _weightless(layer: Any, names: set[str]) -> Layer | None:
    if "Dropout" in names:
        return Layer("dropout", training={"rate": layer.rate})
    if "BasePooling" in names:
        settings = {"size": layer.pool_size, "stride": layer.strides, "padding": layer.padding}
        if layer.pool_mode == "average":
            settings["counting of padding"] = False
        return Layer("pool", settings={"reduction": layer.pool_mode, **settings, "ceil_mode": False})
    return Layer("activation") if ".activations." in type(layer).__module__ else None


def _cell(cell: Any) -> Layer | None:
    found = [_GATES[name] for name in _class_names(cell) & _GATES.keys()]
    if not found:
        return None
    kind, order = found[0]
    biases = {"input_bias": cell.bias}
    if getattr(cell, "reset_after", False):
        biases = {
            "input_bias": Part(cell.bias, lambda b: b[0]),
            "hidden_bias": Part(cell.bias, lambda b: b[1]),
        }
    weights = {"input": Part(cell.kernel, _transposed), "hidden": Part(cell.recurrent_kernel, _transposed)}
    functions = {
        "activation": cell.activation,
        "gate activation": getattr(cell, "recurrent_activation", None),
    }
    settings: dict[str, Any] = {
        name: getattr(function, "__name__", "another") for name, function in functions.items() if function
    }
    if kind == "gru":
        settings["reset_after"] = cell.reset_after
    training = {"dropout": cell.dropout, "recurrent_dropout": cell.recurrent_dropout}
    return Layer(kind, Layer.gates(order, **weights, **biases), settings, training)


def _stack(layer: Any) -> list[Layer]:
    cells = getattr(layer.cell, "cells", None)

    def level(index: int, found: Layer) -> Layer:
        def hidden(states: Any) -> Any:
            state = states[index] if cells else states
            return state[0] if isinstance(state, list | tuple) else state

        return replace(
            found,
            settings=found.settings | {"reverse": layer.go_backwards, "time_major": False},
            name=f"l{index}" if cells else "",
            input=lambda sequences, *_, **__: None if index else sequences,
            output=hidden,
        )

    described = [found for cell in cells or [layer.cell] if (found := _cell(cell))]
    return list(map(level, range(len(described)), described)) if len(described) == len(cells or "1") else []


def _attention(layer: Any) -> list[Layer]:
    def inputs(query: Any, value: Any, key: Any = None, *_: Any, **__: Any) -> list[Any]:
        return [query, value if key is None else key, value]

    parts = (layer._query_dense, layer._key_dense, layer._value_dense, layer._output_dense)
    projections = [found for part in parts if (found := _einsum(part))]
    heads = getattr(layer, "num_heads", None) or layer.num_query_heads
    return Layer.attention(projections, heads, layer.dropout, inputs) if len(projections) == 4 else []
