"""A pickle's objects load as plain values or as Opaque records, and never block the rest."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import pickle
import types
import uuid
import warnings
import zoneinfo

import numpy as np
import pytest
from storage_cases import assert_refused, assert_same_tree, needs_zones, torch_bytes, warned

import interop
from interop._cli import main

W = np.arange(6, dtype=np.float32).reshape(2, 3)
PROTOCOLS = pytest.mark.parametrize("protocol", range(6))
Moments = collections.namedtuple("Moments", "count mean")
VALUES = [
    pathlib.Path("runs/a"),
    pathlib.Path(),
    pathlib.PureWindowsPath("C:/runs"),
    datetime.datetime(2020, 1, 2, 3, 4, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
    datetime.date(2020, 1, 2),
    datetime.time(3, 4),
    datetime.timedelta(1, 2),
    decimal.Decimal("1.10"),
    fractions.Fraction(1, 3),
    uuid.UUID(int=5),
    range(1, 9, 2),
    slice(None, 3),
]


@dataclasses.dataclass
class Config:
    weight: object


class Table(dict):
    pass


class Rows(list):
    pass


class Mode(enum.Enum):
    TRAIN = 1
    TEST = 2


@PROTOCOLS
def test_standard_values_load_as_data(protocol):
    records = [argparse.Namespace(w=W), types.SimpleNamespace(a=1), argparse.Namespace()]
    tree = {"values": VALUES, "as data": [*records, np.str_("")], VALUES[4]: 1}
    expected = {"values": VALUES, "as data": [{"w": W}, {"a": 1}, {}, ""], VALUES[4]: 1}
    assert_same_tree(interop.loads(pickle.dumps(tree, protocol)), expected)


@PROTOCOLS
@pytest.mark.parametrize("maxlen", [None, 0, 2])
def test_a_moving_window_keeps_its_length(protocol, maxlen):
    window = collections.deque([1, W], maxlen)
    loaded = interop.loads(pickle.dumps({"window": window}, protocol))["window"]
    for each in (window, loaded):
        each.append(3)
    assert (type(loaded), loaded.maxlen) == (collections.deque, maxlen)
    assert_same_tree(list(loaded), list(window))


@PROTOCOLS
@needs_zones
def test_a_pickled_time_zone(protocol):
    moment = datetime.datetime(2020, 6, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
    assert repr(interop.loads(pickle.dumps(moment, protocol))) == repr(moment)


@pytest.mark.parametrize(
    "payload",
    [
        b"cfractions\nFraction\nV1e999999999\n\x85R",
        b"cdatetime\ndate\nK\1\x85R",
        b"cargparse\nNamespace\n",
        b"ccollections\ndeque\nK\1\x85R",
        b"ccollections\ndeque\n)J\xff\xff\xff\xff\x86R",  # a negative length
        b"ccollections\ndeque\ncbuiltins\nrange\nJ\0\0\x10\0\x85R\x85R",
        b"cbuiltins\nset\ncm\nC\n)R\x85R",
    ],
)
def test_a_standard_value_in_an_unusual_form_is_opaque(payload):
    assert isinstance(warned("Opaque", interop.loads, b"\x80\2" + payload + b"."), interop.Opaque)


@PROTOCOLS
def test_other_objects_are_opaque_and_keep_their_tensors(protocol):
    table = Table(w=W)
    table.note = "kept"
    tree = {"w": W, "config": Config(W), "table": table, "rows": Rows([W]), "moments": Moments(1, W)}
    loaded = warned(
        r"Config' at 'config', .*Table.*Rows.*Moments", interop.loads, pickle.dumps(tree, protocol)
    )
    assert_same_tree(loaded["w"], W)
    assert loaded["config"].name == f"{__name__}.Config"
    assert loaded["table"].state == {"note": "kept"}
    inner = [loaded["config"].state["weight"], loaded["table"].items["w"], loaded["rows"].items[0]]
    assert all(tensor is loaded["w"] for tensor in (*inner, loaded["moments"].args[1]))


@pytest.mark.among(lambda kit: kit.capabilities.dense)
def test_tensors_inside_a_record_are_converted(kit):
    data = pickle.dumps(Config(W))
    assert kit.is_tensor(warned("Config", interop.loads, data, to=kit.name).state["weight"])
    assert kit.is_tensor(interop.to(warned("Config", interop.loads, data), kit.name).state["weight"])


def test_classes_and_objects_can_be_keys():
    tree = {Config: W, Mode.TRAIN: 1, (Mode.TEST, 1): 2, "modes": {Mode.TRAIN}}
    loaded = warned("Config.*Mode", interop.loads, pickle.dumps(tree))
    config, train, (test, _), _ = loaded
    assert (config.name, train.args, test.args, loaded["modes"]) == (
        f"{__name__}.Config",
        (1,),
        (2,),
        {train},
    )
    assert_same_tree(loaded[config], W)
    assert list(interop.loads(interop.dumps(loaded)))[:2] == [f"{__name__}.Config", f"{__name__}.Mode(1,)"]


def test_a_link_back_to_a_parent_is_cut():
    root = {"w": W, "child": Config(None)}
    root["child"].weight = [root, root["child"]]
    loaded = warned("Config", interop.loads, pickle.dumps(root))
    assert [(link.name, link.state) for link in loaded["child"].state["weight"]] == [
        ("builtins.dict", None),
        (f"{__name__}.Config", None),
    ]


@PROTOCOLS
def test_pickled_arrays_of_records_and_masks_keep_their_bytes(protocol):
    records = np.array([(1, 2.0)], "i4,f4")
    tree = {"records": records, "masked": np.ma.masked_array(W, W > 2), "w": W}
    loaded = warned("numpy", interop.loads, pickle.dumps(tree, protocol))
    assert repr(records.tobytes())[1:] in repr(loaded["records"])
    assert W.tobytes() in loaded["masked"].state


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "coo_matrix", "bsr_array"])
def test_a_pickled_scipy_matrix(kind):
    import scipy.sparse

    for protocol in (0, 2, 5):
        loaded = interop.loads(pickle.dumps({"graph": getattr(scipy.sparse, kind)(W)}, protocol))["graph"]
        assert (loaded.format, loaded.toarray().tolist()) == (kind[:3], W.tolist())


@pytest.mark.among(lambda kit: kit.name in ("torch", "jax", "tensorflow"))
def test_tensors_in_a_bare_pickle(kit):
    loaded = interop.loads(pickle.dumps({"w": kit.make(W)}))["w"]
    assert kit.is_tensor(loaded)
    assert_same_tree(kit.read(loaded), W)


def test_a_joblib_file_is_refused_by_name():
    assert_refused(b"\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n.", "joblib.load")


@pytest.mark.parametrize("format", ["safetensors", "libtorch"])
def test_no_writer_turns_a_record_into_a_global(format):
    data = interop.dumps({"hook": interop.Opaque("posix.system", ("ls",), {"w": W})}, format=format)
    assert b"cposix" not in data
    expected = {"hook": {"name": "posix.system", "args": ("ls",), "state": {"w": W}, "items": None}}
    assert_same_tree(interop.loads(data, to="numpy"), expected)


def test_the_commands_see_inside_records(tmp_path, capsys):
    tree = {
        "config": Config(W),
        "path": pathlib.PurePosixPath("a"),
        "labels": np.array(["x", "y"]),
        Config: 1,
    }
    (tmp_path / "in").write_bytes(pickle.dumps(tree))
    assert main(["inspect", str(tmp_path / "in")]) == 0
    printed = capsys.readouterr()
    assert "config.state.weight  [2, 3]" in printed.out
    assert "warning: " in printed.err
    assert main(["convert", str(tmp_path / "in"), str(tmp_path / "out")]) == 0
    config = {"name": f"{__name__}.Config", "args": (), "state": {"weight": W}, "items": None}
    expected = {"config": config, "path": tree["path"], "labels": ["x", "y"], config["name"]: 1}
    assert_same_tree(interop.load(tmp_path / "out"), expected)


@pytest.mark.needs("torch")
def test_a_whole_module_and_optimiser():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2))
    optimiser = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).sum().backward()
    optimiser.step()
    data = torch_bytes({"model": model, "optimiser": optimiser, "version": torch.__version__})
    loaded = warned("Sequential.*Linear.*Adam", interop.loads, data)
    weight = loaded["model"].state["_modules"]["0"].state["_parameters"]["weight"]
    assert torch.equal(weight, model[0].weight)
    (key, moments), _ = loaded["optimiser"].state["state"].items  # tensors are its keys
    assert key is weight
    assert torch.equal(moments["exp_avg"], optimiser.state[model[0].weight]["exp_avg"])
    assert (type(loaded["version"]), loaded["version"]) == (str, torch.__version__)


@pytest.mark.needs("torch")
def test_torch_tensors_that_have_no_neutral_form():
    import torch

    with warnings.catch_warnings(action="ignore"):
        odd = {
            "meta": torch.nn.Parameter(torch.empty(2, device="meta")),
            "nested": torch.nested.nested_tensor([torch.ones(1), torch.zeros(2)]),
            "quantised": torch.quantize_per_tensor(torch.tensor([0.1, -0.3]), 0.1, 0, torch.qint8),
            "complex32": torch.ones(1, dtype=torch.complex32),
        }
        data = torch_bytes({"w": torch.tensor(W), **odd})
    loaded = warned("meta_tensor.*nested.*qtensor.*complex32", interop.loads, data, to="numpy")
    assert_same_tree(loaded["w"], W)
    payloads = {name: loaded[name].args[0].tolist() for name in odd if name != "meta"}
    assert payloads == {
        "nested": [1, 0, 0],
        "quantised": [1, -3],
        "complex32": [0, 60, 0, 0],
    }


@pytest.mark.needs("torch")
def test_tensors_that_hang_on_other_tensors_are_announced():
    import torch

    weight, state = torch.nn.Parameter(torch.ones(2)), collections.OrderedDict(w=torch.ones(1))
    weight.scale, state.mean = torch.ones(1), torch.ones(1)
    loaded = warned(r"attributes.*\(1 in all\)", interop.loads, torch_bytes([weight, state]))
    assert (loaded[0].tolist(), loaded[1].mean.tolist()) == ([1, 1], [1])
    weight.scale = state.mean = state["w"]
    assert len(interop.loads(torch_bytes([weight, state]))) == 2
