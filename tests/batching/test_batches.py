import collections.abc
import itertools
import sys
import threading

import numpy as np
import pytest

import interop
from interop import InteropError, batches
from interop.testing.kits import kit_for
from interop.testing.suite.expectations import among, dense
from interop.testing.suite.isolation import run_forked

ROWS = np.arange(30, dtype=np.float32).reshape(10, 3)
EXPECTED = [ROWS[:4].tolist(), ROWS[4:8].tolist(), ROWS[8:].tolist()]


def pool_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("interop-batches")]


@among(dense)
@pytest.mark.parametrize("workers", [0, 2])
def test_every_kind_of_source(kit, workers):
    for source in (ROWS, kit.make(ROWS), list(ROWS), iter(ROWS), ROWS.tolist()):
        cast = (lambda batch: batch.astype("f4")) if isinstance(source, list) else None
        found = list(batches(source, 4, to=kit.name, map=cast, workers=workers))
        assert all(map(kit.is_tensor, found))
        assert [kit.read(batch).tolist() for batch in found] == EXPECTED


def test_containers_are_sliced():
    *_, last = batches({"x": (ROWS, ROWS[:, 0]), "names": list("abcdefghij"), "epoch": 3}, 4)
    assert (last["x"][1].tolist(), last["names"], last["epoch"]) == ([24, 27], ["i", "j"], 3)
    assert np.shares_memory(last["x"][0], ROWS)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows would write all of the sparse file")
def test_a_map_larger_than_memory_is_not_read_whole(tmp_path):
    data = np.memmap(tmp_path / "sparse-file", np.uint8, "w+", shape=(1 << 20, 1 << 16))  # 64 GiB
    data[5, 0] = 9
    assert [batch[:, 0].tolist() for batch in itertools.islice(batches(data, 3), 2)] == [[0, 0, 0], [0, 0, 9]]


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_sparse_sources(layout):
    found = list(batches(interop.to(ROWS, "numpy", layout=layout), 4))
    assert [(batch.format, batch.toarray().tolist()) for batch in found] == [
        (layout, rows) for rows in EXPECTED
    ]


def test_order_is_kept_when_a_later_batch_finishes_first():
    second_done = threading.Event()

    def work(batch):
        if batch[0] == 0:
            assert second_done.wait(60)
        second_done.set()
        return int(batch[0])

    assert list(batches(np.arange(5), 1, map=work, workers=2)) == [0, 1, 2, 3, 4]


def test_work_ahead_is_bounded_and_stops_with_the_loop():
    counter = itertools.count()
    for batch in batches(counter, 10, workers=2):
        assert batch.tolist() == list(range(10))
        break
    assert next(counter) == 40
    assert not pool_threads()


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("where", ["source", "map"])
def test_errors_arrive_in_their_turn(workers, where):
    source = (n + 0 * (1 // (n - 2)) if where == "source" else n for n in range(9))
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(batches(source, 1, map=lambda batch: 2 // (2 - int(batch[0])), workers=workers))
    assert seen == [1, 2]
    assert not pool_threads()


@pytest.mark.parametrize(
    "options",
    [{"size": 0}, {"size": 1.5}, {"workers": -1}, {"map": 3}, {"to": "nope"}, {"source": 3}, {"source": "a"}],
)
def test_bad_arguments_fail_before_the_loop(options):
    with pytest.raises(InteropError):
        batches(**{"source": ROWS, "size": 2, **options})


@pytest.mark.needs("torch", "tensorflow", "jax", "paddle")
def test_real_loaders():
    run_forked("""
        import numpy as np, torch, interop

        rows = np.arange(30, dtype=np.float32).reshape(10, 3)
        dataset = torch.utils.data.TensorDataset(torch.from_numpy(rows), torch.arange(10))
        # Workers start before the other frameworks' threads do, as forking requires.
        sizes = 4, 4, None, None
        loaders = [iter(torch.utils.data.DataLoader(dataset, size, num_workers=2)) for size in sizes]
        import tensorflow as tf
        records = tf.data.Dataset.from_tensor_slices((rows, np.arange(10)))

        def check(found, target):
            assert {interop.backend_of(part) for batch in found for part in batch} == {target}
            assert np.array_equal(np.concatenate([np.asarray(x + x) for x, _ in found]), 2 * rows)
            assert np.concatenate([np.asarray(y) for _, y in found]).tolist() == list(range(10))

        for index, target in enumerate(("jax", "tensorflow")):
            check([interop.to(batch, target) for batch in loaders[index]], target)
            check(list(interop.batches(loaders[2 + index], 4, to=target, workers=2)), target)
        for target in ("torch", "paddle"):
            check([interop.to(batch, target) for batch in records.batch(4)], target)
            check(list(interop.batches(records, 4, to=target, workers=2)), target)
    """)


@pytest.mark.parametrize("kind", [list, tuple, lambda labels: labels, collections.deque])
def test_any_sequence_of_labels_is_cut_by_row(kind):
    assert [list(labels) for _, labels in batches((ROWS[:4], kind(range(4))), 2)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], ("a", "b", "c"), range(3), [{"id": 0}] * 3, np.array(list("abc"))]
)
def test_labels_of_another_length_are_repeated_with_a_warning(labels):
    with pytest.warns(interop.UnconvertedWarning, match=r"4 rows, but x\['y'\] has 3 items") as caught:
        found = list(batches({"x": ROWS[:4], "y": labels}, 2))
    assert [(w.filename, list(batch["y"])) for w in caught for batch in found] == [
        (__file__, list(labels))
    ] * 2


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("base", [object, collections.abc.Sequence])
def test_a_data_set_ends_at_its_length(workers, base):
    class Cyclic(base):
        def __len__(self):
            return 10

        def __getitem__(self, index):
            return ROWS[index % 10]

    assert [
        batch.tolist() for batch in itertools.islice(batches(Cyclic(), 4, workers=workers), 5)
    ] == EXPECTED


@among(dense)
def test_a_map_that_is_falsy_still_gets_the_sources_tensors(kit):
    class Falsy(list):
        def __call__(self, batch):
            return type(batch)

    for source in (ROWS, list(ROWS)):
        assert set(batches(source, 4, to=kit.name, map=Falsy())) == {np.ndarray}


@pytest.mark.needs("torch")
@pytest.mark.parametrize(("target", "layout"), [(None, "dense"), ("numpy", "dense"), (None, "coo")])
def test_a_source_cannot_lose_its_memory_between_batches(target, layout):
    import torch

    x = torch.ones(8, 4) if layout == "dense" else torch.ones(8, 4).to_sparse()
    later = batches(x, 4, to=target)
    for part in [x] if layout == "dense" else [x._values(), x._indices()]:
        if not kit_for("torch").can_be_kept(part) and part.untyped_storage().resizable():
            part.untyped_storage().resize_(1 << 20).fill_(0)  # the batches come from a copy
            continue
        with pytest.raises(RuntimeError, match="not resizable"):
            part.untyped_storage().resize_(1 << 20)
    assert interop.to(next(later), "numpy", layout="dense").sum() == 16


@pytest.mark.needs("torch")
def test_batches_follow_a_source_into_shared_memory():
    import torch

    x = torch.ones(8, 4)
    later = batches(x, 4, to="numpy")
    x.share_memory_()
    assert next(later).ctypes.data == x.data_ptr()


def test_workers_see_context_variables():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        next(batches(ROWS, 4, map=lambda batch: 1 / batch, workers=2))


@pytest.mark.needs("jax")
def test_workers_have_jaxs_settings():
    import jax

    wide = ROWS.astype(np.float64)
    with jax.enable_x64(True):
        found = [
            *batches(wide, 4, to="jax", workers=2),
            *batches(list(wide), 4, map=jax.numpy.sin, workers=2),
        ]
    assert {batch.dtype.name for batch in found} == {"float64"}


@pytest.mark.needs("torch")
def test_workers_have_torchs_settings():
    import torch

    def work(batch):
        result = layer(batch)
        return result.requires_grad, result.is_inference(), result.dtype, torch.empty(1).device.type

    layer, x = torch.nn.Linear(3, 1), torch.from_numpy(ROWS)
    for mode in (
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ):
        with mode():
            assert set(batches(x, 4, map=work, workers=2)) == {work(x)}


@pytest.mark.needs("paddle")
def test_workers_have_paddles_settings():
    import paddle

    with paddle.no_grad():
        assert not any(batches(ROWS, 4, map=lambda batch: paddle.is_grad_enabled(), workers=2))


@pytest.mark.needs("mlx")
def test_lazy_arrays_cross_threads():
    import mlx.core as mx

    items = (mx.array(row) * 1 for row in ROWS)
    assert [batch.tolist() for batch in batches(items, 4, map=lambda batch: batch + 0, workers=2)] == EXPECTED
