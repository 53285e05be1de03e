"""What real torch and Paddle modules do, at weights other than their own."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest

import interop
from interop.testing import assert_close

X = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit)")]
needs_jax, needs_paddle = pytest.mark.needs("jax"), pytest.mark.needs("paddle")
GLOBAL = {}


def module_of(forward, base=None, **attributes):
    """A module with two layers, `a` and `b`. An attribute may be a function of the module."""
    import torch

    nn = base or torch.nn
    module = type("Net", (getattr(nn, "Layer", None) or nn.Module,), {"forward": forward})()
    module.a, module.b = nn.Linear(3, 3), nn.Linear(3, 3)
    for name, value in attributes.items():
        setattr(module, name, value(module) if callable(value) else value)
    return module


def moved(params):
    random = np.random.default_rng(1)
    return {
        k: x + random.normal(size=x.shape).astype(x.dtype) for k, x in interop.to(params, "numpy").items()
    }


def contents(module):
    """The identity of every attribute, and the values of the tensors."""
    parts = module.modules() if hasattr(module, "zero_grad") else module.sublayers(True)
    held = [{k: (id(v), repr(v)) for k, v in vars(part).items()} for part in parts]
    return held, [weight.grad for weight in module.parameters()]


def from_jax(apply, weights, state):
    import jax

    return jax.grad(lambda w: (apply(w, interop.to(state, "jax"), X)[0] ** 2).sum())(
        interop.to(weights, "jax")
    )


def from_torch(apply, weights, state):
    leaves = {name: x.requires_grad_() for name, x in interop.to(weights, "torch", copy=True).items()}
    result = apply(leaves, interop.to(state, "torch"), interop.to(X, "torch", copy=True))[0]
    (result**2).sum().backward()
    return {name: x.grad for name, x in leaves.items()}


def native(module, weights):
    """It overwrites the module's weights."""
    home = interop.backend_of(next(iter(module.parameters())))
    named = dict(module.named_parameters())
    for name, x in weights.items():
        interop.to(named[name].detach(), "numpy", copy=False)[...] = x
    (module(interop.to(X, home, copy=True)) ** 2).sum().backward()
    return {name: named[name].grad for name in weights}


def checkpointed(reentrant):
    import torch
    from torch.utils.checkpoint import checkpoint

    def forward(self, x):
        x = self.a(x)
        for _ in range(2):
            x = checkpoint(lambda h: torch.dropout(self.b(h).tanh(), 0.3, True), x, use_reentrant=reentrant)
        return x

    return module_of(forward)


def checkpointed_after_a_frozen_layer():
    from torch.utils.checkpoint import checkpoint

    module = module_of(lambda self, x: checkpoint(self.b, self.a(x).requires_grad_(), use_reentrant=True))
    module.a.requires_grad_(False)
    return module


def used_twice():
    from torch import nn

    layer = nn.Linear(3, 3)
    return nn.Sequential(layer, nn.Tanh(), layer)


def normalised(kind):
    from torch import nn

    function = getattr(nn.utils.parametrizations if kind.startswith("new ") else nn.utils, kind.split()[-1])
    return nn.Sequential(function(nn.Linear(3, 3)), nn.Tanh())


def with_a_hook():
    module = module_of(lambda self, x: self.a(x))
    module.a.register_forward_hook(lambda layer, inputs, y: module.b(y))
    return module


def through_a_global():
    GLOBAL["net"] = module_of(lambda self, x: self.a(x))
    GLOBAL["net"].register_forward_hook(lambda layer, inputs, y: GLOBAL["net"].b(y))
    return GLOBAL["net"]


def keeping_its_output():
    def forward(self, x):
        self.last, self.calls = self.b(self.a(x)), self.calls + 1
        return self.last

    return module_of(forward, calls=0)


def recurrent():
    from torch import nn

    return module_of(lambda self, x: self.lstm(self.b(self.a(x)))[0], lstm=lambda _: nn.LSTM(3, 2))


TORCH = {
    "checkpoint": lambda: checkpointed(False),
    "reentrant checkpoint": lambda: checkpointed(True),
    "checkpoint after a frozen layer": checkpointed_after_a_frozen_layer,
    "used twice": used_twice,
    "plain list": lambda: module_of(
        lambda self, x: self.a(x) @ self.held[0]["w"] + self.b.bias, held=lambda m: [{"w": m.b.weight}]
    ),
    "bound method": lambda: module_of(lambda self, x: self.step(self.a(x)), step=lambda m: m.b.forward),
    "closure": lambda: module_of(lambda self, x: self.step(x), step=lambda m: lambda x: m.b(m.a(x))),
    "hook": with_a_hook,
    "global": through_a_global,
    "kept output": keeping_its_output,
    "recurrent": recurrent,
    **{
        kind: lambda kind=kind: normalised(kind)
        for kind in ("weight_norm", "spectral_norm", "new weight_norm", "new spectral_norm")
    },
}


@pytest.mark.parametrize("caller", [pytest.param(from_jax, marks=needs_jax), from_torch])
@pytest.mark.parametrize("name", TORCH)
def test_a_torch_module(name, caller):
    import torch

    module = TORCH[name]()
    before = contents(module)
    apply, params, state = interop.functional(module)
    torch.manual_seed(0)
    found = caller(apply, moved(params), state)
    assert contents(module) == before
    torch.manual_seed(0)
    assert_close(dict(found), native(module, moved(params)), rtol=1e-4, atol=1e-4)


def recomputed(reentrant):
    import paddle
    from paddle.distributed.fleet.utils import recompute

    def forward(self, x):
        x = self.a(x)
        for _ in range(2):
            x = recompute(lambda h: self.drop(self.b(h).tanh()), x, use_reentrant=reentrant)
        return self.b(x)

    return module_of(forward, paddle.nn, drop=lambda _: paddle.nn.Dropout(0.3))


def paddle_module(name):
    from paddle import nn

    if "recompute" in name:
        return recomputed("reentrant" in name)
    layer = nn.Linear(3, 3)
    if name == "used twice":
        return nn.Sequential(layer, nn.Tanh(), layer)
    return nn.Sequential(getattr(nn.utils, name)(layer), nn.Tanh())


@needs_paddle
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name", ["recompute", "reentrant recompute", "used twice", "weight_norm", "spectral_norm"]
)
def test_a_paddle_layer(name):
    import paddle

    module = paddle_module(name)
    before = contents(module)
    apply, params, state = interop.functional(module)
    paddle.seed(0)
    found = from_torch(apply, moved(params), state)
    assert contents(module) == before
    paddle.seed(0)
    assert_close(found, native(module, moved(params)), rtol=1e-4, atol=1e-4)


@needs_paddle
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_second_backward_pass_through_paddles_recompute(reentrant):
    import torch

    apply, params, state = interop.functional(recomputed(reentrant))
    params = {name: x.requires_grad_() for name, x in interop.to(params, "torch").items()}
    total = apply(params, state, torch.tensor(X))[0].sum()
    first, second = (torch.autograd.grad(total, list(params.values()), retain_graph=True) for _ in range(2))
    assert_close(first, second)


@needs_jax
def test_threads_share_a_module():
    module = checkpointed(False).eval()
    module.forward = lambda x: module.b(module.a(x).tanh())
    _, params, state = interop.functional(module)
    cases = [{name: x * scale for name, x in moved(params).items()} for scale in (1, 2)]
    expected, before, found = (
        [from_jax(interop.functional(module)[0], w, state) for w in cases],
        contents(module),
        [],
    )

    def work(index):
        apply = interop.functional(module)[0]
        found.extend((index, from_jax(apply, cases[index], state)) for _ in range(15))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert contents(module) == before
    assert_close([gradients for _, gradients in found], [expected[index] for index, _ in found])
    assert len(found) == 30


def remembering(self, x):
    self.h = (self.a(x) + self.h).detach()
    return self.h


def warming_up(self, x):
    self.step += 1
    return self.a(x) * (self.step > 100)


def averaging(self, x):
    self.mean.data.lerp_(x.mean(0), 0.1)
    return self.a(x)


def clipping(self, x):
    self.a.weight.data.clamp_(-1, 1)
    return self.a(x)


def failing(self, x):
    self.a.bias = self.h = None
    raise KeyError("mine")


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (remembering, r"keeps state in Net\.h .* buffer"),
        (warming_up, r"keeps state in Net\.step"),
        (averaging, r"keeps state in Net\.mean"),
        (clipping, r"changed its trainable weight a\.weight"),
        (lambda self, x: x @ self.view, r"used its own b\.weight"),
        (failing, "mine"),
    ],
)
def test_what_cannot_be_returned_is_refused(forward, message):
    import torch

    module = module_of(forward, h=0.0, step=0, mean=torch.zeros(3), view=lambda m: m.b.weight.T)
    before = contents(module)
    apply, params, state = interop.functional(module)
    for _ in range(2):
        with pytest.raises((interop.InteropError, KeyError), match=message):
            from_torch(apply, moved(params), state)
    assert contents(module) == before


def test_a_reassigned_buffer_is_returned_and_the_modules_own_weights_may_be_given():
    import torch

    module = module_of(remembering)
    module.register_buffer("h", torch.zeros(4, 3))
    apply, _, state = interop.functional(module)
    direct, x = copy.deepcopy(module), torch.tensor(X)
    for _ in range(2):
        result, state = apply(dict(module.named_parameters()), state, module.b(x))
        assert_close([result, state["h"]], [direct(module.b(x))] * 2)


def test_within_torchs_own_transforms():
    import torch

    module = TORCH["weight_norm"]()
    apply, params, state = interop.functional(module)
    each = torch.vmap(torch.func.grad(lambda w, x: (apply(w, state, x)[0] ** 2).sum()), (None, 0))
    found = each(interop.to(moved(params), "torch"), torch.tensor(X))
    assert_close({k: g.sum(0) for k, g in found.items()}, native(module, moved(params)), rtol=1e-4, atol=1e-5)


@needs_jax
def test_a_module_that_keeps_its_output_does_not_leak():
    from torch.utils.checkpoint import checkpoint

    outputs = []

    def forward(self, x):
        self.last = checkpoint(lambda h: self.b(h), self.a(x), use_reentrant=True)
        GLOBAL["outputs"].append(weakref.ref(self.last))
        return self.last

    GLOBAL["outputs"] = outputs
    apply, params, state = interop.functional(module_of(forward))
    for _ in range(3):
        from_jax(apply, params, state)
    gc.collect()
    assert [output() for output in outputs] == [None] * len(outputs) != []


def test_a_compiled_module_is_refused():
    import torch

    apply, params, state = interop.functional(torch.jit.script(torch.nn.Linear(3, 3)))
    with pytest.raises(interop.InteropError, match="compiled from"):
        apply(params, state, X)


def test_a_method_of_a_module_warns_as_the_module_does():
    import functools

    module = used_twice()
    for fn in (module.forward, module.__call__, functools.partial(module, X)):
        with pytest.warns(interop.UnconvertedWarning, match="Sequential get no gradient"):
            interop.wrap(fn, "torch")
