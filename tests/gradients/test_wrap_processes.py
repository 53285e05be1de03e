"""What needs a process of its own: leaks, one core, and compilers that are imported late."""

import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from leak_check import growth_per_step
from numpy.testing import assert_array_equal

import interop
from interop.testing.suite.expectations import differentiates
from interop.testing.suite.isolation import run_forked, run_isolated

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or pins the process to a core")


@on_linux
@pytest.mark.needs("torch", "jax")
def test_nothing_leaks(kits):
    size = 32_768
    growth = growth_per_step(50, size, [kit.name for kit in kits if differentiates(kit)])
    assert len(growth) >= 6
    # Half of one tensor, and less than the objects of one call.
    assert {case: rate for case, rate in growth.items() if rate[0] > 2 * size or rate[1] > 15} == {}


@pytest.mark.needs("torch", "jax")
@pytest.mark.skipif(os.environ.get("INTEROP_PUBLIC_ROUTES") == "1", reason="only a private call tells when")
def test_a_kept_loss_does_not_keep_the_residuals():
    import jax
    import torch

    residuals = []

    def forward(x):
        residual = x * 2
        residuals.append(weakref.ref(residual))
        return x * x, residual

    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(forward, lambda residual, seed: (residual * seed,))
    loss = interop.wrap(square, "jax")(torch.ones(2, requires_grad=True)).sum()
    assert residuals[0]() is not None
    loss.backward()
    assert residuals[0]() is None


@pytest.mark.among(lambda source, target: source.name == "torch" and differentiates(target))
def test_threads(source, target):
    wrapped, barrier = interop.wrap(lambda x: [x * x], target.name), threading.Barrier(3, timeout=60)

    def work(value):
        x = np.full(3, value, np.float32)
        barrier.wait()
        return [source._pull_arrays(wrapped, [x], [x])[1][0] for _ in range(20)]

    with ThreadPoolExecutor(3) as pool:
        for value, gradients in enumerate(pool.map(work, range(3))):
            assert_array_equal(gradients, 2 * value**2)


ONE_CORE = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for name in ("PJRT_NPROC", "NPROC", "TF_NUM_INTEROP_THREADS"):
    os.environ.pop(name, None)
import interop

def wrap(fn, backend):
    return interop.wrap(fn, backend, out=lambda x: x)

square = wrap(lambda x: x * x, "torch")
"""


@on_linux
@pytest.mark.needs("torch", "jax")
def test_jax_on_one_core():
    code = """
import jax, jax.numpy as jnp

def gradient():
    return jax.jit(jax.grad(lambda x: square(x @ x / 300).sum()))(jnp.ones((300, 300)))[0, 0].item()

os.environ["INTEROP_PUBLIC_ROUTES"] = "0"
print(round(gradient()))
os.environ["INTEROP_PUBLIC_ROUTES"] = "1"
try:
    gradient()
except interop.InteropError as error:
    print(error)
"""
    value, advice = run_forked(ONE_CORE + code).splitlines()
    assert value == "4"
    assert "PJRT_NPROC=4" in advice


@on_linux
@pytest.mark.needs("torch", "tensorflow")
def test_tensorflow_on_one_core_imported_after_wrapping():
    code = """
import tensorflow as tf

x = tf.ones((300, 300))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.function(square)(x @ x / 300)
print(round(float(tape.gradient(y, x)[0, 0])))
try:
    tf.function(wrap(wrap(tf.function(lambda x: x @ x + tf.sin(x) @ x), "tensorflow"), "torch"))(x)
except tf.errors.OpError as error:
    print("TF_NUM_INTEROP_THREADS=4" in str(error))
"""
    assert run_isolated(ONE_CORE + code).split() == ["4", "True"]


@pytest.mark.needs("torch", "jax")
def test_torch_compile_is_right_and_silent():
    code = """
        import logging, sys, warnings
        import jax.numpy as jnp
        import interop

        # More functions than torch will recompile one frame for, wrapped before torch is imported.
        functions = [interop.wrap(lambda x, n=n: {"y": jnp.sin(x) * n}, "jax") for n in range(10)]
        import torch
        import torch._dynamo

        logging.getLogger("torch._dynamo").addHandler(logging.StreamHandler(sys.stdout))
        warnings.showwarning = lambda message, *details: print(message)
        for n, fn in enumerate(functions):
            x = torch.ones([2] * (n % 5), requires_grad=True)
            if n < 2:
                model = torch.compile(lambda x: fn(x * 2)["y"] * 3, backend="aot_eager")
            else:
                model = lambda x: torch.compile(fn, backend="eager")(x * 2)["y"] * 3
            model(x).sum().backward()
            torch.testing.assert_close(x.grad, 6 * n * torch.cos(x.detach() * 2))

        @torch.compile(backend="aot_eager")
        def step(x):
            functions[1](x * 2)["y"].sum().backward()

        x = torch.zeros(2, requires_grad=True)
        step(x)
        assert x.grad.tolist() == [2, 2]
        print("done")
    """
    assert run_isolated(code).strip() == "done"


@pytest.mark.needs("torch", "jax")
def test_results_and_gradients_return_to_the_callers_device():
    code = """
        import jax, jax.numpy as jnp, numpy as np
        import interop

        jax.config.update("jax_num_cpu_devices", 2)
        square = interop.wrap(lambda x: x * x, "torch", out=lambda x: x)
        x = jax.device_put(jnp.array([1.0, 2.0]), jax.devices()[1])
        y, pull = jax.vjp(square, x)
        print(y.device.id, pull(x)[0].device.id, pull(x)[0].tolist())
        mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
        sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("x")))
        print(jax.jit(jax.grad(lambda x: square(x).sum()))(sharded).tolist())
    """
    printed = run_forked(code, env={"PJRT_NPROC": "4"})
    assert printed.splitlines() == ["1 1 [2.0, 8.0]", "[2.0, 4.0]"]


@pytest.mark.needs("paddle", "jax")
def test_paddle_to_static_breaks_its_graph():
    code = """
        import interop, paddle

        square = interop.wrap(lambda x: x * x, "jax")
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        paddle.jit.to_static(lambda x: square(x * 2) * 3, full_graph=False)(x).sum().backward()
        print(x.grad.tolist())
    """
    assert run_forked(code).strip() == "[24.0, 48.0]"


@pytest.mark.needs("paddle", "torch")
@pytest.mark.parametrize("modules", ["torch._dynamo, paddle", "paddle, torch._dynamo"])
def test_two_compilers_in_either_order(modules):
    code = f"""
        import importlib, warnings
        import interop, numpy as np

        for name in {modules.split(", ")}:
            importlib.import_module(name)
            square = interop.wrap(np.square, "numpy")
        import paddle, torch

        warnings.simplefilter("error", UserWarning)
        print(torch.compile(lambda x: square(x * 2), backend="eager")(torch.ones(1)).item())
        print(paddle.jit.to_static(lambda x: square(x * 2), full_graph=False)(paddle.ones(1)).item())
    """
    assert run_isolated(code).split() == ["4.0", "4.0"]


@pytest.mark.needs("jax", "tensorflow")
def test_nothing_starts_before_the_first_call():
    code = """
        import sys
        import numpy as np, pytest
        import interop

        early = interop.wrap(lambda x: x + 1, "jax")
        assert "jax" not in sys.modules
        with pytest.raises(interop.InteropError, match="not a backend"):
            interop.wrap(abs, "jaxx")
        import jax, tensorflow as tf

        late = [interop.wrap(abs, target) for target in (jax, tf, "tensorflow", interop.Spec("jax"))]
        list(interop.batches(np.ones(2), 1, workers=1))
        jax.config.update("jax_num_cpu_devices", 3)
        tf.config.threading.set_intra_op_parallelism_threads(1)
        assert [fn(np.ones(1, np.float32)).tolist() for fn in (early, *late)] == [[2], *[[1]] * 4]
        assert jax.device_count("cpu") == 3
    """
    run_isolated(code)
