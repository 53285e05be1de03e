"""Gradients for TensorFlow."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from interop.backend import Gradients, Sparse, Spec, Tensor

from . import programs
from .devices import graph_device
from .programs import is_inexact

Subset = Gradients.Subset
# It shows in TensorFlow's own error when XLA meets a graph that was traced earlier.
_OP_NAME = "interop_wrap_cannot_be_compiled_by_XLA"
_busy_threads: list[int] = []  # those of TensorFlow's pool that are in a callback


class Primitives(Gradients):
    compiler_module = "tensorflow"
    dense_types = (tf.Tensor, tf.Variable)
    pads_cotangents = True
    checkpoint_functions = programs.CHECKPOINT_FUNCTIONS
    checkpoint_at = staticmethod(programs.checkpoint_at)

    @cached_property
    def _tapes(self) -> Any:
        return self.fast_path("tape state", _prove_tape_state)

    def _is_recording(self) -> bool:
        return not self._tapes or bool(self._tapes.could_possibly_record())

    def vjp(
        self, fn: Gradients.Native, inputs: Sequence[Tensor], *, nested: bool = False
    ) -> tuple[list[Tensor], Gradients.Pullback | None]:
        _require_spare_thread()
        if not inputs:
            return fn(inputs), None
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = [tf.convert_to_tensor(y) for y in fn(inputs)]

        def gradients_of(roots: list[Tensor], sources: Any, seeds: list[Tensor], final: bool) -> list[Any]:
            _require_spare_thread()
            return _as_tensors(tape.gradient(roots, sources, seeds))

        roots = [y if is_inexact(y) else None for y in outputs]
        return outputs, self.Tape(roots, inputs, gradients_of, tf.zeros_like)

    def stops_on_purpose(self, fn: Gradients.Native, inputs: Sequence[Tensor], wanted: Subset) -> bool:
        return programs.stops_on_purpose(fn, inputs)

    def custom_op(self, op: Gradients.Operation, inputs: Sequence[Tensor], order: int = 0) -> Sequence[Any]:
        inputs = [tf.convert_to_tensor(x) for x in inputs]  # a tape sees a variable when it is read
        if not tf.executing_eagerly():
            return self._in_graph(op, inputs, order)
        if not self._is_recording():
            return op.forward(inputs, Subset.none_of(inputs))[0]
        # A derivative records nothing, and the tape that forward mode uses cannot be asked what it watches.
        wanted = Subset(map(is_inexact if order else self.tracks, inputs))
        outputs, pullback = op.forward(inputs, wanted)

        def backward(cotangents: Sequence[Tensor]) -> list[Any]:
            if pullback is None:  # only that tape asks without having watched an input
                raise _forward_mode_error()
            if tf.executing_eagerly() and not self._is_recording():
                return pullback(cotangents, inputs=inputs)
            return self._pull(pullback.derivatives, inputs, wanted, cotangents, order)

        return _attach(outputs, inputs, backward)

    def _pull(
        self,
        derivatives: Gradients.Derivatives,
        residuals: list[Tensor],
        wanted: Subset,
        cotangents: Sequence[Tensor],
        order: int,
    ) -> list[Any]:
        """Forward mode comes here too, since TensorFlow finds it by differentiating the backward pass."""
        used = Subset.present(cotangents)
        op = derivatives.reverse(wanted.map(_spec, residuals), used)
        return wanted.merge(self.custom_op(op, [*residuals, *used.pick(cotangents)], order + 1))

    def _in_graph(self, op: Gradients.Operation, inputs: list[Tensor], order: int) -> list[Any]:
        if tf.__internal__.get_enclosing_xla_context() is not None:
            raise self.unsupported(
                "XLA compilation of a TensorFlow caller, which cannot call Python",
                "Pass jit_compile=False to tf.function, or to a Keras model's compile.",
            )
        if order:  # its own derivatives are built in another graph, which can reach only this one's tensors
            inputs = list(map(tf.identity, inputs))
        staged, device = op.stage(inputs), graph_device()
        # For a persistent tape, TensorFlow builds higher derivatives that it may never need.
        with self._tapes.unrecorded() if self._tapes else nullcontext():
            wanted, results = staged.traced = staged.traced or _trace(staged, inputs, device, order)
            outputs = programs.without_own_gradient(results[:-1], inputs)

        def backward(cotangents: Sequence[Tensor]) -> list[Any]:
            wanted[:] = map(is_inexact, inputs)
            return self._pull(staged.derivatives, [*inputs, *results], Subset(wanted), cotangents, order)

        if not self._tapes:
            return _attach(outputs, inputs, backward, allows_forward_mode=False)
        # In a graph, forward mode looks through a custom gradient at the ops inside it, and would find zeros.
        self._tapes.record_tangents(outputs, inputs, backward)
        return _attach(outputs, inputs, backward)

    def traced_sparse(self, x: Tensor, refusal: Exception) -> tuple[list[Tensor], Callable[..., Any]] | None:
        if tf.executing_eagerly() or not isinstance(x, tf.SparseTensor):
            return None
        if self._tapes and self.tracks(x):
            raise refusal
        if self._tapes and is_inexact(x.values):
            programs.refuse_outer_tapes(x.values, self.tracks, refusal)
        # A tape outside the function asks for every input's gradient, whether or not it will use it.
        (values,) = _attach([tf.stop_gradient(x.values)], [x.values], lambda _: [x.values * np.nan])
        arrays = [values, x.indices, x.dense_shape]
        return arrays, lambda values, indices, shape: Sparse(
            tuple(shape.tolist()), values, indices, transposed=True
        )

    def tracks(self, x: Tensor) -> bool:
        x = x.values if isinstance(x, tf.SparseTensor | tf.IndexedSlices) else x
        return is_inexact(x) and (not self._tapes or self._tapes.is_watched(x))

    def clone(self, x: Tensor) -> Tensor:
        return tf.convert_to_tensor(x) if isinstance(x, tf.Variable) else x

    @staticmethod
    def shield(function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.autograph.experimental.do_not_convert(function)  # type: ignore[no-any-return]


def _spec(x: Tensor) -> Spec:
    return Spec("tensorflow", x.dtype.name, tuple(-1 if extent is None else extent for extent in x.shape))


def _attach(
    outputs: list[Tensor],
    inputs: list[Tensor],
    backward: Gradients.Pullback,
    *,
    allows_forward_mode: bool = True,
) -> list[Any]:
    """`outputs`, whose gradient with respect to `inputs` is now `backward`."""
    carries, receives = Subset(map(is_inexact, outputs)), Subset(map(is_inexact, inputs))
    if not (any(carries) and any(receives)):
        return list(outputs)
    is_attached = False

    def gradient(*cotangents: Any) -> list[Any]:
        if not (is_attached or allows_forward_mode):  # nothing else asks this early
            raise _forward_mode_error()
        return receives.pick(backward(carries.merge(_as_tensors(cotangents))))

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def interop_wrap(*sources: Any) -> tuple[list[Any], Any]:
        return carries.pick(outputs), gradient

    attached = interop_wrap(*receives.pick(inputs))
    is_attached = True
    return carries.merge(attached, carries.drop(outputs))


def _as_tensors(gradients: Sequence[Any]) -> list[Any]:
    """The gradient of a look-up comes as slices."""
    return Subset.present(gradients).map(tf.convert_to_tensor, gradients)


def _forward_mode_error() -> Exception:
    return Gradients.unsupported(
        "forward-mode differentiation (jvp) with this backend",
        "Use reverse mode: a gradient, a vjp or a reverse Jacobian.",
    )


def _trace(
    staged: Gradients.Staged, inputs: list[Tensor], device: str, order: int
) -> tuple[list[bool], list[Tensor]]:
    """Which inputs are wanted, and the outputs with their ticket."""
    # Nothing is recorded until a backward graph has been built, which is before this one runs.
    wanted, count = [False] * len(inputs), len(inputs)
    forms = [(spec.dtype, [None if n < 0 else n for n in spec.shape]) for spec in staged.specs]

    def run(arrays: Sequence[Any]) -> list[Any]:
        staged.expect(math.prod(int(counter) + 1 for counter in arrays[count:]))
        return staged.forward(arrays[:count], tuple(wanted), device)

    counters = [] if order else programs.iterations_so_far()
    return wanted, _callback(run, [*inputs, *counters], [*forms, ("int32", [])], stateful=order < 2)


def _callback(run: Gradients.Native, inputs: list[Tensor], forms: list[Any], *, stateful: bool) -> list[Any]:
    """Runs Python in a graph, out of sight of any tape."""

    def on_host(*arrays: Any) -> list[Any]:
        _busy_threads.append(threading.get_ident())
        try:
            return run([np.asarray(x) for x in arrays])
        finally:
            _busy_threads.remove(threading.get_ident())

    results = tf.numpy_function(
        on_host,
        [tf.stop_gradient(x) for x in inputs],
        [tf.as_dtype(dtype) for dtype, _ in forms],
        stateful=stateful,
        name=_OP_NAME,
    )
    for result, (_, shape) in zip(results, forms, strict=True):
        result.set_shape(shape)
    return [tf.stop_gradient(result) for result in results]


def _require_spare_thread() -> None:
    """A tf.function that is called from a callback needs another thread of the same pool."""
    if threading.get_ident() not in _busy_threads:
        return
    asked = os.environ.get("TF_NUM_INTEROP_THREADS", "")
    threads = (
        tf.config.threading.get_inter_op_parallelism_threads()
        or (int(asked) if asked.isdigit() else 0)
        or Gradients.cores()
    )
    if 0 < threads <= len(_busy_threads):
        raise Gradients.error(
            f"A tf.function reached TensorFlow again through wrapped functions, with all {threads} of its "
            "inter-op threads waiting, so it could hang. Allow more before TensorFlow starts: set "
            f"TF_NUM_INTEROP_THREADS={threads + 3}, or the same in tf.config.threading."
        )


def _prove_tape_state() -> Any:
    from tensorflow.python.eager import forwardprop_util, record

    def is_watched(x: Tensor) -> bool:
        return bool(
            record.should_record_backprop([x])
            or (isinstance(x, tf.Tensor) and forwardprop_util.pack_tangents([x]).tangents)
        )

    def record_tangents(outputs: list[Tensor], inputs: list[Tensor], backward: Gradients.Pullback) -> None:
        if any(carries := Subset(map(is_inexact, outputs))):
            record.record_operation_forwardprop_only(
                _OP_NAME, carries.pick(outputs), inputs, lambda *seeds: backward(carries.merge(seeds)), None
            )

    with tf.init_scope():
        watched, other = tf.constant([1.0]), tf.constant([2.0])
    with tf.GradientTape() as tape:
        tape.watch(watched)
        if not is_watched(watched) or is_watched(other) or not record.could_possibly_record():
            return None
    return SimpleNamespace(
        is_watched=is_watched,
        record_tangents=record_tangents,
        unrecorded=record.stop_recording,
        could_possibly_record=record.could_possibly_record,
    )
