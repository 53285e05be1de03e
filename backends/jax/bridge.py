"""A call of another framework as a JAX primitive. Its derivatives are calls of the same kind."""

import functools
import inspect
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive, Var
from jax.interpreters import ad, batching, mlir, partial_eval

from interop.backend import Gradients, InteropValueError, Spec, Tensor, host_array

from . import devices, programs
from .linear import Linear, mapped_size
from .traced_shards import placed_beside, type_beside, varying_alike

Subset = Gradients.Subset
Tracer = jax.core.Tracer


class _Site:
    """One call, which runs at once if it is given values, and is otherwise staged for a callback."""

    def __init__(self, op: Gradients.Operation, inputs: Sequence[Tensor], base: "_Site | None") -> None:
        """A derivative's `base` is the call that it belongs to."""
        self.op, self.inputs, self._base = op, inputs, base
        self.ticket_at: int | None = None  # where a base's ticket is among its derivatives' inputs
        self.pullback: Gradients.ForeignPullback | None = None
        self._staged: Gradients.Staged | None = None

    @property
    def base(self) -> "_Site":
        return self._base or self

    @property
    def is_staged(self) -> bool:
        return self._staged is not None

    @property
    def staged(self) -> Gradients.Staged:
        if self._staged is None:
            self._staged = self.op.stage(self.inputs, have_values=not any_traced(self.inputs))
            self.ticket_at = len(self.inputs) + len(self._staged.specs)
            for spec in self._staged.specs:
                if -1 in spec.shape:
                    raise InteropValueError(
                        f"out= holds {spec}, but JAX traces only known extents.", "Give them all."
                    )
        return self._staged


@dataclass(frozen=True, eq=False, repr=False)
class _Host:
    """A site under any number of vmaps, the outermost first. Each has its size and its inputs' axes."""

    site: _Site
    wanted: Subset
    maps: tuple[tuple[int, tuple[int | None, ...]], ...] = ()

    def __repr__(self) -> str:
        return "interop.wrap"

    def forms(self) -> list[tuple[tuple[int, ...], Any]]:
        """Of the outputs and the ticket."""
        batch = tuple(size for size, _ in self.maps)
        outputs = [((*batch, *spec.shape), jnp.dtype(spec.dtype)) for spec in self.site.staged.specs]
        return [*outputs, (batch, jnp.dtype("int32"))]

    def is_whole(self, size: int, axes: Sequence[int | None]) -> bool:
        """Whether a map is run as one batch. A derivative's is if its call's was."""
        base = self.site.base
        return bool(
            size
            and base.op.batched
            and (base is self.site or (base.ticket_at is not None and axes[base.ticket_at] is not None))
        )

    def rows(self) -> int:
        """How many passes one run takes."""
        return math.prod(size for size, axes in self.maps if not self.is_whole(size, axes))

    def run(self, arrays: Sequence[Any], device: str, batch: tuple[int, ...] = ()) -> list[Any]:
        """Every array has the leading axes `batch`."""
        if not self.maps:
            return self.site.staged.forward(arrays, self.wanted, device, batch)
        (size, axes), inner, lead = self.maps[0], replace(self, maps=self.maps[1:]), len(batch)
        pairs = zip(map(np.asarray, arrays), axes, strict=True)
        mapped = [(x, False) if axis is None else (_moved(x, lead + axis, 0), True) for x, axis in pairs]
        if self.is_whole(size, axes):
            rows = [x if has_rows else np.broadcast_to(x, (size, *x.shape)) for x, has_rows in mapped]
            return inner.run([_moved(x, 0, lead) for x in rows], device, (*batch, size))
        results = [np.empty((*batch, *shape), dtype) for shape, dtype in self.forms()]
        by_row = [_moved(result, lead, 0) for result in results]
        for row in range(size):
            values = inner.run([x[row, ...] if has_rows else x for x, has_rows in mapped], device, batch)
            for result, value in zip(by_row, values, strict=True):
                result[row] = value
        return results


def _moved(x: Any, axis: int, place: int) -> Any:
    return x if axis == place else np.moveaxis(x, axis, place)


def call(op: Gradients.Operation, inputs: Sequence[Tensor], base: _Site | None = None) -> list[Tensor]:
    inputs = list(map(_as_array, inputs))
    # A call on constants is staged too, since it may draw new random numbers each time.
    if not (any_traced(inputs) or (base.is_staged if base else programs.is_staging())):
        return op.forward(inputs, Subset.none_of(inputs))[0]
    site = _Site(op, inputs := varying_alike(inputs), base)
    try:
        return list(_call.bind(*inputs, host=_Host(site, Subset.none_of(inputs)))[:-1])
    finally:
        site.inputs = ()  # they are tracers


# Not jax.pure_callback, which outside jit compiles a new program for every call, and keeps it.
_call = Primitive("interop_wrap")
_call.multiple_results = True
_NO_TICKET = np.int32(-1)


def _as_array(x: Any) -> Tensor:
    """jax.grad(f)(2.0) brings a Python number, and a traced program keeps its scalars so."""
    if isinstance(x, jax.Array | Tracer):
        return x
    with jax.ensure_compile_time_eval():
        return jnp.asarray(x)


def _run_now(*inputs: Any, host: _Host) -> list[Any]:
    site = host.site
    arrays = list(map(_as_array, inputs))
    if not (site.is_staged or site.base.is_staged):
        outputs, site.pullback = site.op.forward(arrays, host.wanted)
        return [*outputs, _NO_TICKET]
    device = devices.device_of(arrays[0]) if arrays else "cpu"
    return [jnp.array(result) for result in host.run(list(map(host_array, arrays)), device)]


def _abstract(*inputs: Any, host: _Host) -> list[Any]:
    return [type_beside(inputs, shape, dtype) for shape, dtype in host.forms()]


def _batch(
    inputs: Sequence[Tensor], axes: Sequence[int | None], *, host: _Host
) -> tuple[list[Any], list[int]]:
    host = replace(host, maps=((mapped_size(inputs, axes), tuple(axes)), *host.maps))
    host.site.staged.expect(host.rows())
    results = _call.bind(*inputs, host=host)
    return results, [0] * len(results)


def _push(primals: Sequence[Tensor], tangents: Sequence[Any], host: _Host) -> tuple[list[Tensor], list[Any]]:
    """The results and their tangents. None stands for zeros."""
    if host.maps:
        (size, axes), inner = host.maps[0], replace(host, maps=host.maps[1:])
        mapped = jax.vmap(functools.partial(_push, host=inner), (list(axes), list(axes)), axis_size=size)
        return mapped(list(primals), list(tangents))  # type: ignore[no-any-return]
    site, given = host.site, Subset.present(tangents)
    is_staged = site.is_staged or site.base.is_staged or any_traced(primals)
    if not is_staged and site.base is site and programs.is_staging():
        site.inputs, is_staged = primals, True
    run = _call.bind if is_staged else _run_now
    results = list(run(*primals, host=replace(host, wanted=host.wanted | given)))
    carries = Subset([is_inexact(y.dtype) for y in results[:-1]])
    if not any(carries) or not any(given):
        return results, [None] * len(results)
    pullback, types = site.pullback, [jax.typeof(y).to_tangent_aval() for y in carries.pick(results)]
    residuals = list(primals) if pullback else [*primals, *jax.lax.stop_gradient(results)]
    inputs, outputs = given.map(_spec, primals), carries.map(_spec, results)

    def derivatives() -> Gradients.Derivatives:
        return (pullback or site.staged).derivatives

    def apply(residuals: list[Tensor], tangents: list[Tensor]) -> list[Tensor]:
        return call(derivatives().forward(given, outputs), [*residuals, *tangents], site.base)

    def transpose(residuals: list[Tensor], cotangents: list[Any]) -> list[Tensor]:
        used = Subset.present(cotangents := carries.merge(cotangents))
        seeds = [conjugate(_as_array(c)) for c in used.pick(cotangents)]
        return list(map(conjugate, call(derivatives().reverse(inputs, used), residuals + seeds, site.base)))

    found = Linear(len(residuals), apply, transpose, types)(residuals, given.pick(tangents))
    return results, [*carries.merge(found), None]  # the ticket has none


def _spec(x: Tensor) -> Spec:
    kind = jax.typeof(x)
    return Spec("jax", _name_of(kind.dtype), kind.shape)


@functools.cache
def _name_of(dtype: Any) -> str:
    return str(dtype.name)


def _differentiate(primals: Sequence[Tensor], tangents: Sequence[Any], *, host: _Host) -> Any:
    primals = list(map(_as_array, primals))
    given = [
        None if type(t) is ad.Zero or not is_inexact(x.dtype) else _as_array(t)
        for x, t in zip(primals, tangents, strict=True)
    ]
    results, found = _push(primals, given, host)
    return results, [
        ad.Zero(jax.typeof(y).to_tangent_aval()) if t is None else t
        for y, t in zip(results, found, strict=True)
    ]


def _save_under_checkpoint(
    policy: Any, unknown: Sequence[bool], present: Sequence[bool], equation: Any
) -> Any:
    """jax.checkpoint would run the function again, and never notice that dropout drew a new mask."""
    count = len(equation.outvars)
    if not any(unknown):
        return equation, None, [False] * count, [False] * count, []
    needed = [x for x, has in zip(equation.invars, present, strict=True) if not has and isinstance(x, Var)]
    return None, equation, [True] * count, [True] * count, needed


def _stay_in_loop(trace: Any, *tracers: Any, host: _Host) -> Any:
    """Outside its loop, a call on a constant would draw one mask for every step."""
    if host.site.base is host.site and programs.is_hoisting():
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(_call, tracers, {"host": host})


def _recorded_passes(equation: Any) -> tuple[_Site, int] | None:
    if equation.primitive is not _call or type(equation.outvars[-1]).__name__ == "DropVar":
        return None
    host = equation.params["host"]
    return (host.site, host.rows()) if any(host.wanted) else None


def _lower(context: Any, *operands: Any, host: _Host) -> Any:
    """jax.pure_callback moves its arguments on XLA's threads, which hangs when it holds the only one."""
    emit, may_be_random = try_emitter(Gradients.fast_path), host.site.base is host.site
    if any(host.wanted):
        host.site.staged.expect(programs.runs_in_program(_recorded_passes)[host.site])
    device = devices.default_name(devices.kind_of(context.module_context.platforms[0]))
    if emit and getattr(context.module_context.axis_context, "num_devices", None) == 1:
        return emit(
            context,
            lambda *arrays: tuple(host.run(arrays, device)),
            None,
            list(operands),
            context.avals_in,
            context.avals_out,
            has_side_effect=may_be_random,  # or XLA would merge two calls, or take one out of its loop
            returns_token=False,
        )[0]
    _require_spare_thread()

    def call(*inputs: Any) -> Any:
        forms = [jax.ShapeDtypeStruct(*form) for form in host.forms()]
        # On several devices a callback can have no side effect, so an operand that has one keeps two apart.
        unique = jax.lax.rng_uniform(np.float32(0), np.float32(1), ()) if may_be_random else np.float32(0)
        results = jax.pure_callback(
            lambda _, *arrays: host.run(list(map(np.asarray, arrays)), device), forms, unique, *inputs
        )
        return [placed_beside(inputs, result) for result in results]

    return mlir.lower_fun(call, multiple_results=True)(context, *operands)


def try_emitter(fast_path: Callable[..., Any]) -> Any:
    return fast_path("direct callbacks", _prove_emitter)


def _prove_emitter() -> Any:
    emit = mlir.emit_python_callback
    inspect.signature(emit).bind(*range(6), has_side_effect=False, returns_token=False)
    return emit


def _require_spare_thread() -> None:
    asked = os.environ.get("PJRT_NPROC") or os.environ.get("NPROC") or ""
    if (int(asked) if asked.isdigit() else Gradients.cores()) < 2 and jax.default_backend() == "cpu":
        raise Gradients.error(
            "JAX has one CPU thread here, and its callback to the wrapped function could wait for that "
            "thread forever. Set the environment variable PJRT_NPROC=4 before JAX starts."
        )


_call.def_impl(_run_now)
_call.def_abstract_eval(_abstract)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
partial_eval.partial_eval_jaxpr_custom_rules[_call] = _save_under_checkpoint
partial_eval.custom_partial_eval_rules[_call] = _stay_in_loop
mlir.register_lowering(_call, _lower, cacheable=False)


def any_traced(arrays: Sequence[Any]) -> bool:
    return any(isinstance(x, Tracer) for x in arrays)


@functools.cache
def is_inexact(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def conjugate(x: Tensor) -> Any:
    return jnp.conj(x) if x.dtype.kind == "c" else x
