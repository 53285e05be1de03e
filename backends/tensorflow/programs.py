"""What a wrapped call has to know about the graph that it is traced into."""

import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import tensorflow as tf

from interop.backend import Gradients, Tensor

_FIRST = "recompute_grad.<locals>.inner"
CHECKPOINT_FUNCTIONS = frozenset({_FIRST, f"{_FIRST}.<locals>.grad_wrapper.<locals>.inner_recompute_grad"})
# These depend smoothly on their inputs, and TensorFlow gives no gradient for them.
_WITHOUT_GRADIENT = {
    "PyFunc",
    "PyFuncStateless",
    "HSVToRGB",
    "ExtractGlimpse",
    "LinSpace",
    "DrawBoundingBoxes",
}
# By the id of a block's dict of keywords, which both runs share and which can carry nothing itself.
_blocks: dict[int, tuple[dict[str, Any], list[Any]]] = {}
_ONLY_IN_TUPLE = (lambda pair: sys.getrefcount(pair[0]))(({}, None))


def is_inexact(x: Tensor) -> bool:
    return bool(x.dtype.is_floating or x.dtype.is_complex)


def checkpoint_at(frame: FrameType) -> Gradients.Checkpoint | None:
    for key, block in list(_blocks.items()):
        if sys.getrefcount(block[0]) <= _ONLY_IN_TUPLE:
            _blocks.pop(key, None)
    variables = frame.f_locals
    if (keywords := variables.get("kwargs")) is None:
        return None
    _, calls = _blocks.setdefault(id(keywords), (keywords, []))
    graphs = {getattr(x, "graph", None) for x in tf.nest.flatten(variables.get("args", ()))}
    is_at_hand = not tf.executing_eagerly() and tf.compat.v1.get_default_graph() in graphs
    return Gradients.Checkpoint(calls, frame.f_code.co_qualname != _FIRST, is_at_hand)


def iterations_so_far() -> list[Tensor]:
    """The counter of each loop around the graph that is being built."""
    graph, counters = tf.compat.v1.get_default_graph(), []
    while getattr(graph, "is_control_flow_graph", False):
        first = graph.get_operations()[:1]
        counters += [op.outputs[0] for op in first if op.name.endswith("loop_counter")]
        graph = graph.outer_graph
    return counters


def without_own_gradient(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """The same values. tf.vectorized_map drops a custom gradient, and then finds this error behind it."""
    sources = [x for x in inputs if is_inexact(x)]
    if not sources:
        return outputs
    nothing = tf.concat([tf.cast(tf.math.real(tf.reshape(x, [-1])[:0]), tf.float32) for x in sources], 0)
    message = (
        "tf.vectorized_map cannot differentiate interop.wrap. Use tf.map_fn, or take the gradient inside."
    )
    zero = tf.raw_ops.PreventGradient(input=tf.reduce_sum(nothing), message=message)
    return [y - tf.cast(zero, y.dtype) if is_inexact(y) else y for y in outputs]


def stops_on_purpose(fn: Gradients.Native, inputs: Sequence[Tensor]) -> bool:
    """A function that can be traced does not read its values."""
    try:
        graph = tf.function(lambda *xs: fn(xs), autograph=False).get_concrete_function(*inputs).graph
    except Exception:
        return False
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for called in definition.library.function for node in called.node_def)]
    return _WITHOUT_GRADIENT.isdisjoint(node.op for node in nodes)


def _placeholders_under(x: Tensor) -> list[Tensor]:
    queue, seen = [x], {x.ref()}
    for tensor in queue:
        for source in () if tensor.op.type == "StopGradient" else tensor.op.inputs:
            if source.ref() not in seen and not (source.dtype.is_integer or source.dtype.is_bool):
                seen.add(source.ref())
                queue.append(source)
    return [tensor for tensor in queue if tensor.op.type == "Placeholder"]


def _running_call() -> tuple[Any, list[Tensor]]:
    """The graph and the flat arguments of the concrete function that is collecting its captures."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_name != "captured_inputs":
        frame = frame.f_back
    variables = frame.f_back.f_locals if frame else {}
    arguments = variables.get("flat_inputs", variables.get("filtered_flat_args", []))
    return frame and frame.f_locals["self"].graph, arguments


def refuse_outer_tapes(values: Tensor, is_watched: Callable[[Tensor], bool], refusal: Exception) -> None:
    """Raises at each call of the traced function in which an outer tape follows a sparse tensor's values."""
    graph, sources = tf.compat.v1.get_default_graph(), {x.ref() for x in _placeholders_under(values)}

    def check() -> Any:
        running, arguments = _running_call()
        if running is graph:
            fed = [*zip(arguments, graph.inputs, strict=False), *graph.captures]
            suspects = [x for x, inside in fed if inside.ref() in sources]
        else:  # an outer function, whose sparse arguments are flattened to indices, values and a shape
            triples = zip(arguments, arguments[1:], arguments[2:], strict=False)
            suspects = [x for a, x, b in triples if a.dtype == b.dtype == tf.int64 and a.shape.rank == 2]
        for variable in graph.trainable_variables:
            suspects = [variable.value() if x is variable.handle else x for x in suspects]
        if any(map(is_watched, suspects)):
            raise refusal
        return tf.constant(0)

    if sources and hasattr(graph, "capture_call_time_value"):
        graph.capture_call_time_value(check, tf.TensorSpec([], tf.int32))
