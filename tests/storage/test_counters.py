"""A Counter stays one, since torch's MultiStepLR keeps its milestones in one and calls its methods."""

import io
import pathlib
import pickle
from collections import Counter

import numpy as np
import pytest
from storage_cases import assert_same_tree, torch_bytes

import interop

COUNTS = Counter({7: 1, 2: 3, "gone": 0, "owed": -1})


def assert_same_counter(found, expected):
    assert (type(found), list(found.items())) == (Counter, list(expected.items()))


@pytest.mark.parametrize("format", ["safetensors", "torch", "paddle", "libtorch"])
@pytest.mark.parametrize("counts", [Counter({7: 1, 0: 3}), Counter("aab"), Counter()], ids=repr)
def test_it_comes_back_from_each_format(format, counts):
    loaded = interop.loads(interop.dumps({"runs": [{"counts": counts}]}, format=format))
    assert_same_counter(loaded["runs"][0]["counts"], counts)


@pytest.mark.parametrize("format", ["safetensors", "torch", "paddle", "libtorch", "npz"])
def test_it_can_be_the_whole_tree_and_hold_tied_tensors(format):
    total = np.arange(3)
    loaded = interop.loads(interop.dumps(Counter(a=total, b=total), format=format), to="numpy")
    assert (type(loaded), loaded["a"] is loaded["b"]) == (Counter, True)
    assert_same_tree(dict(loaded), {"a": total, "b": total})


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_it_comes_back_from_a_pickle(protocol):
    counts = [COUNTS, Counter([pathlib.PurePosixPath("a")])]
    data = pickle.dumps({"counts": counts}, protocol)
    for found, expected in zip(interop.loads(data)["counts"], counts, strict=True):
        assert_same_counter(found, expected)


def test_a_part_of_it_is_one_and_a_template_decides():
    data = interop.dumps(COUNTS)
    assert_same_counter(interop.loads(data, keys=["2"]), Counter({2: 3}))
    assert_same_counter(interop.loads(data, like=Counter()), COUNTS)
    assert_same_tree(interop.loads(data, like={}), dict(COUNTS))


def test_its_attributes_are_kept_or_refused():
    counts = Counter("a")
    counts.corpus = "news"
    loaded = interop.loads(interop.dumps(counts))
    assert_same_counter(loaded, counts)
    assert loaded.corpus == "news"
    with pytest.raises(TypeError, match=r"\['corpus'\] of a Counter"):
        interop.dumps(counts, format="torch")
    counts.total = 1
    with pytest.raises(ValueError, match="hide a Counter's methods"):
        interop.dumps(counts)


@pytest.mark.needs("paddle")
def test_paddle_reads_it_as_a_dict(tmp_path):
    import paddle

    interop.save(tmp_path / "x.pdopt", {"schedule": [COUNTS], "w": np.ones(1)})
    assert_same_tree(paddle.load(str(tmp_path / "x.pdopt"))["schedule"], [dict(COUNTS)])


@pytest.mark.needs("torch")
@pytest.mark.parametrize("route", ["own file", "to torch.load", "from torch.save"])
@pytest.mark.filterwarnings("ignore:The epoch parameter")  # an older SequentialLR passes it itself
def test_a_schedule_with_a_warm_up_resumes(route):
    import torch
    from torch.optim import lr_scheduler

    def start():
        optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
        phases = [
            lr_scheduler.LinearLR(optimiser, total_iters=3),
            lr_scheduler.MultiStepLR(optimiser, [2, 4, 4]),
        ]
        return optimiser, lr_scheduler.SequentialLR(optimiser, phases, [3])

    def rates(parts, steps):
        for _ in range(steps):
            for part in parts:
                part.step()
            yield parts[1].get_last_lr()

    first, resumed = start(), start()
    before = list(rates(first, 1))
    state = [part.state_dict() for part in first]
    if route == "to torch.load":
        state = torch.load(io.BytesIO(interop.dumps(state, format="torch")), weights_only=True)
    else:
        state = interop.loads(interop.dumps(state) if route == "own file" else torch_bytes(state))
    for part, saved in zip(resumed, state, strict=True):
        part.load_state_dict(saved)
    assert before + list(rates(resumed, 9)) == list(rates(start(), 10))
