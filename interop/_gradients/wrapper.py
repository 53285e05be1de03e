"""interop.wrap."""

import contextlib
import functools
import inspect
import pkgutil
from collections.abc import Callable
from types import MethodType, ModuleType
from typing import Any, Literal, ParamSpec, overload

from interop._base.errors import (
    InteropError,
    InteropGradientError,
    InteropTypeError,
    InteropValueError,
    UnconvertedWarning,
    type_name,
    warn,
)
from interop._convert import example_in, target_name
from interop._gradients.inputs import Arguments, variables_in
from interop._gradients.module_objects import open_objects
from interop._gradients.run import Call, Function
from interop._gradients.wrapped_call import WrappedCall
from interop._integrations import flax, keras
from interop._protocol.gradients import Subset
from interop._protocol.modules import Module
from interop._protocol.registry import entry_named, imported_adapters
from interop._protocol.shields import Shielded
from interop._trees.walk import fill

ByHand = Callable[[Any, Any, Any], Any] | None
Vmap = Literal["rows", "batched"]
P = ParamSpec("P")


def _call(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    callee = function.callee
    arguments = Arguments(args, kwargs, callee)
    caller = arguments.caller
    if caller is callee and not (function.vjp and caller.gradients):
        copied_args, copied_kwargs = arguments.cloned()
        if variables_in((args, kwargs)):  # which the function is meant to change
            copied_args = [x if variables_in(x) else copy for x, copy in zip(args, copied_args, strict=True)]
            copied_kwargs |= {name: x for name, x in kwargs.items() if variables_in(x)}
        return function.fn(*copied_args, **copied_kwargs)
    inputs, outline = arguments.split(callee)
    op = WrappedCall(Call(function, caller, outline))
    try:
        if caller.gradients:
            outputs = caller.gradients.custom_op(op, inputs)
            if op.stopped and (objects := caller.gradients.module_objects):
                outputs = [objects.detached(y) if i in op.stopped else y for i, y in enumerate(outputs)]
        else:
            outputs, _ = op.forward(inputs, Subset.none_of(inputs))
            outputs = caller.loaded.own_calls.guarded(outputs, inputs, _no_gradient(function, caller.name))
    except InteropError as error:
        error.remedy = error.plain_remedy or error.remedy
        raise
    if op.updates:
        variables = variables_in((args, kwargs))
        for index, value in op.updates.items():
            flax.assign(variables[index], value)
    return fill(op.skeleton, outputs)


def _no_gradient(function: Function, caller: str) -> InteropError:
    return InteropGradientError(
        f"{caller} cannot differentiate {function.name}, which is written in {function.backend}.",
        "Stop the gradient of its arguments, or call it from torch, JAX, TensorFlow or Paddle.",
    )


_shielded_call = Shielded(_call)


@overload
def wrap(
    fn: str | ModuleType, *, out: Any = None, vjp: ByHand = None, vmap: Vmap = "rows"
) -> Callable[[Callable[P, Any]], Callable[P, Any]]: ...
@overload
def wrap(
    *, backend: object, out: Any = None, vjp: ByHand = None, vmap: Vmap = "rows"
) -> Callable[[Callable[P, Any]], Callable[P, Any]]: ...
@overload
def wrap(
    fn: Callable[P, Any], backend: object, *, out: Any = None, vjp: ByHand = None, vmap: Vmap = "rows"
) -> Callable[P, Any]: ...
def wrap(
    fn: Any = None, backend: Any = None, *, out: Any = None, vjp: ByHand = None, vmap: Vmap = "rows"
) -> Any:
    """Makes a function of one framework callable, and differentiable, from any other.

    Only the function's arguments get gradients, and not the weights that it closes over. For those, see
    `functional`. The function's framework is neither imported nor started until the first call.

    Args:
        fn: A function of tensors, containers and any other values. If it is left out, `wrap` is a
            decorator, as in `@wrap("jax")`.
        backend: The framework that `fn` is written in, named as for `to`.
        out: The shapes and dtypes of the results, which are needed only while the caller traces. It is a
            `Spec`, a container of them, or a function that takes the arguments' `Spec`s and returns those.
        vjp: The gradient of a function that its framework cannot differentiate.
            `vjp(args, result, cotangent)` gives a tuple with a gradient or `None` for each positional
            argument.
        vmap: With `"rows"`, a caller's `vmap` calls `fn` once for each row. With `"batched"`, it calls `fn`
            once, with the batch as a leading axis of every tensor.

    Returns:
        A function that takes and returns the tensors of whichever framework calls it. It raises an
        `InteropError` wherever a gradient could not be right.

    Raises:
        InteropError: `fn` or `vjp` is not a function, or `backend` or `vmap` is not understood.

    Example:
        A function in JAX takes part in torch's backward pass.

        >>> import jax, jax.numpy as jnp, torch
        >>> energy = wrap(lambda x: jnp.sum(x**2), "jax")
        >>> x = torch.tensor([1.0, 2.0], requires_grad=True)
        >>> energy(x).backward()
        >>> x.grad
        tensor([2., 4.])

        A caller that traces needs `out=`.

        >>> cube = wrap(lambda x: x**3, "torch", out=lambda x: x)
        >>> float(jax.jit(jax.grad(cube))(2.0))
        12.0
    """
    if backend is None:
        if fn is None or callable(fn):
            raise InteropTypeError(
                "wrap needs the backend that the function is written in: wrap(fn, backend) or @wrap(backend)."
            )
        fn, backend = None, fn
    if fn is not None and not callable(fn):
        raise InteropTypeError(
            f"wrap takes a function and then a backend, but was first given a {type_name(fn)}."
        )
    name = target_name(example_in(backend))
    if name is None:
        raise InteropTypeError(
            "wrap needs a backend, and this Array API namespace has none.",
            'Wrap the function for "numpy", and convert inside it with interop.to.',
        )
    callee = entry_named(name).name
    if not (vjp is None or callable(vjp)):
        raise InteropTypeError(
            f"vjp= is a {type_name(vjp)}.", "Pass a function of args, result and cotangent."
        )
    if vmap not in ("rows", "batched"):
        raise InteropValueError(f"vmap={vmap!r} is not understood.", 'Use "rows" or "batched".')

    def decorate(fn: Any) -> Callable[..., Any]:
        if not callable(fn):
            raise InteropTypeError(f"wrap decorates a function, but was given a {type_name(fn)}.")
        if (opened := module_in(_owner_of(fn))) and opened[1].params:
            warn(
                f"The weights of this {type_name(_owner_of(fn))} get no gradient from another framework, "
                "since they are not arguments. To train them, use interop.functional.",
                UnconvertedWarning,
            )
        return _Wrapped(Function(fn, callee, out, vjp, vmap == "batched", set()))

    return decorate if fn is None else decorate(fn)


def module_in(x: Any) -> tuple[str, Module] | None:
    """The backend and the parts of a module, or None for anything else."""
    if inspect.isroutine(x):
        return None
    if layer := keras.open_layer(x):  # first, since on torch it is a torch module too
        return layer
    for adapter in imported_adapters():
        if (gradients := adapter.gradients()) and (module := gradients.open_module(x)):
            return adapter.name, module
        if gradients and (objects := gradients.module_objects) and isinstance(x, objects.module_type):
            return adapter.name, open_objects(x, adapter.name, objects)
    return None


def _owner_of(fn: Any) -> Any:
    """The object behind a method or a partial call."""
    while isinstance(fn, MethodType | functools.partial):
        fn = fn.__self__ if isinstance(fn, MethodType) else fn.func
    return fn


class _Wrapped:
    """A class, since a function that is made at run time cannot be pickled."""

    def __init__(self, function: Function) -> None:
        self._function, self.__name__, self.__qualname__ = function, "wrapped", "wrapped"
        # Not its attributes: those of a compiled function or a module would mislead a compiler.
        functools.update_wrapper(self, function.fn, updated=())
        if self.__name__ == "<lambda>":  # a source rewriter would search this file for one
            self.__name__ = "wrapped"
        try:
            self.__signature__ = inspect.signature(function.fn)
        except (TypeError, ValueError):  # a built-in, and tracers need a signature
            self.__signature__ = inspect.signature(self.__call__)
            del vars(self)["__wrapped__"]
        _shielded_call.mark(_Wrapped.__call__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with _shielded_call as call:
            return call(self._function, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: object) -> "_Wrapped":
        return self  # as a function is

    def __repr__(self) -> str:
        return f"interop.wrap({self._function.name}, {self._function.backend!r})"

    def __reduce__(self) -> Any:
        # As a decorator it has taken its function's name, by which the function could not be found.
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            if pkgutil.resolve_name(f"{self.__module__}:{self.__qualname__}") is self:
                return self.__qualname__
        return _Wrapped, (self._function,)
