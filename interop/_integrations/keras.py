"""Keras layers, which can be in any of several frameworks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from interop._base.errors import InteropGradientError
from interop._base.object_copies import ObjectCopier, near
from interop._core import to
from interop._protocol.modules import Module

# The functions behind keras.remat that run a block again after the scope below has ended.
_RECOMPUTING = {"recompute_grad.<locals>.inner", "checkpoint", "CheckpointFunction.forward"}


def _is_layer(x: Any) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and hasattr(type(x), "stateless_call") and isinstance(x, keras.Layer)


def _named(variables: list[Any]) -> dict[str, Any]:
    """Two layers can have one name."""
    found: dict[str, Any] = {}
    for variable in variables:
        found[f"{variable.path}#{len(found)}" if variable.path in found else variable.path] = variable
    return found


@cache
def _scope_class(keras: Any) -> Any:
    class Scope(keras.StatelessScope):  # type: ignore[misc]
        """It notes what is assigned, and each read that will be made again outside it."""

        def __init__(self, pairs: list[tuple[Any, Any]], collect_losses: bool) -> None:
            super().__init__(pairs, collect_losses)
            self.assigned: dict[int, Any] = {}
            self.recomputed: list[str] = []
            self.start = sys._getframe(1).f_code

        def add_update(self, update: tuple[Any, Any]) -> None:
            super().add_update(update)
            self.assigned[id(update[0])] = update[0]

        def get_current_value(self, variable: Any) -> Any:
            value = super().get_current_value(variable)
            frame: Any = sys._getframe(1) if value is not None else None
            while frame and frame.f_code is not self.start:
                if frame.f_code.co_qualname in _RECOMPUTING and keras.backend.backend() != "jax":
                    self.recomputed.append(variable.path)
                frame = frame.f_back
            return value

    return Scope


def _without_remat(layer: Any, keras: Any) -> Any:
    """JAX recomputes from the given values. The others would read the layer's own, so they keep instead."""
    parts = layer._flatten_layers()
    if keras.backend.backend() == "jax" or not any(getattr(part, "_remat_mode", None) for part in parts):
        return layer
    node_type = sys.modules["keras.src.ops.node"].Node
    shared = {id(variable): variable for variable in layer.variables}
    modes = {id(part._remat_mode): None for part in parts}

    def is_part(x: Any) -> bool:
        return isinstance(x, keras.Operation | node_type)

    def is_shared(x: Any) -> bool:
        return isinstance(x, keras.KerasTensor)  # a graph finds these by their identity

    return ObjectCopier(is_part, lambda x, name: x, shared | modes, is_shared).of(layer)


def open_layer(layer: Any) -> tuple[str, Module] | None:
    """The backend and the parts of a layer, or None for anything else."""
    if not _is_layer(layer):
        return None
    keras = sys.modules["keras"]
    weights, others = _named(layer.trainable_variables), _named(layer.non_trainable_variables)

    def call(params: dict[str, Any], state: dict[str, Any], args: Any, kwargs: Any) -> tuple[Any, ...]:
        if not layer.built:
            raise InteropGradientError(f"{layer.name} is not built.", "Call it once before functional.")
        return_losses, variables = kwargs.pop("return_losses", False), weights | others
        pairs = [(variables[name], x) for name, x in (params | state).items()]
        # Not stateless_call, which skips the layer's own masks, casts and activity regulariser.
        with _scope_class(keras)(pairs, return_losses) as scope:
            result = _without_remat(layer, keras)(*args, **kwargs)
            regularised = [w for w in weights.values() if return_losses and w.regularizer]
            losses = [*scope.losses, *(w.regularizer(scope.get_current_value(w)) for w in regularised)]
        if scope.recomputed:
            raise InteropGradientError(
                f"{scope.recomputed[0]} is used in a block that is computed again in the backward pass, "
                "where Keras would take the layer's own weights in place of the given ones.",
                "Build the layer under keras.RematScope, in place of keras.remat or recompute_grad.",
            )
        for name, weight in weights.items():
            if id(weight) in scope.assigned:
                raise InteropGradientError(
                    f"The layer changed its trainable weight {name} during the call, and functional has no "
                    "way to return that.",
                    "Make that change to params after each optimiser step, or set trainable=False.",
                )
        for identity in scope.assigned.keys() - set(map(id, others.values())):  # such as the global seed
            scope.assigned[identity].assign(keras.ops.stop_gradient(scope.state_mapping[identity]))
        new_state = {name: keras.ops.stop_gradient(scope.state_mapping[id(others[name])]) for name in state}
        return (result, new_state, losses) if return_losses else (result, new_state)

    values = [{name: variable.value for name, variable in named.items()} for named in (weights, others)]
    return keras.backend.backend(), Module(values[0], values[1], call)


@contextmanager
def sparing_layers(fn: Any) -> Iterator[None]:
    """Puts back the running statistics and seeds of the layers that `fn` closes over."""
    variables = [variable for layer in near(fn, _is_layer) for variable in layer.non_trainable_variables]
    values = [to(variable.value, "numpy", copy=True) for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            if to(variable.value, "numpy").tobytes() != value.tobytes():
                variable.assign(value)
