"""torch's layers in the neutral form, which is torch's own layout."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.modules import batchnorm, conv, dropout, instancenorm, pooling

from interop.backend import InteropTypeError, Models, Tensor

Layer, Part = Models.Layer, Models.Part
_GATES = {"lstm": "ifgo", "gru": "rzn", "rnn": "h"}
_CELLS = {nn.LSTMCell: "lstm", nn.GRUCell: "gru", nn.RNNCell: "rnn"}


class TorchModels(Models):
    backend = "torch"

    def is_module(self, x: Any) -> bool:
        return isinstance(x, nn.Module)

    def children(self, module: Any) -> dict[str, Any]:
        if isinstance(module, getattr(torch.jit, "ScriptModule", ())):
            raise InteropTypeError(
                "The layers of a TorchScript module cannot be watched.",
                "Pass the module that it was compiled from.",
            )
        return _present(module._modules)

    def weights(self, module: Any) -> dict[str, Any]:
        return _present(module._parameters)

    def buffers(self, module: Any) -> dict[str, Any]:
        return _present(module._buffers)

    def describe(self, module: Any) -> list[Any]:
        if isinstance(module, nn.MultiheadAttention):
            return _attention(module)
        if isinstance(module, nn.RNNBase):
            return _stack(module)
        layer = _weighted(module) or _norm(module) or _weightless(module)
        return [layer] if layer else []

    def read(self, stored: Any) -> Tensor:
        if stored.is_meta or isinstance(stored, nn.parameter.UninitializedTensorMixin):
            raise InteropTypeError(
                "It has no values yet.", "Call a lazy module once, or give a meta one memory with to_empty."
            )
        return stored.detach()

    def write(self, stored: Any, values: Tensor) -> None:
        with torch.inference_mode(stored.is_inference()):
            stored.data.copy_(values)

    def mark_written(self, stored: Any) -> None:
        torch.autograd.graph.increment_version(stored)  # so that a pending backward pass raises

    def move(self, stored: Any, values: Tensor) -> bool:
        stored.data = values
        return True

    @contextmanager
    def inference(self, modules: Sequence[Any]) -> Iterator[None]:
        for module in modules:  # not `eval`, which some libraries override to merge weights
            vars(module)["training"] = False
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            # The fused path of a Transformer's layer calls none of its parts.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield


def _present(named: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in named.items() if x is not None}


def _affine(module: Any) -> dict[str, Any]:
    """A weight that is computed from others is not asked for, since that could update their state."""
    return {role: module._parameters.get(role, vars(module).get(role, ...)) for role in ("weight", "bias")}


def _weighted(module: Any) -> Any:
    if isinstance(module, nn.Linear):
        return Layer("linear", _affine(module))
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # Transformers' linear layer
        return Layer("linear", {"weight": Part(module.weight, lambda w: w.T), "bias": module.bias})
    if isinstance(module, conv._ConvNd):
        settings = {name: getattr(module, name) for name in ("stride", "dilation", "padding", "padding_mode")}
        kind = "transposed convolution" if module.transposed else "convolution"
        return Layer(kind, _affine(module), settings, axis=-len(module.kernel_size) - 1)
    if isinstance(module, nn.Embedding):
        parts, settings = {"weight": _affine(module)["weight"]}, {"max_norm": module.max_norm}
        return Layer("embedding", parts, settings, {"padding_idx": module.padding_idx})
    if isinstance(module, nn.PReLU):
        return Layer("prelu", {"weight": _affine(module)["weight"]}, axis=1)
    for cls, kind in _CELLS.items():
        if isinstance(module, cls):
            output = (lambda state: state[0]) if kind == "lstm" else (lambda state: state)
            return Layer(kind, _gates(module, kind, ""), _activation(module), output=output)
    return None


def _norm(module: Any) -> Any:
    if isinstance(module, batchnorm._NormBase):
        parts = _affine(module) | {"mean": module.running_mean, "variance": module.running_var}
        if isinstance(module, instancenorm._InstanceNorm) and module.running_mean is None:
            settings = {"epsilon": module.eps, "groups": module.num_features}
            return Layer("group norm", parts, settings, axis=-module._get_no_batch_dim())
        momentum = module.momentum
        if momentum is not None:  # torch's weighs the new value, and the others' the old one
            momentum = Models.Setting(1 - momentum, f"{momentum:g} ({1 - momentum:g} as the others count)")
        parts["count"] = module.num_batches_tracked
        return Layer("batch norm", parts, {"epsilon": module.eps}, {"momentum": momentum}, axis=1)
    if isinstance(module, nn.GroupNorm):
        return Layer(
            "group norm", _affine(module), {"epsilon": module.eps, "groups": module.num_groups}, axis=1
        )
    if isinstance(module, nn.LayerNorm):
        return Layer("layer norm", _affine(module), {"epsilon": module.eps})
    if isinstance(module, nn.RMSNorm):
        weight = _affine(module)["weight"]
        default = torch.finfo(torch.promote_types(getattr(weight, "dtype", torch.float32), torch.float32)).eps
        return Layer(
            "rms norm", {"weight": weight}, {"epsilon": default if module.eps is None else module.eps}
        )
    return None


def _weightless(module: Any) -> Any:
    if isinstance(module, dropout._DropoutNd):
        return Layer("dropout", training={"rate": module.p})
    if isinstance(module, pooling._MaxPoolNd | pooling._AvgPoolNd):
        kind = "max" if isinstance(module, pooling._MaxPoolNd) else "average"
        settings = {"size": module.kernel_size, "stride": module.stride, "padding": module.padding}
        if kind == "average":
            settings["counting of padding"] = module.count_include_pad
        return Layer("pool", settings={"reduction": kind, **settings, "ceil_mode": module.ceil_mode})
    is_activation = type(module).__module__.endswith((".activation", ".activations"))
    return Layer("activation") if is_activation and not module._parameters else None


def _gates(module: Any, kind: str, suffix: str) -> dict[str, Any]:
    names = {"input": "weight_ih", "hidden": "weight_hh", "input_bias": "bias_ih", "hidden_bias": "bias_hh"}
    parts = {role: getattr(module, name + suffix, None) for role, name in names.items()}
    return {**Layer.gates(_GATES[kind], **parts), "projection": getattr(module, f"weight_hr{suffix}", None)}


def _activation(module: Any) -> dict[str, Any]:
    return {"activation": getattr(module, "nonlinearity", "tanh"), "gate activation": "sigmoid"}


def _stack(module: Any) -> list[Any]:
    kind, directions = module.mode.partition("_")[0].lower(), ("", "_reverse")[: 1 + module.bidirectional]
    names = [f"l{level}{direction}" for level in range(module.num_layers) for direction in directions]

    def layer(index: int, name: str) -> Any:
        is_first = index < len(directions)
        return Layer(
            kind,
            _gates(module, kind, f"_{name}"),
            _activation(module) | {"reverse": name.endswith("reverse"), "time_major": not module.batch_first},
            {"dropout": 0.0 if is_first else module.dropout},
            name=name,
            input=lambda input, hx=None: input if is_first else None,
            output=lambda result: (result[1][0] if kind == "lstm" else result[1])[index],
        )

    return [layer(index, name) for index, name in enumerate(names)]


def _attention(module: Any) -> list[Any]:
    def projection(index: int, letter: str) -> Any:
        own, fused = getattr(module, f"{letter}_proj_weight"), module.in_proj_weight
        weight = own if fused is None else Part(fused).rows(index, 3)
        return Layer("linear", {"weight": weight, "bias": Part(module.in_proj_bias).rows(index, 3)})

    projections = [*map(projection, range(3), "qkv"), Layer("linear", _affine(module.out_proj))]
    return Layer.attention(
        projections, module.num_heads, module.dropout, lambda query, key, value, *_, **__: (query, key, value)
    )
