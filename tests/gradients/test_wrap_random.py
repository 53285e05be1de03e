"""Dropout in checkpoints, loops and higher derivatives. On ones, its output is also its gradient."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop.testing import assert_close
from interop.testing.suite.isolation import run_forked

ONES = np.ones(64, np.float32)
RANDOM = "torch", "tensorflow", "paddle"
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::DeprecationWarning:paddle")


def called_from(*names, into=RANDOM):
    return pytest.mark.among(
        lambda source, target: source.name in names and source.name != target.name in into
    )


def dropout_in(kit, out=lambda x: x):
    module = __import__(kit.name)
    function = module.nn.dropout if kit.name == "tensorflow" else module.nn.functional.dropout
    return interop.wrap(lambda x: function(x, 0.5), kit.name, out=out)


def checkpoint_in(kit, reentrant):
    if kit.name == "tensorflow":
        return lambda fn, x: __import__("tensorflow").recompute_grad(fn)(x)
    if kit.name == "torch":
        from torch.utils.checkpoint import checkpoint
    else:
        from paddle.distributed.fleet.utils import recompute as checkpoint
    return lambda fn, x: checkpoint(fn, x, use_reentrant=reentrant)


def value_and_gradient(kit, fn):
    x = kit.make(ONES)
    if kit.name not in ("torch", "paddle"):
        (y,), (gradient,) = kit._pull(lambda x: [fn(x)], [x], [kit.make(ONES)])
        return y, gradient
    y = fn(x := kit.tracked(x))
    y.sum().backward()
    return y, x.grad


def distinct(rows):
    return len(np.unique(np.asarray(rows), axis=0))


@called_from(*RANDOM)
@pytest.mark.parametrize("reentrant", [True, False])
def test_the_callers_checkpoint(source, target, reentrant):
    dropout, checkpoint = dropout_in(target), checkpoint_in(source, reentrant)

    def block(x):
        return dropout(x) * dropout(x) + dropout(x * 0 + 1) * x * x

    forms = [lambda x: checkpoint(block, x), lambda x: checkpoint(block, x) + checkpoint(block, x)]
    if source.name == "torch":
        forms.append(lambda x: checkpoint(lambda x: checkpoint(block, x) + block(x), x))
    for fn in forms:
        if reentrant and target.name == "tensorflow":  # whose random state cannot be read
            with pytest.raises(Exception, match=r"did not repeat[^$]*use_reentrant=False"):
                value_and_gradient(source, fn)
        else:
            y, gradient = value_and_gradient(source, fn)
            assert_close(gradient, y * 2)


@called_from("tensorflow")
def test_recompute_grad_in_a_graph(source, target):
    import tensorflow as tf

    dropout = dropout_in(target)
    block = tf.recompute_grad(lambda x: dropout(x) * dropout(x))
    y, gradient = tf.function(lambda: value_and_gradient(source, block), autograph=False)()
    assert_close(gradient, y * 2)
    y, gradient = value_and_gradient(source, tf.function(block, autograph=False))
    assert_close(gradient, y * 2)
    with pytest.raises(Exception, match="did not repeat"):
        value_and_gradient(source, tf.recompute_grad(tf.function(dropout)))


@called_from("jax")
def test_each_call_on_a_constant_draws_its_own_mask(source, target):
    import jax

    ones = source.make(ONES)
    for dropout in (dropout_in(target), dropout_in(target, out=None)):
        once = jax.jit(lambda dropout=dropout: dropout(ones))
        assert distinct([once(), once(), *jax.jit(lambda once=once: [once(), once()])()]) == 4
    dropout = dropout_in(target)

    def steps(w):
        total, masks = jax.lax.scan(lambda c, _: (c + (m := dropout(ones)) @ w, m), 0.0, length=5)
        return total, masks

    def steps_on_the_weight(w):
        return jax.lax.scan(lambda c, _: (c + (m := dropout(w)).sum(), m), 0.0, length=5)

    assert distinct(steps(ones)[1]) == distinct(jax.jit(steps_on_the_weight)(ones)[1]) == 5
    for fn in (steps, steps_on_the_weight, jax.checkpoint(steps), jax.checkpoint(steps_on_the_weight)):
        gradient, masks = jax.jit(jax.grad(fn, has_aux=True))(ones)
        assert distinct(masks) == 5
        assert_array_equal(gradient, masks.sum(0))


@pytest.mark.needs("jax", "torch")
def test_two_calls_on_several_devices():
    code = """
        import jax, numpy as np, torch, interop
        jax.config.update("jax_num_cpu_devices", 2)
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
        assert mesh.size == 2
        x = jax.device_put(np.ones(64, np.float32), jax.NamedSharding(mesh, jax.P("x")))
        once = jax.jit(interop.wrap(lambda x: torch.dropout(x, 0.5, True), "torch", out=lambda x: x))
        looped = lambda x: jax.lax.scan(lambda c, _: (c, once(x)), 0, length=3)[1]
        print(len(np.unique(np.vstack(jax.jit(lambda x: [once(x), once(x), looped(x)])(x)), axis=0)))
    """
    assert run_forked(code, env={"PJRT_NPROC": "4"}).strip() == "5"


@called_from("jax", "tensorflow")
def test_a_long_loop_works_the_first_time(source, target):
    module, dropout, rows = (
        __import__(source.name),
        dropout_in(target),
        source.make(np.ones((20, 64), np.float32)),
    )

    def both(x):
        mapped = module.lax.map if source.name == "jax" else module.map_fn
        return source._pull(lambda x: [mapped(dropout, x)], [x], [x])

    for fn in (both, module.jit(both) if source.name == "jax" else module.function(both, autograph=False)):
        (y,), (gradient,) = fn(rows)
        assert_array_equal(gradient, y)
        assert distinct(y) == 20


@called_from("jax")
def test_many_calls_of_one_compiled_function(source, target):
    import jax

    step = jax.jit(dropout_in(target))

    def both():
        return value_and_gradient(source, lambda x: sum(step(x) for _ in range(20)))

    if target.name == "tensorflow":
        with pytest.raises(Exception, match="did not repeat"):
            np.asarray(both())
    assert_array_equal(*both())


@called_from("jax", into=("torch", "paddle"))
def test_higher_derivatives_use_the_first_runs_mask_and_draw_nothing(source, target):
    import jax

    dropout, module, ones = dropout_in(target), __import__(target.name), source.make(ONES)
    seed = getattr(module, "manual_seed", module.seed)
    seed(0)
    expected = [dropout(ones), dropout(ones)]
    seed(0)
    y, tangent = jax.jvp(jax.grad(lambda x: (dropout(x) * x).sum() / 2), (ones,), (ones,))
    assert_array_equal([y, tangent, dropout(ones)], [expected[0], *expected])


@pytest.mark.needs("jax")
@pytest.mark.parametrize(
    "backend",
    [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("torch", "paddle", "tensorflow")],
)
@pytest.mark.filterwarnings("ignore:When training", "ignore::DeprecationWarning:keras")
def test_extra_runs_do_not_update_running_statistics(backend):
    import jax

    def mean_after(use):
        if backend == "tensorflow":
            norm = __import__("keras").layers.BatchNormalization()
            norm.build((None, 1))
            use(interop.wrap(lambda x: norm(x[:, None], training=True), backend))
            return norm.moving_mean.numpy()
        nn = __import__(backend).nn
        norm = nn.BatchNorm1d(1) if backend == "torch" else nn.BatchNorm1D(1)
        use(interop.wrap(lambda x: norm(x[:, None]), backend))
        return norm.running_mean if backend == "torch" else norm._mean

    x = jax.numpy.arange(3.0)
    assert_close(mean_after(lambda fn: jax.jacfwd(fn)(x)), mean_after(lambda fn: fn(x)))
