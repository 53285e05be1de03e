"""interop.functional: a module as a pure function of its parameters and state."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from interop._base.aliases import Tensor, Tree
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, summary, type_name
from interop._base.spec import Spec
from interop._convert import spec
from interop._core import to
from interop._gradients.handover import side_of
from interop._gradients.reruns import drawing_from, random_state
from interop._gradients.run import mark_as_state
from interop._gradients.wrapper import module_in, wrap
from interop._protocol.registry import backend_named
from interop._trees.walk import fill, map_leaves, take_leaves

_STAND_IN_EXTENTS = 2, 3  # for one that is unknown while the caller traces


class _Pure:
    """The function that `functional` wraps."""

    def __init__(self, module: Any) -> None:
        self.module, self.__name__ = module, type(module).__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pure, (self.module,)

    def open(self) -> tuple[str, Any]:
        found = module_in(self.module)
        if found is None:
            raise InteropTypeError(
                f"functional takes a module, and this is a {type_name(self.module)}.",
                "Pass a torch module, a built Keras layer, a Flax nnx module or a Paddle layer.",
            )
        return found

    def __call__(self, params: Any, state: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        _, module = self.open()
        for what, given, own in (("params", params, module.params), ("state", state, module.state)):
            if set(given) != set(own):
                raise InteropValueError(
                    f"{what} lacks {sorted(set(own) - set(given))}, and has the extra "
                    f"{sorted(set(given) - set(own))}.",
                    "Pass dicts with the names that interop.functional gave.",
                )
        result, new_state, *losses = module.call(dict(params), dict(state), args, kwargs)
        mark_as_state(new_state.values())
        return result, {name: new_state[name] for name in state}, *losses

    def out(self, params: Any, state: Any, /, *args: Any, **kwargs: Any) -> Tree:
        """From a trial on its own weights and stand-ins for the rest, which changes nothing."""
        backend, module = self.open()
        side = side_of(backend_named(backend))

        def trial(extent: int) -> Tree:
            weights, others = to((module.params, module.state), backend, copy=True)
            for tensors, specs in ((weights, params), (others, state)):
                for name in tensors.keys() & specs.keys():
                    tensors[name] = to(to(tensors[name], "numpy", dtype=specs[name].dtype), backend)
            some_args, some_kwargs = map_leaves(lambda leaf: _stand_in(leaf, extent, backend), (args, kwargs))
            found = []

            def run(tensors: Sequence[Tensor]) -> list[Tensor]:
                given = dict(zip(weights, tensors, strict=True))
                found.append(spec(self(given, others, *some_args, **some_kwargs)))
                return []

            with drawing_from(side, random_state(side)):
                # A checkpointed block warns, in training mode, if nothing in it has a gradient.
                if getattr(self.module, "training", False) is True:
                    side.vjp(run, list(weights.values()))
                else:
                    run(list(weights.values()))
            return found[0]

        try:
            is_open = any(-1 in leaf.shape for leaf in _specs((args, kwargs))[0])
            first, skeleton = _specs(trial(_STAND_IN_EXTENTS[0]))
            second = _specs(trial(_STAND_IN_EXTENTS[1]))[0] if is_open else first
        except InteropError:
            raise
        except Exception as error:
            raise InteropValueError(
                f"To learn the shapes of its results, {self.__name__} was tried on ones and zeros, and "
                f"failed ({summary(error)}).",
                f'Give them yourself: interop.wrap(apply, "{backend}", out=...).',
            ) from error
        shapes = [
            tuple(n if n == m else -1 for n, m in zip(a.shape, b.shape, strict=True))
            for a, b in zip(first, second, strict=True)
        ]
        return fill(
            skeleton, [replace(found, shape=shape) for found, shape in zip(first, shapes, strict=True)]
        )


def _stand_in(leaf: Any, extent: int, backend: str) -> Any:
    """For a Spec, ones, or zeros if it may hold indices."""
    if not isinstance(leaf, Spec):
        return leaf
    values = np.full([extent if n < 0 else n for n in leaf.shape], "int" not in leaf.dtype, np.int8)
    layout: Literal["dense", "coo"] = "dense" if leaf.layout == "dense" else "coo"
    return to(to(values, "numpy", dtype=leaf.dtype), backend, layout=layout)


def _specs(tree: Tree) -> tuple[list[Spec], Tree]:
    return take_leaves(tree, lambda leaf: isinstance(leaf, Spec))[:2]


def functional(module: Any) -> tuple[Callable[..., tuple[Any, ...]], dict[str, Any], dict[str, Any]]:
    """Turns a module into a wrapped pure function, so that any framework's optimiser can train it.

    Args:
        module: A torch module, a built Keras layer, a Flax `nnx` module or a Paddle layer. It is never
            changed.

    Returns:
        `apply`, `params` and `state`. The last two are dicts of copies in the module's framework. `params`
        has the trainable weights, with a tied one only once, and `state` has every other tensor.
        `apply(params, state, *args, **kwargs)` gives the module's result and the new state. For a Keras
        layer, `return_losses=True` adds a list of its regularisers' losses.

    Raises:
        InteropError: `module` is none of those kinds. `apply` raises it if a call is not a pure function of
            `params` and `state`.

    Example:
        JAX differentiates a torch layer by its weights.

        >>> import jax, jax.numpy as jnp, torch
        >>> apply, params, state = functional(torch.nn.Linear(2, 1))
        >>> def loss(params):
        ...     result, new_state = apply(params, state, jnp.array([3.0, 4.0]))
        ...     return result.sum()
        >>> jax.grad(loss)(to(params, "jax"))["weight"].tolist()
        [[3.0, 4.0]]
    """
    pure = _Pure(module)
    backend, opened = pure.open()
    params, state = to((opened.params, opened.state), backend, copy=True)
    return wrap(pure, backend, out=pure.out), params, state
