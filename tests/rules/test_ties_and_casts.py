"""A tie is shared state, and a cast loses only what was asked."""

import sys
import threading
import warnings

import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop.backend import without_warnings
from interop.testing.suite.expectations import among

writing = among(lambda kit: kit.name in ("numpy", "torch", "paddle"))


def ways_in(tree, name):
    yield to(tree, name, copy=True)
    yield to(tree, name, dtype="float64")
    yield interop.loads(interop.dumps(tree), to=name)
    if name != "numpy":  # which would get read-only views
        yield to(tree, name)
        yield interop.unpack(interop.pack(tree), to=name)


def are_tied(kit, first, second):
    assert kit.overwrite(first)
    return not kit.read(second).any()


@writing
@pytest.mark.needs("tensorflow")
def test_variables_are_tied_only_to_themselves(kit):
    import tensorflow as tf

    step, epoch = tf.Variable([1.0]), tf.Variable([2.0])
    epoch.assign(step)  # after which both read one buffer
    for result in ways_in({"step": step, "epoch": epoch, "again": step}, kit.name):
        assert not are_tied(kit, result["step"], result["epoch"])
        assert are_tied(kit, result["step"], result["again"])


@writing
@pytest.mark.needs("tensorflow", "keras")
def test_two_keras_kernels_after_an_assignment(kit):
    import keras

    first, second = keras.Variable(np.ones((2, 16), "f4")), keras.Variable(np.zeros((2, 16), "f4"))
    second.assign(first)
    for result in ways_in([first, second], kit.name):
        assert not are_tied(kit, *result)
    assert are_tied(kit, *to([first, first], kit.name, copy=True))


@writing
@pytest.mark.needs("jax")
def test_one_value_under_two_names_becomes_two_tensors(kit):
    import jax
    import jax.numpy as jnp

    params = {"layer": {"w": jnp.ones(3)}}
    tree = {"params": params, "ema": params}
    for source in (tree, to(tree, "numpy"), jax.device_get(tree)):
        for result in ways_in(source, kit.name):
            assert not are_tied(kit, result["params"]["layer"]["w"], result["ema"]["layer"]["w"])


@pytest.mark.needs("jax", "optax", "torch")
def test_the_state_of_lbfgs_has_no_ties():
    import jax
    import optax

    state = optax.lbfgs().init({"w": jax.numpy.ones(3)})
    for result in ways_in(state, "torch"):
        addresses = [x.data_ptr() for x in jax.tree.leaves(result) if hasattr(x, "data_ptr")]
        assert len(set(addresses)) == len(addresses) > 5


@pytest.mark.needs("jax", "scipy")
def test_a_repeated_sparse_value_and_copies_that_can_be_donated():
    import jax

    matrix = to(np.eye(2, dtype="f4"), "jax", layout="coo")
    first, second = to([matrix, matrix], "numpy")
    assert not np.shares_memory(first.data, second.data)
    copies = to([matrix.data] * 2, "jax", copy=True)
    assert jax.jit(lambda a, b: (a + 1, b + 2), donate_argnums=(0, 1))(*copies)[1].tolist() == [3, 3]


@writing
@pytest.mark.needs("torch")
def test_tied_weights_stay_tied_although_they_are_read_only(kit):
    import torch

    weight = torch.nn.Parameter(torch.ones(3))
    # Within torch, each of two tracked views needs its own place in the graph.
    for tree in [[weight, weight]] + [[weight, weight[:]]] * (kit.name != "torch"):
        assert are_tied(kit, *to(tree, kit.name, copy=True))
        assert are_tied(kit, *interop.loads(interop.dumps(tree), to=kit.name))
    wide = weight.detach().double()
    assert are_tied(kit, *to([wide, wide[:]], kit.name, dtype="float16"))


@writing
@pytest.mark.needs("jax")
@pytest.mark.parametrize("options", [{}, {"mmap": True}])
@pytest.mark.parametrize("format", [None, "libtorch"])
def test_a_stored_value_is_no_tie_however_it_is_read(kit, tmp_path, format, options):
    import jax.numpy as jnp

    interop.save(tmp_path / "x", dict.fromkeys("ab", jnp.ones(16)), format=format)
    assert not are_tied(kit, *interop.load(tmp_path / "x", to=kit.name, **options).values())
    like = dict.fromkeys("ab", interop.Spec(kit.name, shape=(16,)))
    assert not are_tied(kit, *interop.load(tmp_path / "x", like=like, **options).values())


@writing
@pytest.mark.parametrize("mmap", [False, True])
def test_the_templates_ties_decide(kit, tmp_path, mmap):
    def load(stored, like):
        interop.save(tmp_path / str(id(stored)), stored)
        return interop.load(tmp_path / str(id(stored)), like=like, mmap=mmap)

    ones, first, second = np.ones(16, "f4"), kit.make(np.zeros(16, "f4")), kit.make(np.zeros(16, "f4"))
    assert not are_tied(kit, *load([ones, ones], [first, second]))
    assert are_tied(kit, *load([ones, ones], [first, first[:]]))
    assert are_tied(kit, *load([ones, ones.copy()], [first, first]))
    assert are_tied(kit, *load([ones, ones], [interop.spec(first), interop.spec(second)]))
    with pytest.raises(InteropError, match=r"x\[1\]: like= has one tensor here"):
        load([ones, ones * 2], [first, first])


@pytest.mark.needs("torch", "jax")
@pytest.mark.parametrize("order", [("torch", "jax"), ("jax", "torch"), ("torch", "torch")])
def test_views_of_one_stored_storage_are_kept_apart_by_a_template(tmp_path, order):
    import torch

    whole = torch.ones(32)
    torch.save([whole, whole[16:]], tmp_path / "x.pt")
    first, second = interop.load(tmp_path / "x.pt")
    assert second.data_ptr() == first[16:].data_ptr()
    loaded = interop.load(tmp_path / "x.pt", like=list(map(to, (whole.clone(), whole[16:].clone()), order)))
    loaded.pop(order.index("torch")).zero_()
    assert loaded[0].all()


def test_repeats_that_stand_for_too_many_copies_are_refused():
    constant, variable = [np.frombuffer(bytes(8))], [np.zeros(1)]
    for _ in range(60):
        constant, variable = [constant, constant], [variable, variable]
    with pytest.raises(InteropError, match="repeated containers"):
        to(constant, "numpy", copy=True)
    result = to(variable, "numpy", copy=True)
    assert result[0] is result[1]


@pytest.mark.parametrize("dtype", ["float16", "int64", "uint8", "complex128", "bool"])
def test_a_dtype_casts_the_leaves_of_its_own_kind(dtype):
    tree = {"f": np.float32([0.7, 1.9]), "i": np.int32([2]), "u": np.uint16([3]), "c": np.complex64([1j])}
    kind = np.dtype(dtype).kind.replace("u", "i")
    expected = {key: dtype if key.replace("u", "i") == kind else x.dtype.name for key, x in tree.items()}
    assert {key: x.dtype.name for key, x in to(tree, "numpy", dtype=dtype).items()} == expected
    assert {
        key: plan.result.dtype for key, plan in interop.explain(tree, "numpy", dtype=dtype).items()
    } == expected


@pytest.mark.needs("scipy")
def test_every_form_of_source_has_its_floats_checked():
    import scipy.sparse

    matrix = scipy.sparse.coo_array(([100.0, 100.0], ([0, 0], [1, 1])), shape=(2, 2))
    cases = [([1.5, np.nan], None), (np.array([np.inf + 0j]), None), (np.full((2, 2), 200.0), "coo")]
    for x, layout in (*cases, *((matrix, layout) for layout in (None, "dense", "csr", "csc"))):
        for call in (to, interop.explain):
            with pytest.raises(OverflowError, match="which int8 cannot hold"):
                call(x, "numpy", dtype="int8", layout=layout)
    assert to([-0.9, 255.9], "numpy", dtype="uint8").tolist() == [0, 255]
    assert to([2.0**64 - 2048], "numpy", dtype="uint64").tolist() == [2**64 - 2048]


@pytest.mark.needs("pyarrow")
@pytest.mark.parametrize("dtype", ["int64", "uint8", "bool"])
def test_a_nan_in_a_table_names_its_column(dtype):
    import pyarrow as pa

    for table in (pa.table({"age": [1.0, np.nan]}), pa.table({"id": [1, 2], "age": [1.0, np.nan]})):
        for call in (to, interop.explain):
            with pytest.raises(InteropError, match="column 'age'"):
                call(table, "numpy", dtype=dtype)


def test_silencing_one_thread_leaves_the_others_and_the_filters_alone():
    inside, done, before = threading.Event(), threading.Event(), list(warnings.filters)
    heard = []

    def silenced():
        with without_warnings():
            inside.set()
            done.wait()
            warnings.warn("not heard", stacklevel=1)
            heard.append("no error")

    thread = threading.Thread(target=silenced)
    thread.start()
    inside.wait()
    try:
        with pytest.raises(UserWarning):  # as the tests' filter makes it
            warnings.warn("heard", stacklevel=1)
        warnings.filterwarnings("ignore", "added meanwhile")
    finally:
        done.set()
        thread.join()
    assert heard == ["no error"]
    # With no GIL, a test's own filters are in its context, and not in this list.
    assert warnings.filters[0 if getattr(sys.flags, "context_aware_warnings", 0) else 1 :] == before
