"""keys= gives what its patterns match, and reads nothing else."""

import pickle
from unittest import mock

import numpy as np
import pytest
from storage_cases import assert_same_tree, torch_bytes, warned

import interop
from interop._storage.io import random_access

A, B, C = (np.full(2, value, np.float32) for value in range(3))
TREE = {"model": {"enc.w": A, "enc.b": B, "dec.w": C}, "steps": [A, (B, C)], 7: "seven"}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["model.enc.*"], {"model": {"enc.w": A, "enc.b": B}}),
        ("model", {"model": TREE["model"]}),
        (["*.w", "7"], {"model": {"enc.w": A, "dec.w": C}, 7: "seven"}),
        (["model", "model.dec.?"], {"model": TREE["model"]}),
        (["steps.0"], {"steps": [A]}),
        (["steps.1.[1]"], {"steps": {1: {1: C}}}),
        (["*"], TREE),
    ],
)
def test_a_match_takes_its_subtree_and_keeps_the_nesting(keys, expected):
    for data in (interop.dumps(TREE), pickle.dumps(TREE)):
        assert_same_tree(interop.loads(data, keys=keys), expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["model", "model.enc.x", "Model"], r"'model\.enc\.x', 'Model' in keys.*nearest.*model\.enc\."),
        ([], "selects nothing"),
        ([1], "not a list of patterns"),
        (3, "not a list of patterns"),
    ],
)
def test_bad_patterns_are_refused(keys, message):
    with pytest.raises(interop.InteropError, match=message):
        interop.loads(interop.dumps(TREE), keys=keys)


def test_an_exact_name_wins_over_a_pattern():
    tree = {"w[0]": {"a": A, "b": B}, "w0": {"a": C}, "x": {"*": A, "y": B}, "v0": C}
    for keys, expected in [
        (["w[0]"], {"w[0]": tree["w[0]"]}),
        (["w[0].a"], {"w[0]": {"a": A}}),
        (["w[0].[ab]"], {"w[0]": tree["w[0]"]}),
        (["w[0].a", "w0"], {"w[0]": {"a": A}, "w0": {"a": C}}),
        (["x.*"], {"x": {"*": A}}),
        (["v[0]"], {"v0": C}),
    ]:
        assert_same_tree(interop.loads(interop.dumps(tree), keys=keys), expected)
    assert list(interop.loads(interop.dumps({"a.w0": A, "a.w[0]": B}), keys="a.w[0]")) == ["a.w[0]"]


def test_only_selected_records_are_warned_of():
    data = pickle.dumps({"w": A, "error": ValueError(B)})
    assert_same_tree(interop.loads(data, keys=["w"]), {"w": A})
    assert_same_tree(warned("ValueError", interop.loads, data, keys=["error.args"])["error"].args, (B,))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("zipped", [True, False])
def test_a_small_view_of_a_large_storage_is_read_alone(zipped, tmp_path):
    import torch

    flat = torch.arange(1 << 20)
    tree = {"flat": flat, "part": flat[100:112].view(3, 4).T, "none": flat[5:5]}
    (tmp_path / "x").write_bytes(torch_bytes(tree, _use_new_zipfile_serialization=zipped))
    with mock.patch.object(random_access, "new_bytes", wraps=random_access.new_bytes) as allocated:
        loaded = interop.load(tmp_path / "x", keys=["part", "none"])
    assert torch.equal(loaded["part"], tree["part"])
    assert 0 < sum(call.args[0] for call in allocated.call_args_list) < 2000
