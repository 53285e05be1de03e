"""Flax's nnx modules as pure functions."""

import sys
from typing import Any

import jax
import jax.numpy as jnp

from interop.backend import Gradients

from .templates import is_key


def _named(tree: Any) -> dict[str, Any]:
    pairs = jax.tree_util.tree_leaves_with_path(tree)
    return {
        jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value"): x for path, x in pairs
    }


def _as_numbers(x: Any) -> Any:
    """Keys and their counters travel as int32, which every framework has."""
    x = jax.random.key_data(x) if hasattr(x, "dtype") and is_key(x) else jnp.asarray(x)
    return x.view(jnp.int32) if x.dtype == jnp.uint32 else x


def _like(x: Any, model: Any) -> Any:
    if hasattr(model, "dtype") and is_key(model):
        return jax.random.wrap_key_data(x.astype(jnp.int32).view(jnp.uint32), impl=jax.random.key_impl(model))
    return x.astype(jnp.int32).view(jnp.uint32) if getattr(model, "dtype", None) == jnp.uint32 else x


def _settings(module: Any, nnx: Any) -> dict[str, Any]:
    """The plain values among its parts' attributes, as text so that NaN equals itself."""
    parts = ((path, part) for path, part in nnx.iter_graph(module) if isinstance(part, nnx.Module))
    return {
        ".".join(map(str, (*path, name))): repr(value)
        for path, part in parts
        for name, value in vars(part).items()
        if isinstance(value, int | float | str)
    }


def open_module(module: Any) -> Gradients.Module | None:
    nnx = sys.modules.get("flax.nnx")
    if nnx is None or not isinstance(module, nnx.Module):
        return None
    graph, *trees = nnx.split(module, nnx.Param, ...)
    own = list(map(_named, trees))

    def call(
        params: dict[str, Any], state: dict[str, Any], args: Any, kwargs: Any
    ) -> tuple[Any, dict[str, Any]]:
        filled = [
            jax.tree.structure(tree).unflatten([_like(given[name], model) for name, model in models.items()])
            for tree, models, given in zip(trees, own, (params, state), strict=True)
        ]
        copy = nnx.merge(graph, *filled)
        weights, settings = _named(nnx.state(copy, nnx.Param)), _settings(copy, nnx)
        result, after = copy(*args, **kwargs), _named(nnx.state(copy, nnx.Not(nnx.Param)))
        changed = [
            name for name, x in _named(nnx.state(copy, nnx.Param)).items() if x is not weights.get(name)
        ]
        changed += [name for name, x in _settings(copy, nnx).items() if x != settings.get(name)]
        changed += _named(nnx.state(copy, nnx.Not((nnx.Param, nnx.Intermediate)))).keys() - state.keys()
        if changed:
            raise Gradients.error(
                f"The module changed {changed[0]} during the call, and functional has no way to return that. "
                "Keep it in an nnx.Variable that is not a Param, and make that in the constructor."
            )
        return result, {name: jax.lax.stop_gradient(_as_numbers(after[name])) for name in state}

    with jax.ensure_compile_time_eval():
        return Gradients.Module(own[0], {name: _as_numbers(x) for name, x in own[1].items()}, call)
