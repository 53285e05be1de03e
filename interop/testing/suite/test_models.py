"""interop.transfer for every kind of layer in every direction, judged by the frameworks' own outputs."""

import itertools
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import interop
from interop.testing.kit import Kit
from interop.testing.samples import Array
from interop.testing.suite.expectations import among

_SEQUENCE, _IMAGE = (2, 4, 4), (2, 4, 4, 4)
# The input of each, with the channels last. `Kit.layers` describes them.
_SHAPES = {
    **dict.fromkeys(("linear", "embedding", "layer norm", "rms norm", "attention"), _SEQUENCE),
    **{f"{depth}{kind}": _SEQUENCE for depth in ("", "deep ") for kind in ("rnn", "lstm", "gru")},
    **dict.fromkeys(("grouped", "depthwise", "separable", "flatten"), _IMAGE),
    **dict.fromkeys(("batch norm", "group norm", "instance norm", "prelu"), _IMAGE),
    **{f"{kind} {rank}": (2, *[4] * rank, 4) for kind in ("convolution", "transposed") for rank in (1, 2, 3)},
}
_SEQUENCES = {name for name, shape in _SHAPES.items() if shape is _SEQUENCE}
between_frameworks = among(
    lambda source, target: source is not target and source.has_layers and target.has_layers
)


def _example(name: str, seed: int) -> Array:
    generator = np.random.default_rng(seed)
    if name == "embedding":
        return generator.integers(0, 4, _SHAPES[name][:2], np.int32)
    return generator.standard_normal(_SHAPES[name], np.float32)


def _given_to(kit: Kit, name: str, values: Array) -> Any:
    moved = values if name in _SEQUENCES else np.moveaxis(values, -1, kit.channel_axis)
    return kit.make(np.ascontiguousarray(moved))


def _output(kit: Kit, name: str, model: Any, values: Array) -> Array:
    found = kit.read(kit.run_layer(model, _given_to(kit, name, values)))
    return found if name in _SEQUENCES else np.moveaxis(found, kit.channel_axis, -1)


@between_frameworks
@pytest.mark.parametrize("name", list(_SHAPES))
def test_a_layer_gives_the_same_outputs_after_a_transfer(source: Kit, target: Kit, name: str) -> None:
    example, unseen = _example(name, 0), _example(name, 1)
    ours, theirs = source.layers()[name], target.layers()[name]
    # Each way to write it is met once, and the pairs of frameworks vary which meets which.
    ways = zip(itertools.cycle(ours), itertools.cycle(theirs[::-1] if source.name < target.name else theirs))
    for build, other_build in itertools.islice(ways, max(len(ours), len(theirs))):
        model, other = build(_given_to(source, name, example)), other_build(_given_to(target, name, example))
        expected = _output(source, name, model, unseen)
        assert interop.transfer(model, other, _given_to(source, name, example)).ok
        assert_allclose(_output(target, name, other, unseen), expected, rtol=1e-4, atol=1e-5)
        assert_array_equal(_output(source, name, model, unseen), expected)


@between_frameworks
def test_other_weights_are_told_apart(source: Kit, target: Kit) -> None:
    example = _example("flatten", 0)
    model, other = (
        kit.layers()["flatten"][0](_given_to(kit, "flatten", example)) for kit in (source, target)
    )
    before = _output(target, "flatten", other, example)
    comparison = interop.compare(model, other, _given_to(source, "flatten", example))
    assert not comparison.ok
    assert "differs from the source's" in str(comparison)
    assert_array_equal(_output(target, "flatten", other, example), before)


@between_frameworks
def test_a_failed_transfer_leaves_the_target_as_it_was(source: Kit, target: Kit) -> None:
    example = _example("group norm", 0)
    model = source.layers()["group norm"][0](_given_to(source, "group norm", example))
    other = target.layers()["instance norm"][0](_given_to(target, "instance norm", example))
    before = _output(target, "instance norm", other, example)
    with pytest.raises(interop.InteropError, match="groups is 2 in the source and 4 in the target"):
        interop.transfer(model, other, _given_to(source, "group norm", example))
    assert_array_equal(_output(target, "instance norm", other, example), before)
