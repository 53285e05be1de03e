"""What `transfer` and `compare` leave alone, what they accept, and what they refuse."""

import copy
import pickle

import numpy as np
import pytest
from builders import NAMES, RING, assert_same_outputs, between, needs, normal, quiet, refusal

import interop

pytestmark = quiet
X, IMAGE = normal(3, 4), normal(2, 5, 5, 3)
torch_only = needs("torch")
within = between(*((name, name) for name in NAMES))


def small_net(f, rate=0.5):
    steps = f.convolution(3, 4, 3), f.batch_norm(4, 1e-5), f.relu, f.dropout(rate), f.flatten, f.linear(36, 2)
    return f.chain(f.image(IMAGE), *steps)


def two_layers(f, *more):
    return f.chain(X, f.linear(4, 4), f.relu, f.linear(4, 4), *more)


def attributes(model):
    modules = [model, *(x for x in vars(model).values() if hasattr(x, "__dict__"))]
    modules += [*getattr(model, "_modules", {}).values(), *getattr(model, "_sub_layers", {}).values()]
    flags = ("training", "deterministic", "use_running_average")
    return [(type(m), sorted(vars(m)), [vars(m).get(flag) for flag in flags]) for m in modules]


@between(*RING)
def test_both_models_keep_their_modes_and_attributes_and_the_source_its_state(ours, theirs):
    source, target = small_net(ours), small_net(theirs)
    before = ours.state(source), attributes(source), attributes(target)
    interop.transfer(source, target, ours.image(IMAGE))
    assert (ours.state(source), attributes(source), attributes(target)) == before
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@between(*RING)
def test_compare_changes_neither(ours, theirs):
    source, target = small_net(ours), small_net(theirs)
    before = ours.state(source), theirs.state(target)
    assert interop.compare(source, target, ours.image(IMAGE)).first == "layer0"
    assert (ours.state(source), theirs.state(target)) == before


@torch_only
def test_mixed_modes_gradients_and_the_random_state_are_kept(ours):
    torch, source, target = ours.ops, small_net(ours), small_net(ours)
    source.layer1.eval()
    target.layer0.weight.requires_grad_(False)
    target.layer5.bias.grad = torch.ones(2)
    random_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()
    interop.transfer(source, target, ours.image(IMAGE))
    assert [layer.training for layer in source.children()] == [True, False, True, True]
    assert [x.requires_grad for x in target.parameters()] == [False, *[True] * 5]
    assert target.layer5.bias.grad.tolist() == [1, 1]
    assert torch.equal(torch.get_rng_state(), random_state)
    assert np.array_equal(np.random.get_state()[1], numpy_state)
    assert pickle.loads(pickle.dumps(source.layer0)).weight.shape == source.layer0.weight.shape


@torch_only
def test_a_buffer_that_a_run_updates_is_put_back(ours):
    def counting(m, x):
        m.calls += 1
        m.seen = len(x)
        return m.layer(x)

    source, target = (ours.model(counting, layer=ours.linear(4, 4)) for _ in "st")
    source.register_buffer("calls", ours.ops.tensor(5))
    target.register_buffer("calls", ours.ops.tensor(0))
    interop.transfer(source, target, X)
    assert (source.calls.item(), target.calls.item(), hasattr(source, "seen")) == (5, 5, False)


@between(("paddle", "torch"), ("torch", "paddle"))
def test_an_optimizer_made_before_trains_the_target_and_not_the_source(ours, theirs):
    source, target = two_layers(ours), two_layers(theirs)
    parameters = list(target.parameters())
    is_torch = theirs.backend == "torch"
    optimizer = (
        theirs.ops.optim.SGD(parameters, 0.1) if is_torch else theirs.ops.optimizer.SGD(0.1, parameters)
    )
    interop.transfer(source, target, X)
    assert all(a is b for a, b in zip(target.parameters(), parameters, strict=True))
    before = ours.state(source), theirs.state(target)
    target(theirs.tensor(X)).sum().backward()
    optimizer.step()
    assert ours.state(source) == before[0]
    assert theirs.state(target) != before[1]


@between(*(("torch", name) for name in NAMES))
def test_training_the_source_afterwards_leaves_the_target_alone(ours, theirs):
    source, target = two_layers(ours), two_layers(theirs)
    interop.transfer(source, target, X)
    before = theirs.state(target)
    for weight in source.parameters():
        weight.data.add_(1)
    assert theirs.state(target) == before


@between(*(("flax", name) for name in NAMES))
def test_a_snapshot_of_the_target_from_before_does_not_change(ours, theirs):
    target = two_layers(theirs)
    snapshot = interop.to([x for _, x in theirs.named(target)], "jax")
    before = [np.array(x) for x in snapshot]
    interop.transfer(two_layers(ours), target, X)
    assert all(map(np.array_equal, snapshot, before))


@torch_only
def test_a_target_that_shared_the_sources_memory_gets_its_own(ours):
    source, target = two_layers(ours), two_layers(ours)
    target.layer0.weight.data = source.layer2.weight.data
    before = ours.state(source)
    interop.transfer(source, target, X)
    assert ours.state(source) == before == ours.state(target)
    assert target.layer0.weight.data_ptr() != source.layer2.weight.data_ptr()


@within
def test_a_layer_in_both_models_is_refused(ours, theirs):
    source = two_layers(ours)
    refusal(
        ours,
        source,
        ours.chain(X, source.layer2, ours.relu, ours.linear(4, 4)),
        X,
        "also a weight of the source",
    )
    assert interop.compare(source, source, X).ok


@torch_only
def test_a_pending_backward_pass_of_the_target_raises(ours):
    source, target = two_layers(ours), two_layers(ours)
    loss = target(ours.tensor(X)).sum()
    interop.transfer(source, target, X)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@between(*RING)
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_the_target_is_put_back_when_its_own_code_raises_midway(ours, theirs, error):
    budget = [np.inf]

    def failing(x):
        budget[0] -= 1
        if budget[0] < 0:
            raise error("stop")
        return x

    source, target = two_layers(ours), two_layers(theirs, failing)
    before, budget[0] = (theirs.state(target), attributes(target)), 1
    with pytest.raises(interop.InteropError if error is RuntimeError else error, match="stop"):
        interop.transfer(source, target, X)
    assert (theirs.state(target), attributes(target)) == before


@torch_only
@pytest.mark.parametrize("source_dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_the_target_keeps_its_dtype(ours, source_dtype, dtype):
    source, target = (two_layers(ours).to(getattr(ours.ops, name)) for name in (source_dtype, dtype))
    interop.transfer(source, target, X)
    for found, given in zip(target.parameters(), source.parameters(), strict=True):
        assert found.dtype == getattr(ours.ops, dtype)
        assert ours.ops.equal(found, given.to(found.dtype))


@between(("torch", "keras"))
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float16"])
def test_keras_keeps_its_policy(ours, theirs, policy):
    source = ours.chain(X, ours.linear(4, 4))
    target = theirs.chain(X, theirs.nn.Dense(4, dtype=policy))
    dtype = target.weights[0].dtype
    interop.transfer(source, target, X)
    assert np.array_equal(target.layer0.kernel.numpy(), source.layer0.weight.detach().numpy().T.astype(dtype))


@torch_only
def test_the_tolerance_suits_the_dtype(ours):
    def pair(dtype):
        return two_layers(ours).to(dtype), two_layers(ours, lambda x: x * 1.00001).to(dtype)

    assert interop.transfer(*pair(ours.ops.float32), X).ok
    refusal(ours, *pair(ours.ops.float64), X, "differs")
    refusal(ours, *pair(ours.ops.float32), X, "differs", rtol=1e-6)
    assert interop.transfer(*pair(ours.ops.float64), X, atol=1e-3).ok


@torch_only
def test_a_weight_that_overflows_the_targets_dtype_is_refused(ours):
    source, target = two_layers(ours), two_layers(ours).half()
    source.layer0.weight.data[0, 0] = 1e6
    refusal(ours, source, target, X, "layer0.weight is float16, and the source's values are too large")


@torch_only
def test_a_masks_fill_stays_finite_in_a_narrower_dtype(ours):
    def build(dtype):
        model = ours.model(lambda m, x: (m.a(x) + m.mask).softmax(-1), a=ours.linear(4, 4)).to(dtype)
        model.register_buffer("mask", ours.ops.full((3, 4), ours.ops.finfo(dtype).min, dtype=dtype).triu(1))
        return model

    target = build(ours.ops.float16)
    interop.transfer(build(ours.ops.float32), target, X)
    assert ours.ops.equal(target.mask, build(ours.ops.float16).mask)


@between(("torch", "paddle"), ("flax", "torch"))
@pytest.mark.parametrize("given", [lambda x, y: (x, y), lambda x, y: {"y": y, "x": x}], ids=["tuple", "dict"])
def test_inputs_may_be_positional_or_named(ours, theirs, given):
    source, target = (f.model(lambda m, x, y: m.a(x) - y, a=f.linear(4, 4)) for f in (ours, theirs))
    x, y = ours.tensor(X), normal(3, 4)
    interop.transfer(source, target, given(x, y))
    np.testing.assert_allclose(theirs.output(target, y, X), ours.output(source, y, X), atol=1e-5)


@between(("torch", "flax"))
def test_target_inputs_may_have_another_layout(ours, theirs):
    source = ours.model(lambda m, x: m.lstm(x)[0], lstm=ours.nn.LSTM(4, 5))
    target = theirs.chain(None, theirs.nn.RNN(theirs.nn.OptimizedLSTMCell(4, 5, rngs=theirs.rngs)))
    x = normal(6, 2, 4)
    interop.transfer(source, target, x, target_inputs=x.swapaxes(0, 1))
    np.testing.assert_allclose(
        theirs.output(target, -x.swapaxes(0, 1)).swapaxes(0, 1), ours.output(source, -x), atol=1e-5
    )


@torch_only
def test_a_model_that_writes_to_its_input_leaves_the_example_alone(ours):
    source, target = (
        ours.chain(X, ours.nn.ReLU(inplace=True), ours.linear(4, 4), ours.nn.ReLU(inplace=True)) for _ in "st"
    )
    x = ours.tensor(X)
    assert interop.transfer(source, target, x).ok
    assert np.array_equal(x, X)


@torch_only
def test_every_output_is_compared(ours):
    def build(factor):
        return ours.model(lambda m, x: {"a": m.a(x), "b": [x * factor]}, a=ours.linear(4, 4))

    assert interop.transfer(build(1), build(1), X).ok
    refusal(ours, build(1), build(2), X, r"output\['b'\]\[0\] differs")
    refusal(ours, build(1), ours.chain(X, ours.linear(4, 4)), X, "returns 2 tensors, and the target 1")


@between(("torch", "keras"), ("keras", "torch"))
def test_a_functional_keras_model_with_two_inputs(ours, theirs):
    def build(f):
        if f.backend == "torch" and not hasattr(f, "keras"):
            return f.model(lambda m, x, y: m.b(m.a(x).relu() + y), a=f.linear(4, 4), b=f.linear(4, 2))
        x, y = f.keras.Input((4,)), f.keras.Input((4,))
        return f.keras.Model([x, y], f.nn.Dense(2, name="head")(f.nn.Dense(4, "relu")(x) + y))

    source, target = build(ours), build(theirs)
    interop.transfer(source, target, (X, -X))
    outputs = [
        m([-X, X]) if hasattr(m, "layers") else m(*map(f.tensor, (-X, X)))
        for f, m in ((ours, source), (theirs, target))
    ]
    interop.testing.assert_close(*outputs, atol=1e-5)


@between(("torch", "flax"))
def test_a_flax_model_may_be_compiled_before_and_within(ours, theirs):
    nnx, source = theirs.nn, two_layers(ours)
    inner = nnx.jit(lambda layer, x: layer(x))
    target = theirs.model(
        lambda m, x: inner(m.b, nnx.relu(m.a(x))), a=theirs.linear(4, 4), b=theirs.linear(4, 4)
    )
    compiled = nnx.jit(lambda model, x: model(x))
    compiled(target, X)
    interop.transfer(source, target, X)
    np.testing.assert_allclose(compiled(target, -X), ours.output(source, -X), atol=1e-5)


@between(("torch", "keras"))
def test_keras_predicts_with_the_new_weights(ours, theirs):
    source, layers = two_layers(ours), theirs.nn
    target = theirs.keras.Sequential([theirs.keras.Input((4,)), layers.Dense(4, "relu"), layers.Dense(4)])
    target.predict(X, verbose=0)
    interop.transfer(source, target, X)
    np.testing.assert_allclose(target.predict(-X, verbose=0), ours.output(source, -X), atol=1e-5)


@between(("keras", "keras"))
def test_keras_normalization_uses_its_new_statistics(ours, theirs):
    def build(scale, *more):
        layer = ours.nn.Normalization()
        layer.adapt(X * scale + scale)
        return ours.keras.Sequential([ours.keras.Input((4,)), layer, *more])

    source, target, other = build(1), build(3), build(3, ours.nn.ReLU())
    before = ours.output(other, X)
    interop.transfer(source, target, X)
    assert_same_outputs(ours, source, theirs, target, -X)
    refusal(theirs, source, other, X, "differs")
    assert np.array_equal(ours.output(other, X), before)


@between(("torch", "keras"))
def test_a_tensor_that_is_given_twice_stays_one(ours, theirs):
    x = normal(2, 3, 4)  # Keras takes the value before the key, and torch after it
    source, target = ours.nn.MultiheadAttention(4, 2, batch_first=True), theirs.nn.MultiHeadAttention(2, 2)
    target(x, x)
    assert interop.transfer(source, target, (x, x, x)).ok


@torch_only
def test_weight_normalisation_goes_to_the_same(ours):
    source, target = (
        ours.chain(X, ours.nn.utils.parametrizations.weight_norm(ours.linear(4, 5))) for _ in "st"
    )
    interop.transfer(source, target, X)
    assert ours.state(source) == ours.state(target)


@torch_only
def test_a_deep_model_needs_no_recursion(ours):
    source = ours.nn.Sequential(*(ours.nn.LayerNorm(4) for _ in range(1200)))
    target = copy.deepcopy(source)
    source[1100].weight.data += 1
    assert interop.compare(source, target, X).first == "1100"


@torch_only
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": {"weight": X}}, "source is a dict, which is not a model"),
        ({"target": "paddle"}, "target is a str, which is not a model"),
        ({"inputs": None}, "holds no tensor"),
        ({"inputs": normal(3, 5)}, r"source failed on the example \(\[3, 5\]\)"),
        ({"inputs": normal(0, 4)}, "no numbers"),
        ({"inputs": X * np.nan}, "only NaN"),
        ({"target_inputs": normal(3, 5)}, "target failed"),
        ({"rtol": -1}, "not a tolerance"),
        ({"atol": float("nan")}, "not a tolerance"),
    ],
)
@pytest.mark.parametrize("function", [interop.transfer, interop.compare])
def test_bad_arguments_are_refused(ours, function, change, message):
    arguments = {"source": two_layers(ours), "target": two_layers(ours), "inputs": X}
    before = ours.state(arguments["target"])
    with pytest.raises(interop.InteropError, match=message):
        function(**arguments | change)
    assert ours.state(arguments["target"]) == before


@torch_only
def test_a_torch_model_with_no_values_is_refused(ours):
    for target in (two_layers(ours).to("meta"), ours.nn.LazyLinear(4)):
        with pytest.raises(interop.InteropError, match=r"target's .*weight.*no values yet"):
            interop.transfer(two_layers(ours), target, X)


@between(("torch", "keras"))
def test_a_keras_model_that_is_not_built_is_refused(ours, theirs):
    target = theirs.keras.Sequential([theirs.nn.Dense(4)])
    with pytest.raises(interop.InteropError, match="not built. Call the model once"):
        interop.transfer(ours.chain(X, ours.linear(4, 4)), target, X)
    assert not target.built
