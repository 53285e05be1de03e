"""What `save` accepts comes back equal, and it refuses the rest."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import io
import json
import pathlib
import pickle
import struct
import threading
import uuid
import zoneinfo

import numpy as np
import pytest
from storage_cases import (
    SAMPLES,
    assert_refused,
    assert_same_tree,
    header_of,
    needs_zones,
    safetensors_bytes,
    torch_bytes,
    warned,
)

import interop
from interop import InteropError

W = np.arange(6, dtype=np.float32).reshape(2, 3)
Pair = collections.namedtuple("Pair", "left right")
VALUES = [
    *map(decimal.Decimal, ("1.10", "-0", "-Infinity", "1e999999", "0." + "3" * 100)),
    fractions.Fraction(-(10**40), 3),
    uuid.UUID(int=5),
    pathlib.PurePosixPath("a/\udcff"),
    pathlib.PureWindowsPath("C:/runs"),
    dt.date(2020, 1, 2),
    dt.time(3, 4, 5, 6, dt.UTC, fold=1),
    dt.datetime(2020, 1, 2, 3, 4, 5, 6),
    dt.datetime(1, 1, 2, tzinfo=dt.timezone(dt.timedelta(hours=-2, microseconds=1), "Odd")),
    dt.timedelta.max,
    dt.timedelta(microseconds=-1),
    dt.UTC,
    range(10**20, 0, -3),
]


class Tagged(list):
    pass


class Phase(enum.Enum):
    TRAIN = "train"
    TEST = "test"


@dataclasses.dataclass
class State:
    w: object
    setting: object = dataclasses.field(default=None, metadata={"static": True})


class Graph:
    def __init__(self, edges, note):
        self.edges, self.note = edges, note


interop.register_container(
    Graph, lambda g: ({"edges": g.edges}, g.note), lambda items, note: Graph(**items, note=note)
)


def tagged(items, **attributes):
    made = Tagged(items)
    vars(made).update(attributes)
    return made


def again(tree, **options):
    return interop.loads(interop.dumps(tree), **options)


def version_of(tree):
    return json.loads(header_of(interop.dumps(tree))["__metadata__"]["interop"])["version"]


def described(tree):
    return safetensors_bytes(
        {"__metadata__": {"interop": json.dumps({"version": 2, "tree": tree, "tensors": []})}}
    )


@pytest.mark.parametrize("value", [*VALUES, pathlib.Path("runs/a")], ids=lambda value: type(value).__name__)
def test_standard_values_come_back_as_items_keys_and_members(value):
    tree = [value, {value: 1, (value, 1): 2}, {value}, slice(value, None, (1, 2))]
    for loaded in (again(tree), interop.unpack(pickle.loads(pickle.dumps(interop.pack(tree))))):
        assert (loaded, repr(loaded)) == (tree, repr(tree))


@needs_zones
def test_a_time_zone_keeps_its_rules():
    moment = dt.datetime(2020, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"), fold=1)
    loaded, zone = again([moment, moment.tzinfo])
    assert (loaded.utcoffset(), loaded, zone) == (dt.timedelta(hours=1), moment, moment.tzinfo)
    utc = b"TZif" + bytes(32) + struct.pack(">2i", 1, 4) + bytes(6) + b"UTC\0"
    nameless = zoneinfo.ZoneInfo.from_file(io.BytesIO(utc))
    with pytest.raises(InteropError, match="made from its key"):
        interop.dumps(moment.replace(tzinfo=nameless))
    assert_refused(described({"ZoneInfo": ["Mars/Olympus"]}), "does not know.*tzdata")


@pytest.mark.parametrize(
    "tree",
    [
        {"Decimal": ["many"]},
        {"Decimal": [1]},
        {"Fraction": [1, 0]},
        {"Fraction": ["1e999999999", 1]},
        {"Fraction": [{"int": "0x" + "f" * 5000}, 3]},
        {"range": [0, 1, 0]},
        {"date": [2020, 13, 1]},
        {"time": [1, 2, 3, 4, "UTC", 0]},
        {"ZoneInfo": ["../zone"]},
        {"ZoneInfo": ["/zone"]},
        {"Popen": ["ls"]},
        {"namedtuple": [["a", "a"], [1, 2]]},
        {"namedtuple": [["a"], [1, 2]]},
        {"deque": [1, [1, 2]]},
        {"Counter": [1]},
        {"attributes": [{"Counter": []}, [["elements", 1]]]},
        {"attributes": [1, [["a", 1]]]},
        {"attributes": [[], [[1, 1]]]},
        {"attributes": [[], [["__array_interface__", 1]]]},
        {"attributes": [{"dict": []}, [["items", 1]]]},
        {"record": [{"dict": [["a", 1]]}, [["a", 2]]]},
    ],
    ids=lambda tree: str(tree)[:40],
)
def test_an_invalid_value_in_a_file_is_refused(tree):
    assert_refused(described(tree), "corrupt")


def test_a_pickle_sets_no_special_attribute():
    state = collections.OrderedDict(a=1)
    vars(state).update(__deepcopy__=1, note="kept")
    assert vars(interop.loads(pickle.dumps(state))) == {"note": "kept"}


class Summer(dt.tzinfo):
    def utcoffset(self, moment):
        return dt.timedelta(hours=2)


def with_unit(value):
    value.unit = "m"
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (dt.datetime(2020, 1, 1, tzinfo=Summer()), "datetime.timezone"),
        (fractions.Fraction(1, 7**9000), "16,384 bits"),
        (slice(W), "cannot be stored"),
        (Phase.TEST, "Store its value"),
        (with_unit(type("Length", (float,), {})(2)), r"attributes \['unit'\]"),
        (with_unit(type("Lengths", (set,), {})()), r"attributes \['unit'\]"),
        (with_unit(W.view(type("Lengths", (np.ndarray,), {}))), r"\['unit'\].*numpy.asarray"),
        (tagged([], rng=np.random.default_rng()), r"\.rng.*Generator cannot be stored"),
        (tagged([], lock=[threading.Lock()]), r"\.lock\[0\]"),
        (tagged([], stop=with_unit(type("Stopper", (), {"__call__": len})())), r"\.stop"),
        (State(W, np.random.default_rng()), r"\.setting"),
        (Graph(W, np.random.default_rng()), r"\.context"),
    ],
)
def test_what_would_be_lost_is_refused_before_a_byte_is_written(value, message, tmp_path):
    with open(tmp_path / "x", "wb") as file, pytest.raises(InteropError, match=message):
        interop.save(file, {"first": W, "value": value})
    assert not (tmp_path / "x").stat().st_size


@pytest.mark.needs("torch")
def test_a_torch_tensor_with_attributes_is_refused():
    import torch

    for tensor in (
        torch.nn.Parameter(torch.ones(1)),
        torch.ones(1).as_subclass(type("Sub", (torch.Tensor,), {})),
    ):
        assert again(tensor).tolist() == [1]
        with pytest.raises(InteropError, match=r"\['unit'\].*as_subclass"):
            interop.dumps(with_unit(tensor))
        assert again(tensor.detach().as_subclass(torch.Tensor)).tolist() == [1]


@pytest.mark.needs("pyarrow")
def test_arrow_data_is_refused_if_it_would_lose_columns_or_nulls():
    import pyarrow as pa

    table = pa.table({"a": [1, None], "b": ["x", "y"]})
    for value, remedy in (
        (table, "to_pydict"),
        (table.to_batches()[0], "to_pydict"),
        (table["a"], "to_pylist"),
    ):
        with pytest.raises(InteropError, match=remedy):
            interop.dumps(value)
    assert pa.table(again(table.to_pydict())) == table
    assert again(pa.array([1, 2])).tolist() == [1, 2]


def test_deques_and_enums():
    window = again(collections.deque([1, 2], 2))
    assert (window, window.maxlen) == (collections.deque([1, 2]), 2)
    level = enum.IntEnum("Level", "low high")
    assert again(level.high, like=level.low) is level.high


def test_complex128_of_the_highest_rank():
    array = np.full((1,) * 64, 1 + 2j)
    assert (again(array).shape, again(array).item()) == (array.shape, 1 + 2j)


@pytest.mark.parametrize(
    ("stored", "fresh"),
    [
        (7, 0),
        (None, 0),
        ((1, 2, 3), (0,)),
        ((), (0,)),
        ("relu", (1, 2)),
        (Phase.TEST, Phase.TRAIN),
        (np.dtype("f2"), np.dtype("f2")),
        ((len, 7), (len, 0)),
        ({"f": len, "epoch": 7}, {"f": len, "other": 0}),
        (Pair(len, 7), Pair(len, 0)),
        (State(1, 7), State(0, 0)),
    ],
)
def test_static_fields_contexts_and_attributes_come_from_the_file_and_code_from_the_template(stored, fresh):
    assert_same_tree(again(State(W, stored), like=State(W, fresh)).setting, stored)
    assert_same_tree(again(Graph(W, stored), like=Graph(W, fresh)).note, stored)
    assert_same_tree(again(tagged([], note=stored), like=tagged([], note=fresh)).note, stored)


def test_another_dtype_in_a_static_field_is_an_error():
    with pytest.raises(InteropError, match=r"'setting' \(stored as 'float16'"):
        again(State(W, np.dtype("f2")), like=State(W, np.dtype("f4")))


def test_code_is_left_out_only_beside_the_items():
    assert again(tagged([1], hook=len, module=np)) == [1]
    with pytest.raises(InteropError, match=r"x\[1\]"):
        interop.dumps([tagged([], hook=len), len])


def test_a_context_is_reachable_and_may_be_the_object_itself():
    assert again(Graph(W, "ring")).context == "ring"
    own = type("Own", (Graph,), {})
    interop.register_container(
        own, lambda g: ({"edges": g.edges}, g), lambda items, g: own(**items, note=g.note)
    )
    assert again(own(W, "ring"), like=own(W, "")).note == "ring"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("jax", "torch")]
)
def test_the_context_of_a_pytree_node(name):
    node = type("Node", (), {"__init__": Graph.__init__})
    if name == "jax":
        import jax

        jax.tree_util.register_pytree_node(
            node, lambda g: ([g.edges], g.note), lambda note, xs: node(*xs, note)
        )
    else:
        from torch.utils import _pytree

        _pytree.register_pytree_node(node, lambda g: ([g.edges], g.note), lambda xs, note: node(*xs, note))
    resumed = again(node(W, ("ring", 7)), like=node(W * 0, ("", 0)))
    assert (resumed.note, resumed.edges.tolist()) == (("ring", 7), W.tolist())


def test_a_tensor_attribute_that_the_file_lacks_is_announced():
    resumed = warned("attributes 'mean'", again, [1], like=tagged([0], mean=W, note="fresh"))
    assert (resumed, resumed.mean is W, resumed.note) == ([1], True, "fresh")


def test_an_attribute_that_the_template_cannot_take_is_extra():
    with pytest.raises(InteropError, match="Extra: 'note'"):
        again(tagged([1, 2], note=1), like=Pair(0, 0))


def test_a_pickled_objects_attributes_fill_a_template():
    resumed = interop.loads(pickle.dumps(tagged([W], mean=W + 1)), like=tagged([W * 0], mean=W * 0))
    assert_same_tree([*resumed, resumed.mean], [W, W + 1])


@pytest.mark.needs("torch")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("writer", ["safetensors", "libtorch", "ot", "torch", "stream"])
def test_a_state_dict_keeps_its_modules_versions(writer):
    import torch
    from torch.ao.quantization import MinMaxObserver

    state = torch.nn.Sequential(MinMaxObserver(eps=1e-3)).state_dict()
    if writer in ("torch", "stream"):
        data = torch_bytes(state, _use_new_zipfile_serialization=writer == "torch")
    else:
        data = interop.dumps(state, format=writer)
    fresh = torch.nn.Sequential(MinMaxObserver()).state_dict()
    for options in ({}, {"like": fresh}, {"like": dict(fresh)}, {"keys": "0.*"}):
        model, loaded = torch.nn.Sequential(MinMaxObserver()), interop.loads(data, **options)
        model.load_state_dict(loaded)
        assert (model[0].eps.item(), loaded._metadata) == (state["0.eps"].item(), state._metadata)
    assert type(interop.loads(data, like=interop.to(dict(fresh), "numpy"))) is dict


def test_shards_pool_their_versions(tmp_path):
    for name in "ab":
        shard = collections.OrderedDict({name: W})
        shard._metadata = {name: {"version": 2}}
        interop.save(tmp_path / name, shard)
    (tmp_path / "x.index.json").write_text(json.dumps({"weight_map": {"a": "a", "b": "b"}}))
    loaded = interop.load(tmp_path / "x.index.json")
    assert (list(loaded), list(loaded._metadata)) == (["a", "b"], ["a", "b"])


def test_a_libtorch_archive_keeps_containers_or_refuses_them():
    tree = {"window": collections.deque([1], 3), "inner": [Pair(1, tagged([2], note=VALUES))]}
    data = interop.dumps(tree, format="libtorch")
    loaded = interop.loads(data)
    assert (loaded, loaded["window"].maxlen, loaded["inner"][0][1].note) == (tree, 3, VALUES)
    swapped = collections.namedtuple("Pair", "right left")
    assert interop.loads(data, keys="inner", like={"inner": [swapped([], 0)]})["inner"][0].left == 1
    for value in (tagged([], mean=W), decimal.Decimal(1)):
        with pytest.raises(InteropError, match="own format"):
            interop.dumps({"a": value}, format="libtorch")


def test_version_1_is_written_if_it_will_do():
    assert version_of({"w": W, "more": collections.OrderedDict(state=State(W, 1), rows=Tagged())}) == 1
    assert {version_of(tree) for tree in (Pair(1, 2), tagged([], a=1), range(1), collections.deque())} == {2}


def version_2_sample():
    """What samples/version2.safetensors was saved from."""
    record, state = State(W, 7), collections.OrderedDict(w=W)
    record.mean, state._metadata = W + 1, {"": {"version": 2}}
    containers = [
        Pair(W, 1),
        collections.deque([1], 3),
        tagged([1], note="a"),
        record,
        state,
        Graph(W, "ring"),
    ]
    return {"values": [*VALUES, slice(1, None)], "path": pathlib.Path("runs/a"), "containers": containers}


def test_a_file_of_version_2_still_opens():
    loaded = interop.load(SAMPLES / "version2.safetensors")
    assert (repr(loaded["values"]), loaded["path"].parts) == (repr([*VALUES, slice(1, None)]), ("runs", "a"))
    pair, window, rows, record, state, graph = loaded["containers"]
    assert_same_tree([pair, record], [(W, 1), {"w": W, "setting": 7, "mean": W + 1}])
    assert (window, window.maxlen, rows, rows.note) == (collections.deque([1]), 3, [1], "a")
    assert (state._metadata, graph.context) == ({"": {"version": 2}}, "ring")


def test_a_stored_counter_still_opens():
    assert repr(interop.loads(described({"Counter": [[2, 3], ["a", 1]]}))) == "Counter({2: 3, 'a': 1})"
