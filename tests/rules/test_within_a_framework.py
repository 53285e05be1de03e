"""Within one framework nothing leaves the graph."""

import numpy as np
import pytest

import interop
from interop import InteropError, batches, stack, to, unstack
from interop.backend import Backend, Capabilities, Spec
from interop.testing.samples import assert_same
from interop.testing.suite.expectations import among

VALUES = np.float32([[1, 0, 2], [0, 3, 4], [5, 0, 0], [0, 6, 7]])
WEIGHTS = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
differentiating = among(lambda kit: kit.name in ("torch", "tensorflow", "paddle", "jax"))

# Each gives the values of its argument, with every entry in the gradient once.
DENSE = {
    "a cast": lambda x: to(to(x, x, dtype="bfloat16"), x, dtype="float32"),
    "a copy": lambda x: to(x, x, copy=True),
    "a container": lambda x: to({"w": [x], "step": 1}, interop.backend_of(x), copy=True)["w"][0],
    "unstack and stack": lambda x: stack(unstack(x)),
    "records": lambda x: stack(unstack({"x": x, "name": list("abcd")}))["x"],
    "a mix of frameworks": lambda x: stack([VALUES, x], to=x)[1],
    "slices": lambda x: stack([row for batch in batches(x, 3) for row in unstack(batch)]),
    "slices on workers": lambda x: stack([b[0] for b in batches(x, 1, map=lambda b: b * 1, workers=2)]),
    "batches of a list": lambda x: next(batches(unstack(x), 4, workers=1)),
    "batches of a generator": lambda x: next(batches(iter(unstack(x)), 4)),
}


def sparse(x):
    return to(x, interop.backend_of(x), layout="coo")


def dense(x):
    return to(x, interop.backend_of(x), layout="dense")


def other_float(x):
    """Paddle has no gradient for sparse float16, and JAX no float64."""
    return "float64" if interop.backend_of(x) == "paddle" else "float16"


# The same, for the entries that are not zero.
SPARSE = {
    "there and back": lambda x: dense(sparse(x)),
    "a cast": lambda x: to(dense(to(sparse(x), x, dtype=other_float(x))), x, dtype="float32"),
    "a copy": lambda x: dense(to(sparse(x), x, copy=True)),
    "rows": lambda x: stack([dense(row) for row in unstack(sparse(x))]),
    "stack": lambda x: dense(stack([sparse(x), sparse(x * 0 + 1)]))[0],
    "slices": lambda x: stack([row for batch in batches(sparse(x), 3) for row in unstack(dense(batch))]),
}


def pulled(kit, function):
    (output,), (gradient,) = kit._pull(lambda x: [function(x)], [kit.make(VALUES)], [kit.make(WEIGHTS)])
    return kit.read(output), kit.read(dense(gradient))


@differentiating
@pytest.mark.parametrize("name", DENSE)
def test_dense_calls_keep_the_gradient(kit, name):
    output, gradient = pulled(kit, DENSE[name])
    assert_same(output, VALUES)
    assert_same(gradient, WEIGHTS)


@differentiating
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_calls_keep_the_gradient(kit, name):
    output, gradient = pulled(kit, SPARSE[name])
    assert_same(output, VALUES)
    assert_same(gradient, WEIGHTS * (VALUES != 0))


@among(lambda kit: kit.name in ("torch", "jax"))
def test_compressed_layouts_keep_the_gradient(kit):
    layouts = ("csr", "bsr", "csc", "coo") if kit.name == "torch" else ("csr", "coo", "csr")

    def through_each(x):
        for layout in layouts:
            x = to(x, kit.name, layout=layout)
            assert interop.spec(x).layout == layout
        return dense(x)

    assert_same(pulled(kit, through_each)[1], WEIGHTS * (VALUES != 0))


@among(lambda kit: kit.name in ("torch", "tensorflow", "paddle"))
def test_duplicates_are_summed_in_the_graph(kit):
    indices = np.array([[1, 0, 1], [0, 2, 0]])

    def densified(values):
        if kit.name == "tensorflow":
            import tensorflow as tf

            x = tf.SparseTensor(indices.T, values, (4, 3))
        elif kit.name == "torch":
            import torch

            x = torch.sparse_coo_tensor(indices, values, (4, 3), check_invariants=True)
        else:
            import paddle

            x = paddle.sparse.sparse_coo_tensor(indices, values, [4, 3], stop_gradient=False)
        return [dense(x)]

    (output,), (gradient,) = kit._pull(densified, [kit.make(np.float32([1, 2, 4]))], [kit.make(WEIGHTS)])
    assert kit.read(output)[:2].tolist() == [[0, 0, 2], [5, 0, 0]]
    assert kit.read(gradient).tolist() == [4, 3, 4]


def tracers(kit):
    """Each runs a function of one tensor under a compiler or a transform."""
    if kit.name == "jax":
        import jax

        return [
            jax.jit,
            lambda f: lambda x: jax.vmap(f)(x[None])[0],
            lambda f: lambda x: jax.jvp(f, [x], [x])[1],
        ]
    if kit.name == "tensorflow":
        import tensorflow as tf

        def tangent(f, x):
            with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
                y = f(x)
            return accumulator.jvp(y)

        traced = [
            lambda f, xla=xla: tf.function(f, autograph=False, jit_compile=xla) for xla in (False, True)
        ]
        return [*traced, lambda f: lambda x: tangent(f, x)]
    if kit.name == "paddle":
        import paddle

        def static(f):
            def function(x):  # whose source Paddle reads
                return f(x)

            return paddle.jit.to_static(function, full_graph=True, backend=None)

        return [static]
    import torch
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    def dual(f, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))).tangent

    return [
        lambda f: lambda x: torch.vmap(f)(x[None])[0],
        lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[1],
        lambda f: lambda x: dual(f, x),
        lambda f: torch.jit.trace(f, torch.ones(4, 3), check_trace=False),
        lambda f: make_fx(f)(torch.ones(4, 3)),
        lambda f: make_fx(f, tracing_mode="fake")(torch.ones(4, 3)),
    ]


@differentiating
@pytest.mark.filterwarnings("ignore")  # the tracers' own
@pytest.mark.parametrize("name", sorted(DENSE.keys() - {"a mix of frameworks"}))
def test_traced_values_work(kit, name):
    for tracer in tracers(kit):
        assert_same(kit.read(tracer(DENSE[name])(kit.make(VALUES))), VALUES)


@among(lambda kit: kit.name in ("tensorflow", "jax"))
def test_a_traced_sparse_tensor_is_cast_and_made_dense(kit):
    compiled = tracers(kit)[0](lambda x: dense(to(to(x, kit.name), kit.name, dtype="float16")))
    assert_same(kit.read(compiled(kit.make_sparse(VALUES, "coo"))), VALUES.astype(np.float16))


@differentiating
def test_copy_false_gives_the_tensor_itself_or_is_refused(kit):
    def function(x):
        with pytest.raises(BufferError, match="copy=False"):
            to(x, x, dtype="float16", copy=False)
        assert to(x, x, copy=False) is x
        assert not interop.explain(x, x, copy=True).shares
        return x * 1

    assert_same(pulled(kit, function)[1], WEIGHTS)


@among(lambda kit: kit.name in ("torch", "tensorflow", "paddle"))
def test_a_tracked_float_that_is_no_integer_is_refused(kit):
    with pytest.raises(InteropError, match="holds -7.0, which uint8"):
        pulled(kit, lambda x: to(-x, x, dtype="uint8"))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float8_e4m3fn"])
def test_a_cast_rounds_alike_with_and_without_a_gradient(dtype):
    import torch

    x = torch.tensor([1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 1000], dtype=torch.float64)
    expected = x.to(getattr(torch, dtype)).double()
    for source in (x, x.clone().requires_grad_()):
        torch.testing.assert_close(
            to(source, x, dtype=dtype).double(), expected, rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.needs("tensorflow")
def test_a_variable_is_read_under_a_tape_that_opens_after_batches_is_called():
    import tensorflow as tf

    variable = tf.Variable(VALUES)
    slices = batches(variable, 2)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(next(slices)) + tf.reduce_sum(to(variable, "tf", dtype="float32", copy=True))
    assert tape.gradient(total, variable).numpy()[:, 0].tolist() == [2, 2, 1, 1]


@pytest.mark.needs("mlx")
def test_mlx_keeps_the_gradient():
    import mlx.core as mx

    for name in ("a cast", "a copy", "unstack and stack", "slices"):
        gradient = mx.grad(lambda x, name=name: (DENSE[name](x) * mx.array(WEIGHTS)).sum())(mx.array(VALUES))
        assert_same(np.array(gradient), WEIGHTS, name)


def test_a_plug_in_is_judged_by_what_it_describes():
    class Node:
        def __init__(self, values, tracked=False):
            self.values, self.tracked, self.shape = values, tracked, values.shape

        def __dlpack__(self, **options):
            return self.values.__dlpack__(**options)

    class NodeBackend(Backend):
        name, types, capabilities = "tracked-nodes", (Node,), Capabilities(memory="flagged")

        def import_dense(self, buffer):
            return Node(buffer.to_numpy())

        def describe(self, x):
            return Spec(self.name, x.values.dtype.name, x.shape, requires_grad=x.tracked)

    interop.register(NodeBackend)
    free, tracked = Node(VALUES.copy()), Node(VALUES.copy(), tracked=True)
    assert to(free, "numpy").flags.writeable
    assert not to(tracked, "numpy").flags.writeable
    assert to(free, free, dtype="int8").values.dtype == np.int8
    for call in (lambda x: to(x, x, dtype="float16"), unstack, lambda x: stack([x])):
        with pytest.raises(InteropError, match="keep its gradient"):
            call(tracked)
