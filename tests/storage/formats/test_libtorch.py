"""Archives from C++ libtorch, and ours as torch.jit.load sees them."""

import importlib.util
import io
import json
import warnings

import numpy as np
import pytest
from storage_cases import SAMPLES, assert_same_tree

import interop
from interop._storage.io import zip_writer
from interop.testing.kits import kit_for
from interop.testing.samples import DTYPES, assert_same, random_bits

EXPECTED = json.loads((SAMPLES / "libtorch" / "expected.json").read_text("utf-8"))
NEEDS = {"dtypes.pt": "ml_dtypes", "sparse_coo.pt": "scipy"}
each_sample = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(NEEDS.get(name, "json"))) for name in EXPECTED]
)


def as_expected(tree):
    """A loaded tree in the form of expected.json."""
    if isinstance(tree, dict):
        return {key: as_expected(item) for key, item in tree.items()}
    if not interop.backend_of(tree):
        return list(tree) if isinstance(tree, tuple) else tree
    layout = "strided" if isinstance(tree, np.ndarray) else f"sparse_{tree.format}"
    flat = (tree if layout == "strided" else tree.toarray()).reshape(-1)
    values = flat.astype(complex).view(float) if flat.dtype.kind == "c" else flat.astype(float)
    return {
        "$tensor": {
            "dtype": tree.dtype.name,
            "shape": [*tree.shape],
            "layout": layout,
            "values": values.tolist(),
        }
    }


def torchscript():
    import torch

    if not hasattr(torch.jit, "load"):
        pytest.skip("this torch has dropped TorchScript")
    return torch.jit


def jit_load(data):
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        return torchscript().load(io.BytesIO(data))


@each_sample
def test_samples_are_read_and_survive_rewriting(name):
    expected = json.dumps(EXPECTED[name]).replace("|", ".")
    loaded = interop.load(SAMPLES / "libtorch" / name, to="numpy")
    assert json.dumps(as_expected(loaded)) == expected
    rewritten = interop.dumps(loaded, format="ot" if name.endswith(".ot") else "libtorch")
    assert json.dumps(as_expected(interop.loads(rewritten, to="numpy"))) == expected


def test_archives_come_back_in_torch_if_it_is_installed():
    loaded = interop.load(SAMPLES / "libtorch" / "single.pt")
    assert interop.backend_of(loaded["0"]) == ("torch" if importlib.util.find_spec("torch") else "numpy")


@pytest.mark.needs("torch")
@each_sample
def test_torch_reads_a_rewritten_sample_as_it_reads_the_original(name):
    import torch

    data = (SAMPLES / "libtorch" / name).read_bytes()
    original = jit_load(data)
    ours = jit_load(interop.dumps(interop.loads(data, format="libtorch"), format="libtorch"))
    assert [name for name, _ in ours.named_modules()] == [name for name, _ in original.named_modules()]
    for key, tensor in original.state_dict().items():
        torch.testing.assert_close(ours.state_dict()[key], tensor, rtol=0, atol=0)


@pytest.mark.needs("torch")
def test_torch_reads_every_dtype_that_it_has():
    values = {name: random_bits(name, (2, 3)).T for name in DTYPES if kit_for("torch").holds(name)}
    values |= {"scalar": np.array(1.5), "empty": np.zeros((2, 0, 3))}
    module = jit_load(interop.dumps(values, format="libtorch"))
    for name, array in values.items():
        assert_same(interop.to(dict(module.named_parameters())[name], "numpy"), array, name)


@pytest.mark.needs("torch")
def test_torch_reads_plain_values_odd_names_ties_and_sparse_tensors():
    import torch

    plain = {
        "numbers": (1, -(2**40), 0.5, True, None, 1 + 2j, "é"),
        "lists": [[1, 2], [3]],
        "mixed": [1, "a", {"k": [0.5], "n": None}],
        "by number": {1: "a", 2: "b"},
        "nothing": [],
        "no items": (),
        'say "a\\b"': 1,
        "模型": 2,
        "class": 3,
    }
    weight = torch.eye(3)
    with warnings.catch_warnings(action="ignore"):
        tensors = {"a.b": weight, "tied": weight, "coo": weight.to_sparse(), "csr": weight.to_sparse_csr()}
        tree = {**plain, **tensors, "list": [weight], "sub.module": {"empty": {}}}
    data = interop.dumps(tree, format="libtorch")
    module, loaded = jit_load(data), interop.loads(data)
    for name, value in plain.items():
        assert getattr(module, name) == loaded[name] == value
    for name, tensor in tensors.items():
        torch.testing.assert_close(getattr(module, name), tensor)
        torch.testing.assert_close(loaded[name], tensor)
    assert module.tied.data_ptr() == module.list[0].data_ptr() == getattr(module, "a.b").data_ptr()
    assert [name for name, _ in module.named_modules()] == ["", "sub.module", "sub.module.empty"]


@pytest.mark.needs("torch")
def test_ot_files_hold_flat_parameters_with_bars_for_dots():
    data = interop.dumps({"layer": {"0.weight": np.ones(2)}, "steps": [np.arange(2)]}, format="ot")
    assert [name for name, _ in jit_load(data).named_parameters()] == ["layer|0|weight", "steps|0"]
    assert (
        list(interop.loads(data)) == list(interop.loads(data, format="ot")) == ["layer.0.weight", "steps.0"]
    )


@pytest.mark.needs("torch")
def test_zip64_members_are_aligned_and_readable(monkeypatch, tmp_path):
    monkeypatch.setattr(zip_writer, "_ZIP64_FROM", 0)
    interop.save(tmp_path / "x", [np.arange(3), np.arange(5)], format="libtorch")
    assert getattr(jit_load((tmp_path / "x").read_bytes()), "1").tolist() == [0, 1, 2, 3, 4]
    assert interop.load(tmp_path / "x", to="numpy", mmap=True)["1"].ctypes.data % 64 == 0


@pytest.mark.needs("torch")
def test_a_traced_module_gives_its_attributes():
    import torch

    layer, output = torch.nn.Sequential(torch.nn.Linear(2, 3)), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torchscript().save(torch.jit.trace(layer, torch.ones(2)), output)
    assert torch.equal(interop.loads(output.getvalue())["0"]["weight"], layer[0].weight)


def test_lone_tensors_are_numbered_and_bars_are_kept():
    array = np.arange(3)
    for tree, expected in [(array, {"0": array}), ([array], {"0": array}), ({"a|b": array}, {"a|b": array})]:
        assert_same_tree(interop.loads(interop.dumps(tree, format="libtorch"), to="numpy"), expected)


@pytest.mark.parametrize(
    ("format", "tree", "message"),
    [
        ("libtorch", {1: 2}, "string keys"),
        ("libtorch", {"a": {"b": b"x"}}, r"x\['a'\]\['b'\].*cannot hold a bytes"),
        ("libtorch", {"a": 2**64}, "64 bits"),
        ("libtorch", {"a": {1: 1, "b": 2}}, "keys of one type"),
        ("libtorch", {"a\nb": 1}, "unprintable"),
        ("libtorch", {"a": "\ud800"}, "surrogates"),
        ("ot", {"step": 1}, "only dense tensors"),
        ("ot", {"a|b": np.ones(1)}, "another name"),
        ("ot", {"a.b": np.ones(1), "a": {"b": np.ones(1)}}, "clash"),
    ],
)
def test_what_the_format_cannot_hold_is_refused_before_writing(format, tree, message):
    output = io.BytesIO()
    with pytest.raises(interop.InteropError, match=message):
        interop.save(output, tree, format=format)
    assert not output.getvalue()
