"""Which weight goes where."""

import ast
import re

import numpy as np
import pytest
from builders import ALL_PAIRS, RING, assert_same_outputs, between, needs, normal, quiet, refusal

import interop

pytestmark = quiet
X, IMAGE = normal(3, 4), normal(2, 6, 5, 3)
IDS = np.array([[1, 5, 2], [0, 3, 3]], np.int32)
torch_only = needs("torch")


def ported(ours, source, theirs, target, x=X, **options):
    comparison = interop.transfer(source, target, x, **options)
    assert_same_outputs(
        ours, source, theirs, target, x[::-1].copy() if x.dtype.kind == "i" else normal(*x.shape)
    )
    return comparison


def suggested_pairs(error):
    return ast.literal_eval(re.search(r"pairs=(\{.*?\})", str(error))[1])


def linears(framework, names):
    return {name: framework.linear(4, 4) for name in names}


@between(*RING)
def test_names_and_the_order_of_definition_do_not_matter(ours, theirs):
    source = ours.model(lambda m, x: m.c(ours.relu(m.a(m.b(x)))), X, **linears(ours, "abc"))
    target = theirs.model(lambda m, x: m.a(theirs.relu(m.b(m.c(x)))), X, **linears(theirs, "abc"))
    ported(ours, source, theirs, target)


@between(*RING)
def test_branches_may_run_in_another_order(ours, theirs):
    def first(m, x):
        hidden = ours.relu(m.a(x))
        return m.b(hidden) + 2 * m.c(x * x)

    def second(m, x):
        short = 2 * m.r(x * x)
        return short + m.t(theirs.relu(m.s(x)))

    source, target = (
        ours.model(first, X, **linears(ours, "abc")),
        theirs.model(second, X, **linears(theirs, "rst")),
    )
    ported(ours, source, theirs, target)


@torch_only
def test_layers_of_one_input_are_told_apart_by_their_names(ours):
    source = ours.model(lambda m, x: m.gate(x).sigmoid() * m.up(x), **linears(ours, ("gate", "up")))
    target = ours.model(lambda m, x: m.up(x) * m.gate(x).sigmoid(), **linears(ours, ("gate", "up")))
    ported(ours, source, ours, target)


@torch_only
def test_swapped_layers_of_one_input_get_the_pairs_that_mend_them(ours):
    source = ours.model(lambda m, x: m.a(x).sigmoid() * m.b(x), **linears(ours, "ab"))
    target = ours.model(lambda m, x: m.s(x) * m.r(x).sigmoid(), **linears(ours, "rs"))
    pairs = suggested_pairs(refusal(ours, source, target, X, "pairs="))
    assert pairs == {"a": "r", "b": "s"}
    ported(ours, source, ours, target, pairs=pairs)


@between(*RING)
def test_bare_parameters_are_paired(ours, theirs):
    def build(framework, names):
        def wiring(m, x):
            shift, matrix, scale = (getattr(m, name) for name in names)
            return framework.ops.matmul(m.layer(x + shift), matrix) * scale

        bare = dict(zip(names, (normal(3, 4), normal(4, 5), normal(5)), strict=True))
        return framework.model(wiring, X, layer=framework.linear(4, 4), **bare)

    ported(ours, build(ours, "abc"), theirs, build(theirs, "wvu"))


@torch_only
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_outputs_settle_which_way_up_a_square_parameter_goes(ours, is_transposed):
    source = ours.model(lambda m, x: x @ m.w, w=normal(4, 4))
    target = ours.model(lambda m, x: x @ (m.kernel.T if is_transposed else m.kernel), kernel=normal(4, 4))
    ported(ours, source, ours, target)


@between(*RING)
def test_like_bare_parameters_are_an_ambiguity_that_pairs_settles(ours, theirs):
    source = ours.model(lambda m, x: x * m.a + m.b, X, a=normal(4), b=normal(4))
    target = theirs.model(lambda m, x: x * m.r + m.s, X, r=normal(4), s=normal(4))
    pairs = suggested_pairs(refusal(theirs, source, target, X, "tell apart"))
    assert pairs == {"a": "r", "b": "s"}
    refusal(theirs, source, target, X, "differs", pairs={"a": "s", "b": "r"})
    ported(ours, source, theirs, target, pairs=pairs)


@torch_only
def test_a_buffer_is_copied_and_one_with_no_counterpart_is_noted(ours):
    source, target = (ours.model(lambda m, x: m.layer(x - m.mean), layer=ours.linear(4, 4)) for _ in "st")
    source.register_buffer("mean", ours.tensor(normal(4)))
    source.register_buffer("steps", ours.ops.tensor(7))
    target.register_buffer("mean", ours.ops.zeros(4))
    assert "no counterpart: steps" in str(ported(ours, source, ours, target))


def language_model(framework, head):
    parts = {"embed": framework.embedding(6, 4), "hidden": framework.linear(4, 4)}

    def hidden(m, ids):
        return framework.relu(m.hidden(m.embed(ids)))

    if head == "product":
        return framework.model(
            lambda m, ids: framework.ops.einsum("btw,vw->btv", hidden(m, ids), framework.table(m.embed)),
            IDS,
            **parts,
        )
    model = framework.model(
        lambda m, ids: m.head(hidden(m, ids)), IDS, head=framework.linear(4, 6, False), **parts
    )
    if head == "tied":
        model.head.weight = model.embed.weight
    return model


@between(*(("torch", name) for name in ("torch", "paddle", "keras", "flax")))
@pytest.mark.parametrize("head", ["product", "untied"])
def test_a_tied_head_goes_to_a_product_or_to_a_layer_of_its_own(ours, theirs, head):
    source, target = language_model(ours, "tied"), language_model(theirs, head)
    ported(ours, source, theirs, target, IDS)


@between(*((name, "torch") for name in ("torch", "paddle", "keras", "flax")))
@pytest.mark.parametrize("head", ["tied", "untied"])
def test_a_product_with_the_embedding_goes_to_a_head(ours, theirs, head):
    source, target = language_model(ours, "product"), language_model(theirs, head)
    ported(ours, source, theirs, target, IDS)
    assert (target.head.weight is target.embed.weight) == (head == "tied")


@torch_only
def test_two_weights_that_differ_cannot_go_into_a_tied_one(ours):
    source, target = language_model(ours, "untied"), language_model(ours, "tied")
    refusal(ours, source, language_model(ours, "product"), IDS, "no counterpart for the source's head")
    refusal(ours, source, target, IDS, "one tied weight, head.weight, for the source's embed.weight and head")


@torch_only
@pytest.mark.parametrize("head", ["tied", "product"])
def test_two_equal_weights_can(ours, head):
    source = language_model(ours, "untied")
    source.head.weight.data.copy_(source.embed.weight)
    ported(ours, source, ours, language_model(ours, head), IDS)


@torch_only
def test_a_layer_that_runs_twice_fills_two(ours):
    source = ours.model(lambda m, x: m.a(m.a(x).relu()), **linears(ours, "a"))
    target = ours.model(lambda m, x: m.s(m.r(x).relu()), **linears(ours, "rs"))
    ported(ours, source, ours, target)
    other = ours.model(lambda m, x: m.s(m.r(x).relu()), **linears(ours, "rs"))
    refusal(ours, other, source, X, "tied")


@between(*RING)
@pytest.mark.parametrize("is_source_fused", [True, False])
def test_a_fused_projection_goes_to_split_ones_and_back(ours, theirs, is_source_fused):
    def build(framework, is_fused):
        def fused(m, x):
            both = m.qkv(x)
            return both[:, :4] * framework.relu(both[:, 4:8]) + both[:, 8:]

        def split(m, x):
            value, key = m.value(x), m.key(x)
            return m.query(x) * framework.relu(key) + value

        if is_fused:
            return framework.model(fused, X, qkv=framework.linear(4, 12))
        return framework.model(split, X, **linears(framework, ("query", "key", "value")))

    ported(ours, build(ours, is_source_fused), theirs, build(theirs, not is_source_fused))


@between(("torch", "flax"), ("flax", "torch"))
def test_a_projection_may_be_fused_head_by_head(ours, theirs):
    def build(f):
        def wiring(m, x):
            q, k, v = m.qkv(x).unflatten(-1, (2, 3, 2)).permute(3, 0, 2, 1, 4)
            return m.out(f.nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

        if f.backend == "torch":
            return f.model(wiring, qkv=f.linear(4, 12), out=f.linear(4, 4))
        return f.chain(None, f.nn.MultiHeadAttention(2, 4, decode=False, rngs=f.rngs))

    ported(ours, build(ours), theirs, build(theirs), normal(2, 3, 4))


@between(("torch", "keras"))
def test_a_flattened_input_follows_target_inputs(ours, theirs):
    source, target = (f.chain(IMAGE, f.flatten, f.linear(90, 2)) for f in (ours, theirs))
    interop.transfer(source, target, ours.image(IMAGE), target_inputs=IMAGE)
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@torch_only
def test_a_layer_that_does_not_run_is_copied_and_noted(ours):
    source, target = (ours.model(lambda m, x: m.a(x), a=ours.linear(4, 4), b=ours.linear(4, 2)) for _ in "st")
    assert "did not run, so they are not checked: b" in str(ported(ours, source, ours, target))
    assert ours.state(source) == ours.state(target)


@torch_only
def test_like_layers_that_do_not_run_are_an_ambiguity(ours):
    source = ours.model(lambda m, x: m.a(x), **linears(ours, "abc"))
    target = ours.model(lambda m, x: m.r(x), **linears(ours, "rst"))
    pairs = suggested_pairs(refusal(ours, source, target, X, "tell apart the source's b, c"))
    ported(ours, source, ours, target, pairs=pairs)
    assert list(ours.state(source).values()) == list(ours.state(target).values())


@between(*RING)
def test_every_weight_needs_a_place(ours, theirs):
    def build(framework, **more):
        return framework.model(lambda m, x: m.a(x), X, **linears(framework, "a"), **more)

    refusal(
        theirs, build(ours, spare=normal(7)), build(theirs), X, r"no counterpart for the source's spare \[7\]"
    )
    refusal(
        theirs, build(ours), build(theirs, spare=normal(7)), X, r"no counterpart for the target's spare \[7\]"
    )


@between(*RING)
def test_a_missing_or_an_extra_bias_is_named(ours, theirs):
    for has_bias, side in ((True, "source"), (False, "target")):
        source, target = (
            ours.chain(X, ours.linear(4, 4, has_bias)),
            theirs.chain(X, theirs.linear(4, 4, not has_bias)),
        )
        refusal(theirs, source, target, X, f"has a bias in the {side}")


@torch_only
def test_layers_of_other_sizes_are_shown_with_both_shapes(ours):
    source, target = (ours.chain(X, ours.linear(4, n), ours.linear(n, 2)) for n in (5, 6))
    refusal(ours, source, target, X, r"layer0.*linear \[5, 4\] in the source and a linear \[6, 4\]")


def flattening(framework, *after):
    x = framework.image(IMAGE)
    return framework.chain(x, framework.convolution(3, 4, 3), framework.relu, framework.flatten, *after)


@between(*ALL_PAIRS)
@pytest.mark.parametrize("example", [IMAGE, np.zeros_like(IMAGE)], ids=["random", "zeros"])
def test_a_linear_layer_after_a_flatten_is_reordered(ours, theirs, example):
    source, target = (
        flattening(f, f.dropout(0.5), f.linear(48, 48), f.linear(48, 2)) for f in (ours, theirs)
    )
    interop.transfer(source, target, ours.image(example))
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@between(("torch", "keras"), ("flax", "paddle"))
def test_a_norm_between_the_flatten_and_the_linear_layer_is_reordered_too(ours, theirs):
    source, target = (flattening(f, f.layer_norm(48, epsilon=1e-5), f.linear(48, 2)) for f in (ours, theirs))
    interop.transfer(source, target, ours.image(IMAGE))
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@between(("torch", "keras"), ("torch", "flax"))
def test_a_target_that_moves_its_channels_before_it_flattens_is_not_reordered(ours, theirs):
    source = flattening(ours, ours.linear(48, 2))
    steps = theirs.relu, lambda x: theirs.ops.transpose(x, (0, 3, 1, 2)), theirs.flatten, theirs.linear(48, 2)
    target = theirs.chain(IMAGE, theirs.convolution(3, 4, 3), *steps)
    interop.transfer(source, target, ours.image(IMAGE))
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@between(("torch", "flax"), ("keras", "torch"))
def test_a_flattened_image_may_be_joined_to_other_features(ours, theirs):
    def build(f):
        def wiring(m, x):
            total = f.ops.sum(f.flatten(x), 1)[:, None]
            return m.head(f.ops.concatenate([total, f.flatten(m.features(x)), -total], 1))

        return f.model(wiring, f.image(IMAGE), features=f.convolution(3, 4, 3), head=f.linear(50, 2))

    source, target = build(ours), build(theirs)
    interop.transfer(source, target, ours.image(IMAGE))
    assert_same_outputs(ours, source, theirs, target, normal(*IMAGE.shape), is_image=True)


@between(("torch", "flax"), ("keras", "paddle"))
def test_a_linear_layer_before_an_unflatten_is_reordered(ours, theirs):
    def build(f):
        shape = (-1, *f.image(np.empty((1, 3, 4, 2))).shape[1:])
        return f.chain(X, f.linear(4, 24), lambda x: f.ops.reshape(x, shape), f.convolution(2, 5, 3))

    source, target = build(ours), build(theirs)
    interop.transfer(source, target, X)
    found, expected = (
        np.moveaxis(f.output(m, X), f.channel_axis, -1) for f, m in ((theirs, target), (ours, source))
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@torch_only
def test_pairs_may_name_whole_blocks(ours):
    def block():
        return ours.nn.Sequential(ours.linear(4, 4), ours.nn.Tanh(), ours.linear(4, 4))

    source = ours.model(lambda m, x: m.a(x) - m.b(x), a=block(), b=block())
    target = ours.model(lambda m, x: -m.s(x) + m.r(x), r=block(), s=block())
    ported(ours, source, ours, target, pairs={"a": "r", "b": "s"})


@torch_only
@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"frist": "first"}, "'frist', which is not one layer or weight of the source. Did you mean 'first'"),
        ({"first": 0}, "holds 0, which is not a path"),
        ([("first", "first")], "pairs is a list"),
        ({"first": "first", "second": "first"}, "names the target's 'first' twice"),
    ],
)
def test_bad_pairs_are_refused(ours, pairs, message):
    source, target = (
        ours.model(lambda m, x: m.second(m.first(x)), **linears(ours, ("first", "second"))) for _ in "st"
    )
    refusal(ours, source, target, X, message, pairs=pairs)
