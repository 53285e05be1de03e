import warnings
import weakref

import numpy as np
import pytest

import interop
from interop import InteropError, to

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def torch():
    import torch

    return torch


def test_lazy_flags_are_applied(torch):
    z = torch.tensor([1 + 2j])
    assert to(z.conj(), "numpy").tolist() == [1 - 2j]
    assert to(z.conj().imag, "numpy").tolist() == [-2]
    assert to(torch._efficientzerotensor(2), "numpy").tolist() == [0, 0]
    assert to(torch.ones(2, 2).to_mkldnn(), "numpy").tolist() == [[1, 1], [1, 1]]
    with pytest.raises(BufferError, match="conjugation"):
        to(z.conj(), "numpy", copy=False)


def test_tensors_without_memory_are_refused(torch):
    from torch._subclasses import FakeTensorMode

    with FakeTensorMode():
        fake = torch.ones(2)
    freed = torch.ones(8)[4:]
    freed.untyped_storage().resize_(4)
    with warnings.catch_warnings(action="ignore"):
        cases = [
            (fake, "interop.wrap"),
            (freed, "shrunk|out of bounds"),
            (torch.ones(2, device="meta"), "meta"),
            (torch.nn.LazyLinear(2).weight, "uninitialised"),
            (torch.masked.masked_tensor(torch.ones(1), torch.ones(1).bool()), "to_tensor"),
            (torch.nested.nested_tensor([torch.ones(()), torch.ones(())]), "not ragged"),
            (torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), "Dequantize"),
            (torch.ones(2, dtype=torch.complex32), "complex32"),
        ]
        for x, message in cases:
            with pytest.raises(InteropError, match=message):
                to(x, "numpy")
    for options in ({}, {"pad": 0}):
        with pytest.raises(InteropError, match="shrunk|out of bounds"):
            interop.stack([freed, freed], to="numpy", **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transform", ["vmap", "grad", "functionalize", "trace"])
def test_traced_values_point_to_wrap(torch, transform):
    if transform == "trace" and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has dropped TorchScript")

    def function(x):
        return to(to(x, "numpy"), "torch").sum()

    x = torch.ones(2)
    run = {"trace": lambda f: lambda x: torch.jit.trace(f, x)}.get(transform) or getattr(
        torch.func, transform
    )
    with pytest.raises(InteropError, match="interop.wrap"):
        run(function)(x)


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_breaks_the_graph_and_gets_real_values(torch):
    compiled = torch.compile(lambda x: to(to(x * 2, "numpy") + 1, "torch") * 3, backend="eager")
    assert [compiled(torch.full((2,), n)).tolist() for n in (1.0, 2.0)] == [[9, 9], [15, 15]]


def test_a_result_survives_what_is_done_to_its_source(torch):
    layer = torch.nn.Linear(512, 512)
    expected, result = layer.weight.detach().clone().numpy(), to(layer.weight, "numpy")
    layer.double()
    layer.weight.data = torch.zeros(1)
    junk = [torch.zeros(512, 512) for _ in range(4)]
    assert np.array_equal(result, expected)
    assert layer.weight.requires_grad
    del junk


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.needs("ml_dtypes")
@pytest.mark.usefixtures("torch_shares")
def test_shared_storage_cannot_grow_but_copied_storage_can(torch, dtype, needs_grad):
    x = torch.ones(4, dtype=getattr(torch, dtype), requires_grad=needs_grad)
    interop.explain(x, "numpy")
    to(x, "numpy", copy=True)
    to(x, "numpy", dtype="int8")
    assert x.untyped_storage().resizable()
    result = to(x, "numpy")
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(1 << 20)
    assert result.tolist() == [1] * 4


@pytest.mark.parametrize("resizable", [True, False])
@pytest.mark.usefixtures("torch_shares")
def test_a_copy_on_write_tensor_gets_its_own_memory(torch, resizable):
    original = torch.ones(4)
    if not resizable:
        original.numpy()
    lazy = torch._lazy_clone(original)
    to(lazy, "numpy")[:] = 5
    assert (original.tolist(), lazy.tolist()) == ([1] * 4, [5] * 4)


@pytest.mark.usefixtures("torch_shares")
def test_subclasses_and_gradients(torch):
    class Tagged(torch.Tensor):
        pass

    x = torch.ones(3).as_subclass(Tagged)
    assert to(x, "numpy").ctypes.data == x.data_ptr()
    weight = torch.nn.Parameter(torch.ones(3))
    assert interop.spec(weight).requires_grad
    assert to(weight, "torch") is weight
    assert to(weight, "torch", dtype=torch.float64, device=torch.device("cpu")).requires_grad


def test_the_default_device_and_dtype_do_not_matter(torch):
    with torch.device("meta"):
        assert to(np.ones(2), torch).device.type == "cpu"


def test_the_source_is_released_at_once(torch):
    x = np.ones(3)
    alive, result = weakref.ref(x), to(x, "torch")
    del x, result
    assert alive() is None


@pytest.mark.usefixtures("torch_shares")
def test_a_loop_of_round_trips_holds_no_chain(torch):
    x = np.ones(3)
    earlier = []
    for _ in range(100):
        earlier.append(weakref.ref(x))
        x = to(to(x, "torch"), "numpy")
    assert [hop for hop, alive in enumerate(earlier) if alive() is not None] == [0]


def test_a_rebound_result_is_not_mistaken_for_the_old_one(torch):
    result = to(np.ones(1000, np.float32), "torch")
    keeps_old_memory = result[:]
    result.data = torch.full((1000,), 2.0)
    back = to(result, "numpy")
    del result
    junk = torch.zeros(1000)
    assert (back.sum(), keeps_old_memory.sum(), junk.sum()) == (2000, 1000, 0)


def test_tied_weights_of_a_state_dict_stay_tied(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    state = to(model.state_dict(), "numpy", dtype="float16")
    assert state["0.weight"] is state["1.weight"]
    assert state["2.num_batches_tracked"].dtype == np.int64
    assert state._metadata == model.state_dict()._metadata
    model.load_state_dict(to(state, "torch"))
    found = to(torch.ones(2, 2).max(0), "numpy")
    assert found.indices.tolist() == [0, 0]


@pytest.mark.usefixtures("torch_shares")
def test_memory_whose_elements_overlap_is_not_handed_out_writable(torch):
    expanded = torch.zeros(3).expand(2, 3)
    assert not to(expanded, "numpy").flags.writeable
    assert to(expanded, "numpy", copy=False).flags.writeable
    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(4), 2, writeable=True)
    result = to(windows, "torch")
    result[0, 1] = 1
    assert (result.sum(), windows.sum()) == (1, 0)
    assert to(windows, "torch", copy=False).data_ptr() == windows.ctypes.data


@pytest.mark.filterwarnings("ignore")
def test_torch_compile_never_sees_our_own_numpy_code(torch):
    graphs = []

    def backend(graph, inputs):
        graphs.append([node.name for node in graph.graph.nodes if node.op.startswith("call")])
        return graph.forward

    def step(x):
        return x * interop.stack([to(np.eye(2), "numpy", dtype="float32")], to="torch")

    assert torch.compile(step, backend=backend)(torch.tensor(2.0)).tolist() == [[[2, 0], [0, 2]]]
    assert {name for graph in graphs for name in graph} <= {"mul", "wrapped_eye"}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.usefixtures("torch_shares")
def test_sharing_locks_the_storage_and_copying_does_not(torch, dtype, requires_grad):
    x = torch.ones(4).to(getattr(torch, dtype)).requires_grad_(requires_grad)
    to(x, "numpy", copy=True)
    to(x, "numpy", dtype="float64")
    interop.stack([x, x])
    assert x.untyped_storage().resizable()
    shared = to(x, "numpy")
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(4096)
    assert shared.tolist() == [1] * 4


def test_a_cuda_build_takes_the_shortcut_for_all_but_pinned_memory(torch, monkeypatch):
    """Simulated: this build is told that it has CUDA, and which tensor is pinned."""
    from interop.backends.torch import Adapter, shortcut

    plain, pinned = torch.ones(2), torch.ones(2)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(shortcut, "_is_pinned", lambda x: x is pinned)
    export = Adapter().shortcuts().export
    assert export(plain).address == plain.data_ptr()
    assert export(pinned) is None


def test_an_unstacked_row_takes_part_in_autograd(torch):
    x, weight = torch.zeros(3, 2), torch.ones(2, requires_grad=True)
    row = interop.unstack(x)[1]
    row += weight
    row.sum().backward()
    assert weight.grad.tolist() == [1, 1]
    assert x.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_stack_refuses_a_row_whose_storage_was_freed(torch):
    rows = [torch.ones(64) for _ in range(3)]
    rows[2].untyped_storage().resize_(8)
    with pytest.raises(InteropError, match="shrunk|out of bounds"):
        interop.stack(rows)


def test_stack_notices_one_odd_row_among_plain_ones(torch):
    plain = torch.arange(6.0).reshape(2, 3)
    wave = torch.tensor([1 + 2j, 3j])
    for first, odd in [
        (plain, torch.arange(6.0).reshape(3, 2).T),
        (plain, torch.arange(3.0).expand(2, 3)),
        (plain, torch.nn.Parameter(plain + 1, requires_grad=False)),
        (plain[0, :1], wave[:1].conj().imag),
        (wave, wave.conj()),
    ]:
        for rows in ([first] * 600 + [odd], [odd, first]):
            assert torch.equal(interop.stack(rows), torch.stack(rows))
    for odd in (plain.int(), plain.reshape(3, 2), plain[0], plain.to("meta"), plain.to_sparse()):
        with pytest.raises(InteropError):
            interop.stack([plain, odd])
    flags = torch.tensor([0, 2], dtype=torch.uint8).view(torch.bool)
    assert interop.stack([flags, flags]).view(torch.uint8).tolist() == [[0, 1]] * 2


def test_unstack_leaves_the_storage_free_to_grow(torch):
    x = torch.ones(3, 2)
    rows = interop.unstack(x)
    x.resize_(300, 2).zero_()
    assert rows[1].tolist() == [0, 0]
