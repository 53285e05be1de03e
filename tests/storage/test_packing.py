import multiprocessing
import pickle
import pickletools
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import interop
from interop.testing.samples import assert_same, counting

FRAMEWORKS = {"torch", "tensorflow", "paddle", "jax", "scipy"}


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_the_data_travels_out_of_band_without_a_copy(kit):
    values, buffers = counting("float32", (200, 200)), []
    tensor = kit.make(values)
    stream = pickle.dumps(interop.pack({"w": tensor, "tied": tensor}), 5, buffer_callback=buffers.append)
    assert len(stream) < 1000
    (buffer,) = buffers
    assert (np.asarray(buffer).ctypes.data == kit.address(tensor)) == kit.can_be_kept(tensor)
    named = {argument for _, argument, _ in pickletools.genops(stream) if isinstance(argument, str)}
    assert not {name.partition(".")[0] for name in named} & FRAMEWORKS
    received = [bytearray(buffer) for buffer in buffers]
    loaded = interop.unpack(pickle.loads(stream, buffers=received), to="numpy")
    assert_same(loaded["w"], values)
    assert np.shares_memory(loaded["w"], np.frombuffer(received[0]))


@pytest.mark.parametrize("protocol", range(2, 6))
def test_any_protocol_will_do(protocol):
    packed = pickle.loads(pickle.dumps(interop.pack([np.arange(6).reshape(2, 3).T]), protocol))
    assert interop.unpack(packed)[0].tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_read_only_memory_is_never_written(kit):
    frozen = counting("float32", (64,))
    frozen.flags.writeable = False
    kit.overwrite(interop.unpack(interop.pack(frozen), to=kit.name))
    assert_same(frozen, counting("float32", (64,)))


@pytest.mark.needs("torch")
@pytest.mark.usefixtures("torch_shares")
def test_a_packed_tensor_cannot_lose_its_memory():
    import torch

    tensor = torch.arange(4.0)
    packed = interop.pack(tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(1 << 20)
    del tensor
    assert interop.unpack(packed).tolist() == [0, 1, 2, 3]


def test_its_size_is_that_of_its_data():
    assert 80_000 < sys.getsizeof(interop.pack(np.zeros(10_000))) < 81_000


def test_a_buffer_of_the_wrong_length_is_refused():
    stream = pickle.dumps(interop.pack(np.zeros(4)), 5, buffer_callback=lambda buffer: None)
    packed = pickle.loads(stream, buffers=[bytes(32)])
    packed.arrays["tensor"] = ("float64", (5,), packed.arrays["tensor"][2])
    with pytest.raises(interop.InteropError, match="corrupt"):
        interop.unpack(packed)


def unpack_in_child(packed, name):
    tensors = interop.unpack(packed, to=name)
    found = [(interop.backend_of(tensor), np.asarray(tensor).tolist()) for tensor in tensors]
    return found, (FRAMEWORKS - {"scipy"}) & set(sys.modules)


def test_a_spawned_process_imports_only_the_target(kits):
    dense = [kit for kit in kits if kit.capabilities.dense]
    name = "jax" if "jax" in [kit.name for kit in dense] else "numpy"
    packed = interop.pack([kit.make(counting("float32", (2,))) for kit in dense])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found, imported = pool.submit(unpack_in_child, packed, name).result(timeout=240)
    assert found == [(name, [1, 2])] * len(dense)
    assert imported == {name} - {"numpy"}
