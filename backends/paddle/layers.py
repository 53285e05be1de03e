"""Paddle's layers in the neutral form."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import paddle
from paddle import nn
from paddle.nn.layer import conv, norm, rnn

from interop.backend import InteropTypeError, Models, Tensor

from .modules import Layers

Layer, Part = Models.Layer, Models.Part
_CELLS = {nn.LSTMCell: ("lstm", "ifgo"), nn.GRUCell: ("gru", "rzn"), nn.SimpleRNNCell: ("rnn", "h")}
_POOLS = {
    getattr(nn, f"{name}Pool{rank}D"): reduction
    for name, reduction in (("Max", "max"), ("Avg", "average"))
    for rank in (1, 2, 3)
}


class PaddleModels(Models):
    backend = "paddle"

    def is_module(self, x: Any) -> bool:
        return isinstance(x, nn.Layer)

    def children(self, module: Any) -> dict[str, Any]:
        if not Layers().is_copyable(module):
            raise InteropTypeError(
                "The layers of a static program cannot be watched.", "Pass the layer from before to_static."
            )
        return {name: child for name, child in module._sub_layers.items() if child is not None}

    def weights(self, module: Any) -> dict[str, Any]:
        return {name: x for name, x in module._parameters.items() if x is not None}

    def buffers(self, module: Any) -> dict[str, Any]:
        # A recurrent layer has one that is empty, or holds its dropout's state.
        found = {} if isinstance(module, rnn.RNNBase) else module._buffers
        return {name: x for name, x in found.items() if x is not None and x._is_initialized()}

    def describe(self, module: Any) -> list[Any]:
        if isinstance(module, nn.MultiHeadAttention | paddle.compat.nn.MultiheadAttention):
            return _attention(module)
        if isinstance(module, rnn.RNNBase):
            return _stack(module)
        layer = _weighted(module) or _norm(module) or _weightless(module)
        return [layer] if layer else []

    def read(self, stored: Any) -> Tensor:
        if not stored._is_initialized():
            raise InteropTypeError("It has no values yet.", "Call its `initialize`, or drop LazyGuard.")
        return stored.detach()

    def write(self, stored: Any, values: Tensor) -> None:
        stored.set_value(values)

    def mark_written(self, stored: Any) -> None:
        stored._bump_inplace_version()  # so that a pending backward pass raises

    def move(self, stored: Any, values: Tensor) -> bool:
        stored.get_tensor()._share_data_with(values.get_tensor())
        return True

    @contextmanager
    def inference(self, modules: Sequence[Any]) -> Iterator[None]:
        for module in modules:  # not `eval`, which also changes the mode of the whole process
            vars(module)["training"] = False
        with paddle.no_grad():
            yield


def _affine(module: Any) -> dict[str, Any]:
    return {"weight": getattr(module, "weight", ...), "bias": module.bias}


def _axis(data_format: str) -> int:
    return 1 if data_format.startswith("NC") else -1


def _weighted(module: Any) -> Any:
    if isinstance(module, nn.Linear):
        weight = Part(getattr(module, "weight", ...), lambda w: w.T)
        return Layer("linear", {"weight": weight, "bias": module.bias})
    if isinstance(module, paddle.compat.nn.Linear):
        return Layer("linear", _affine(module))
    if isinstance(module, conv._ConvNd):
        names = ("stride", "dilation", "padding", "padding_mode")
        is_transposed = isinstance(module, nn.Conv1DTranspose | nn.Conv2DTranspose | nn.Conv3DTranspose)
        return Layer(
            "transposed convolution" if is_transposed else "convolution",
            _affine(module),
            {name: getattr(module, f"_{name}") for name in names},
            axis=_axis(module._data_format),
        )
    if isinstance(module, nn.Embedding):
        row = None if module._padding_idx is None else module._padding_idx % module._num_embeddings
        settings = {"zero row": row, "max_norm": getattr(module, "_max_norm", None)}
        return Layer("embedding", {"weight": module.weight}, settings, {"padding_idx": row})
    if isinstance(module, nn.PReLU):
        return Layer("prelu", {"weight": module._weight}, axis=_axis(module._data_format))
    if isinstance(module, tuple(_CELLS)):
        return Layer(*_cell(module), output=lambda result: result[0])
    return None


def _norm(module: Any) -> Any:
    if isinstance(module, norm._BatchNormBase | nn.BatchNorm):
        return Layer(
            "batch norm",
            _affine(module) | {"mean": module._mean, "variance": module._variance},
            {"epsilon": module._epsilon},
            {"momentum": module._momentum},
            _axis(module._data_layout if isinstance(module, nn.BatchNorm) else module._data_format),
            output=lambda result: None if getattr(module, "_act", None) else result,
        )
    if isinstance(module, norm._InstanceNormBase):
        settings = {"epsilon": module._epsilon, "groups": module._num_features}
        return Layer("group norm", {"weight": module.scale, "bias": module.bias}, settings, axis=1)
    if isinstance(module, nn.GroupNorm):
        settings = {"epsilon": module._epsilon, "groups": module._num_groups}
        return Layer("group norm", _affine(module), settings, axis=_axis(module._data_format))
    if isinstance(module, nn.LayerNorm):
        shape = module._normalized_shape  # its weights are flat
        parts = {role: Part(x, lambda w: w.reshape(shape)) for role, x in _affine(module).items()}
        return Layer("layer norm", parts, {"epsilon": module._epsilon})
    return None


def _weightless(module: Any) -> Any:
    if isinstance(module, nn.Dropout | nn.Dropout2D | nn.Dropout3D | nn.AlphaDropout):
        return Layer("dropout", training={"rate": module.p})
    if reduction := _POOLS.get(type(module)):
        size = getattr(module, "ksize", None) or module.kernel_size
        settings = {"size": size, "stride": module.stride or size, "padding": module.padding}
        if reduction == "average":
            settings["counting of padding"] = not module.exclusive
        return Layer("pool", settings={"reduction": reduction, **settings, "ceil_mode": module.ceil_mode})
    return Layer("activation") if type(module).__module__.endswith(".activation") else None


def _cell(cell: Any) -> tuple[str, dict[str, Any], dict[str, Any]]:
    """Its kind, its parts and its settings."""
    kind, order = next(found for cls, found in _CELLS.items() if isinstance(cell, cls))
    parts: dict[str, Any] = Layer.gates(
        order, input=cell.weight_ih, hidden=cell.weight_hh, input_bias=cell.bias_ih, hidden_bias=cell.bias_hh
    )
    parts["projection"] = Part(getattr(cell, "weight_ho", None), lambda w: w.T)
    return kind, parts, {"activation": getattr(cell, "activation", "tanh"), "gate activation": "sigmoid"}


def _stack(module: Any) -> list[Any]:
    directions = module.num_directions

    def layer(index: int, cell: Any) -> Any:
        level, is_reverse = divmod(index, directions)
        kind, parts, settings = _cell(cell)
        return Layer(
            kind,
            parts,
            settings | {"reverse": bool(is_reverse), "time_major": module.time_major},
            {"dropout": module.dropout if level else 0.0},
            name=f"l{level}{'_reverse' * is_reverse}",
            input=lambda inputs, *_, **__: None if level else inputs,
            output=lambda result: (result[1][0] if kind == "lstm" else result[1])[index],
        )

    cells = [cell for cell in module.sublayers() if isinstance(cell, tuple(_CELLS))]
    return [layer(index, cell) for index, cell in enumerate(cells)]


def _attention(module: Any) -> list[Any]:
    def projection(index: int, letter: str) -> Any:
        if isinstance(module, nn.MultiHeadAttention):
            return _weighted(getattr(module, f"{letter}_proj"))
        if module.in_proj_weight is None:
            parts = {role: getattr(module, f"{letter}_proj_{role}") for role in ("weight", "bias")}
        else:
            parts = {
                role: Part(getattr(module, f"in_proj_{role}")).rows(index, 3) for role in ("weight", "bias")
            }
        return Layer("linear", parts)

    def inputs(query: Any, key: Any = None, value: Any = None, *_: Any, **__: Any) -> list[Any]:
        return [query if x is None else x for x in (query, key, value)]

    projections = [*map(projection, range(3), "qkv"), _weighted(module.out_proj)]
    return Layer.attention(projections, module.num_heads, module.dropout, inputs) if all(projections) else []
