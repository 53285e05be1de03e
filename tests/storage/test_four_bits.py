"""4-bit tensors in our files and in other tools'."""

import io
import json
from pathlib import Path

import numpy as np
import pytest

import interop
from interop.testing.samples import assert_same

pytestmark = pytest.mark.needs("ml_dtypes")
FLOAT4 = "float4_e2m1fn"


def values(dtype, shape):
    return (np.arange(np.prod(shape, dtype=int)) * 7 % 16).astype(np.uint8).reshape(shape).view(dtype)


@pytest.mark.parametrize("dtype", ["int4", "uint4", FLOAT4])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 3), (3, 6), (2, 0)])
def test_they_come_back_equal(dtype, shape, tmp_path):
    tree = {
        "a": values(dtype, shape),
        "t": values(dtype, shape).T,
        "scalar": values(dtype, (2,))[1],
        "b": np.ones(3),
    }
    interop.save(tmp_path / "f", tree)
    for loaded in (
        interop.load(tmp_path / "f"),
        interop.load(tmp_path / "f", mmap=True),
        interop.unpack(interop.pack(tree)),
    ):
        for name, expected in tree.items():
            assert_same(np.asarray(loaded[name]), expected, name)


def test_floats_take_half_a_byte():
    data = interop.dumps({"w": values(FLOAT4, (4, 8))})
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    assert header["w"] == {"dtype": "F4", "shape": [4, 8], "data_offsets": [0, 16]}


@pytest.mark.needs("safetensors")
def test_other_readers_see_the_same_integers():
    import safetensors.numpy

    tree = {dtype: values(dtype, (4, 4)) for dtype in ("int4", "uint4")}
    for name, found in safetensors.numpy.load(interop.dumps(tree)).items():
        assert found.tolist() == tree[name].astype(int).tolist()


def test_a_template_casts_them_only_if_they_fit():
    def load(stored, dtype):
        return interop.loads(interop.dumps(stored), like=interop.Spec("numpy", dtype, stored.shape))

    assert load(values("int4", (4,)), "int8").tolist() == load(np.array([0, 7, -2, 5]), "int4").tolist()
    for stored, dtype in ((np.array([8]), "int4"), (np.array([100.0]), FLOAT4), (np.array([np.nan]), FLOAT4)):
        with pytest.raises(OverflowError):
            load(stored, dtype)


@pytest.mark.needs("torch")
class TestTorch:
    def packed(self):
        import torch

        return torch.tensor([[0x21, 0xF7], [0x80, 0x3C]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)

    FLOATS = ((0.5, 1, 6, -6), (0, -0.0, -2, 1.5))

    def test_the_first_of_a_pair_is_in_the_low_half(self):
        assert_same(interop.to(self.packed(), "numpy", dtype="float32"), np.float32(self.FLOATS))
        assert interop.to(self.packed().T, "torch", dtype="float32").tolist() == [
            [0.5, 1, 0, 0],
            [6, -6, -2, 1.5],
        ]

    @pytest.mark.parametrize("shape", [(), (3,), (2, 5)])
    def test_an_odd_length_is_refused(self, shape):
        for call in (interop.to, interop.explain):
            with pytest.raises(interop.InteropError, match="odd length"):
                call(values(FLOAT4, shape), "torch")

    def test_a_cast_that_would_lose_a_gradient_is_refused(self):
        with pytest.raises(interop.InteropError, match="cannot cast this tensor and keep its gradient"):
            interop.to(self.packed().requires_grad_(), "torch", dtype="float32")

    def test_torchs_int4_is_only_a_name(self):
        import torch

        with pytest.raises(interop.InteropError, match=r"int4.*view\(\) as uint8"):
            interop.to(torch.empty(2, dtype=torch.int4), "numpy")

    @pytest.mark.needs("safetensors")
    def test_the_safetensors_package_in_both_directions(self, tmp_path):
        import safetensors.torch
        import torch

        safetensors.torch.save_file({"w": self.packed()}, tmp_path / "theirs")
        assert_same(interop.load(tmp_path / "theirs", to="numpy")["w"], np.array(self.FLOATS).astype(FLOAT4))
        interop.save(tmp_path / "ours", {"w": np.array(self.FLOATS).astype(FLOAT4)})
        found = safetensors.torch.load_file(tmp_path / "ours")["w"]
        assert found.dtype is torch.float4_e2m1fn_x2
        assert torch.equal(found.view(torch.uint8), self.packed().view(torch.uint8))

    def test_torchs_own_file(self):
        import torch

        torch.save({"w": self.packed(), "t": self.packed().T}, data := io.BytesIO())
        loaded = interop.loads(data.getvalue())
        assert torch.equal(loaded["t"].view(torch.uint8), self.packed().T.view(torch.uint8))
        assert_same(interop.to(loaded["w"], "numpy", dtype="float32"), np.float32(self.FLOATS))


@pytest.mark.needs("jax", "flax", "msgpack")
def test_flaxs_own_file():
    import flax.serialization

    tree = {dtype: values(dtype, (3,)) for dtype in ("int4", "uint4", FLOAT4)}
    for name, found in interop.loads(flax.serialization.to_bytes(tree), to="numpy").items():
        assert_same(found, tree[name])


def test_the_stored_sample_with_four_bits_and_ragged_rows():
    loaded = interop.load(Path(__file__).parent / "samples/version2_ragged.safetensors")
    assert [row.tolist() for row in interop.unstack(loaded.pop("rows"))] == [[1, 2], [], [3]]
    assert list(loaded) == ["int4", "uint4", FLOAT4, "odd"]
    for name, found in loaded.items():
        assert_same(found, values(FLOAT4, (3,)) if name == "odd" else values(name, (4, 4)))
