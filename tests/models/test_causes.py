"""Each mistake that loads with no error is mended, or named with its layer and both values."""

import numpy as np
import pytest
from builders import RING, assert_same_outputs, between, framework, needs, normal, quiet, refusal

import interop

pytestmark = quiet
X, IMAGE = normal(3, 8), normal(2, 8, 8, 4)
IDS = np.array([[1, 5, 2], [4, 3, 3]], np.int32)
to_channels_last = between(("torch", "keras"), ("paddle", "flax"))


@between(("torch", "keras"), ("paddle", "flax"), ("flax", "torch"), ("keras", "paddle"))
@pytest.mark.parametrize("scale", [1, 1000])
def test_another_default_epsilon_is_named_however_little_it_shows(ours, theirs, scale):
    source, target = (f.chain(X, f.linear(8, 8), f.layer_norm(8), f.linear(8, 2)) for f in (ours, theirs))
    defaults = {"Torch": "1e-05", "Paddle": "1e-05", "Keras": "0.001", "Flax": "1e-06"}
    one, other = (defaults[type(f).__name__] for f in (ours, theirs))
    message = f"is layer1.*epsilon is {one} in the source and {other} in the target"
    assert refusal(theirs, source, target, X * scale, message).comparison.first == "layer1"


@between(("torch", "flax"))
def test_a_tolerance_of_the_callers_allows_another_epsilon(ours, theirs):
    source, target = (f.chain(X, f.layer_norm(8)) for f in (ours, theirs))
    assert "Within the tolerance, epsilon" in str(interop.transfer(source, target, X, rtol=1e-3))


@between(("torch", "keras"))
def test_batch_norms_epsilon_is_refused_and_its_momentum_is_listed(ours, theirs):
    source, target = ours.chain(None, ours.batch_norm(4)), theirs.chain(IMAGE, theirs.batch_norm(4))
    refusal(theirs, source, target, ours.image(IMAGE), "epsilon is 1e-05 in the source and 0.001")
    target.layer0.epsilon = 1e-5
    text = str(interop.transfer(source, target, ours.image(IMAGE)))
    assert (
        "In training, momentum is 0.1 (0.9 as the others count) in the source and 0.99 in the target" in text
    )


@between(("torch", "paddle"))
def test_momentums_that_mean_the_same_are_not_listed(ours, theirs):
    source, target = (f.chain(None, f.batch_norm(4)) for f in (ours, theirs))
    assert "momentum" not in str(interop.transfer(source, target, ours.image(IMAGE)))


@between(*RING)
def test_another_dropout_rate_is_listed(ours, theirs):
    source, target = (f.chain(X, f.linear(8, 8), f.dropout(rate)) for f, rate in ((ours, 0.1), (theirs, 0.3)))
    assert "dropout rate is 0.1 in the source and 0.3" in str(interop.transfer(source, target, X))


@between(("torch", "flax"), ("flax", "keras"), ("paddle", "flax"))
@pytest.mark.parametrize("is_last", [False, True])
def test_the_form_of_gelu_is_named(ours, theirs, is_last):
    source, target = (
        f.chain(X, f.linear(8, 8), f.gelu, *([] if is_last else [f.linear(8, 2)])) for f in (ours, theirs)
    )
    error = refusal(theirs, source, target, X, "exact GELU")
    assert "tanh form" in str(error)


@needs("torch")
def test_an_activation_that_is_a_layer_is_the_first_that_differs(ours):
    source, target = (
        ours.chain(X, ours.linear(8, 8), act(), ours.linear(8, 2)) for act in (ours.nn.ReLU, ours.nn.SiLU)
    )
    assert refusal(ours, source, target, X, "ReLU in the source and SiLU").comparison.first == "layer1"


@to_channels_last
@pytest.mark.parametrize("side", [8, 7])
def test_same_padding_at_stride_two_is_named_even_at_a_size_that_hides_it(ours, theirs, side):
    image = normal(2, side, side, 4)
    source = ours.chain(None, ours.convolution(4, 4, 3, 2, 1))
    target = theirs.chain(image, theirs.convolution(4, 4, 3, 2, "same"))
    refusal(theirs, source, target, ours.image(image), "layer0.*padding is 1 in the source and 'same'")


@to_channels_last
def test_same_padding_at_stride_one_is_the_same(ours, theirs):
    source = ours.chain(None, ours.convolution(4, 4, 3, 1, 1))
    target = theirs.chain(IMAGE, theirs.convolution(4, 4, 3, 1, "same"))
    assert "padding" not in str(interop.transfer(source, target, ours.image(IMAGE)))
    assert_same_outputs(ours, source, theirs, target, normal(1, 5, 6, 4), is_image=True)


@between(("torch", "keras"))
def test_a_pools_padding_is_named(ours, theirs):
    source = ours.chain(
        None, ours.convolution(4, 4, 1), ours.nn.MaxPool2d(3, 2, 1), ours.convolution(4, 4, 1)
    )
    pool = theirs.nn.MaxPooling2D(3, 2, "same")
    target = theirs.chain(IMAGE, theirs.convolution(4, 4, 1), pool, theirs.convolution(4, 4, 1))
    error = refusal(theirs, source, target, ours.image(IMAGE), "padding is 1 in the source and 'same'")
    assert error.comparison.first == "layer1"


@between(("paddle", "torch"), ("paddle", "keras"))
def test_paddles_padding_row_becomes_zeros(ours, theirs):
    source = ours.chain(IDS, ours.embedding(6, 4, padding_idx=0))
    target = theirs.chain(IDS, theirs.embedding(6, 4))
    interop.transfer(source, target, IDS)
    assert_same_outputs(ours, source, theirs, target, np.arange(6)[None])


@between(("torch", "paddle"))
def test_paddles_padding_idx_is_named_where_the_row_is_not_zero(ours, theirs):
    source, target = (f.chain(IDS, f.embedding(6, 4, padding_idx=0)) for f in (ours, theirs))
    refusal(theirs, source, target, IDS, "padding_idx.*row 0 of the source's weight is not zero")
    source.layer0.weight.data[0] = 0
    interop.transfer(source, target, IDS)
    assert_same_outputs(ours, source, theirs, target, np.arange(6)[None])


def torch_gru():
    f = framework("torch")
    return f.model(lambda m, x: m.gru(x)[0], gru=f.nn.GRU(4, 4, batch_first=True))


@between(("torch", "flax"))
def test_flaxs_gru_lacks_a_bias_and_the_remedy_adds_it(ours, theirs):
    x, source, nnx = normal(2, 5, 4), torch_gru(), theirs.nn
    cell = nnx.GRUCell(4, 4, rngs=theirs.rngs)
    target = theirs.chain(x, nnx.RNN(cell))
    refusal(
        theirs, source, target, x, r"hidden bias in its gate n.*cell.dense_h = nnx.Linear\(size, 3 \* size"
    )
    source.gru.bias_hh_l0.data[8:] = 0
    interop.transfer(source, target, x)
    assert_same_outputs(ours, source, theirs, target, normal(2, 5, 4))


@between(("torch", "keras"))
def test_keras_older_gru_is_named(ours, theirs):
    x = normal(2, 5, 4)
    target = theirs.chain(x, theirs.nn.GRU(4, reset_after=False, return_sequences=True))
    refusal(theirs, torch_gru(), target, x, "reset_after is True in the source and False")


@between(("torch", "paddle"))
def test_a_sequence_on_another_axis_is_named(ours, theirs):
    source = ours.model(lambda m, x: m.lstm(x)[0], lstm=ours.nn.LSTM(4, 4))
    target = theirs.model(lambda m, x: m.lstm(x)[0], lstm=theirs.nn.LSTM(4, 4))
    refusal(theirs, source, target, normal(3, 3, 4), "time_major is True in the source and False")


@between(("torch", "paddle"))
def test_another_number_of_heads_is_named(ours, theirs):
    source = ours.model(
        lambda m, x: m.mix(x, x, x)[0], mix=ours.nn.MultiheadAttention(8, 2, batch_first=True)
    )
    target = theirs.chain(None, theirs.nn.MultiHeadAttention(8, 4))
    refusal(theirs, source, target, normal(2, 3, 8), "is mix.*heads is 2 in the source and 4")


@needs("torch")
def test_code_between_layers_is_blamed_at_the_next_one(ours):
    source, target = (
        ours.chain(X, ours.linear(8, 8), step, ours.linear(8, 8))
        for step in (lambda x: x, lambda x: x * 1.01)
    )
    assert refusal(ours, source, target, X, "in the code between").comparison.first == "layer2"


@needs("torch")
@pytest.mark.parametrize("example", [np.zeros_like(X), np.ones_like(X)], ids=["zeros", "ones"])
def test_an_example_that_hides_a_mistake_is_not_the_only_one(ours, example):
    source = ours.chain(X, ours.linear(8, 8, False))
    target = ours.chain(X, lambda x: x.flip(0), ours.linear(8, 8, False))
    refusal(ours, source, target, example, "random inputs")


@needs("torch")
def test_a_faint_example_is_not_the_only_one(ours):
    source, target = (ours.chain(X, step, ours.linear(8, 8)) for step in (ours.nn.Identity(), ours.nn.Tanh()))
    refusal(ours, source, target, X * 1e-4, "random inputs")


@between(("torch", "keras"))
def test_a_sequence_of_one_step_is_not_the_only_one(ours, theirs):
    x, mix = normal(2, 1, 8), ours.nn.MultiheadAttention(8, 2, batch_first=True)
    source = ours.model(lambda m, x: m.mix(x, x, x)[0], mix=mix)
    target = theirs.model(
        lambda m, x: m.mix(x, x, use_causal_mask=True), x, mix=theirs.nn.MultiHeadAttention(2, 4)
    )
    refusal(theirs, source, target, x, "its mask.*On a longer sequence")


@between(("torch", "keras"))
def test_a_final_softmax_is_named(ours, theirs):
    source, target = ours.chain(X, ours.linear(8, 8)), theirs.chain(X, theirs.nn.Dense(8, "softmax"))
    refusal(theirs, source, target, X, "Only the target's adds up to 1")


@needs("torch")
def test_a_model_that_is_random_in_inference_is_named(ours):
    source, target = (
        ours.chain(X, ours.linear(8, 8)),
        ours.chain(X, ours.linear(8, 8), ours.nn.functional.dropout),
    )
    refusal(ours, source, target, X, "target gives other outputs each time")


@needs("torch")
def test_a_nan_is_a_difference(ours):
    source, target = (
        ours.chain(X, ours.linear(8, 8), step) for step in (lambda x: x, lambda x: x.sqrt() ** 2)
    )
    assert refusal(ours, source, target, X, "output differs").comparison.first == ""


class TestPortsByHand:
    """`compare` says what is wrong with a weight."""

    def cause(self, ours, source, target, x, first="layer0"):
        comparison = interop.compare(source, target, x)
        assert (comparison.ok, comparison.first) == (False, first)
        return str(comparison)

    @between(("torch", "paddle"))
    def test_a_square_weight_that_is_not_transposed(self, ours, theirs):
        source, target = (f.chain(X, f.linear(8, 8), f.linear(8, 8)) for f in (ours, theirs))
        interop.transfer(source, target, X)
        assert interop.compare(source, target, X).ok
        target.layer1.weight.set_value(source.layer1.weight.detach().numpy())
        assert "layer1.weight is transposed" in self.cause(ours, source, target, X, "layer1")

    @between(("torch", "keras"))
    def test_a_plain_transpose_of_a_kernel(self, ours, theirs):
        source, target = (f.chain(IMAGE, f.convolution(4, 4, 4)) for f in (ours, theirs))
        target.set_weights([x.detach().numpy().T for x in source.parameters()])
        assert "has its spatial axes transposed" in self.cause(ours, source, target, ours.image(IMAGE))

    @between(("torch", "flax"))
    def test_keras_rule_for_a_transposed_convolution_in_flax(self, ours, theirs):
        source = ours.chain(None, ours.nn.ConvTranspose2d(4, 4, 4, bias=False))
        layer = theirs.nn.ConvTranspose(4, 4, (4, 4), padding="VALID", use_bias=False, rngs=theirs.rngs)
        target = theirs.chain(None, layer)
        layer.kernel.set_value(theirs.tensor(source.layer0.weight.detach().permute(2, 3, 1, 0)))
        assert "layer0.kernel has the source's values in another order" in self.cause(
            ours, source, target, ours.image(IMAGE)
        )

    @between(("torch", "keras"))
    def test_no_reordering_after_a_flatten(self, ours, theirs):
        source, target = (
            f.chain(IMAGE, f.convolution(4, 4, 7), f.flatten, f.linear(16, 2)) for f in (ours, theirs)
        )
        interop.transfer(source, target, ours.image(IMAGE))
        target.layer2.kernel.assign(source.layer2.weight.detach().numpy().T)
        assert "not reordered for the flatten" in self.cause(
            ours, source, target, ours.image(IMAGE), "layer2"
        )

    @between(("torch", "keras"))
    def test_gates_in_the_wrong_order(self, ours, theirs):
        x, source = normal(2, 5, 4), torch_gru()
        target = theirs.chain(x, theirs.nn.GRU(4, return_sequences=True))
        inputs, hidden, *biases = (weight.detach().numpy() for weight in source.parameters())
        target.set_weights([inputs.T, hidden.T, np.stack(biases)])
        assert "has its gates in another order" in self.cause(ours, source, target, x, "gru")
