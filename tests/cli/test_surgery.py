"""The options of interop convert, and interop diff."""

import collections
import json
import sys

import numpy as np
import pytest
from storage_cases import assert_same_tree, entry, header_of, safetensors_bytes, torch_bytes

import interop
from interop._cli import main

A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.arange(2)


@pytest.fixture
def convert(tmp_path):
    def run(tree, *options, output="out", status=0):
        interop.save(tmp_path / "in", tree, metadata={"licence": "MIT"})
        assert main(["convert", str(tmp_path / "in"), str(tmp_path / output), *options]) == status
        if status:
            assert not (tmp_path / output).exists()
            return None
        assert interop.read_metadata(tmp_path / output) == {"licence": "MIT"}
        return interop.load(tmp_path / output, to="numpy")

    return run


@pytest.mark.parametrize("output", ["w.safetensors", "w.pt", "w.npz", "w.pdparams"])
def test_a_training_checkpoint_becomes_plain_weights(convert, output):
    state = collections.OrderedDict({"module.fc.w": A, "module.head.w": A, "module.fc.count": B})
    state._metadata = {"": {"version": 1}, "module": {"version": 2}, "module.fc": {"version": 3}}
    options = ["--keys", "state_dict.*", "--strip-prefix", "state_dict.", "--strip-prefix", "module"]
    loaded = convert(
        {"epoch": 1, "state_dict": state}, *options, "--rename", "fc=body", "--dtype", "fp16", output=output
    )
    assert_same_tree(dict(loaded), {"body.w": A.astype("f2"), "head.w": A.astype("f2"), "body.count": B})
    assert loaded["body.w"] is loaded["head.w"]
    assert loaded._metadata == {"": {"version": 2}, "body": {"version": 3}}


@pytest.mark.parametrize(
    ("tree", "options", "expected"),
    [
        ({"a": {"w": A}, "ab": (B,)}, "--rename a=c", {"c": {"w": A}, "ab": (B,)}),
        ({"a": A, "b": B}, "--rename a=b --rename b=a", {"b": A, "a": B}),
        ({"a": {"w": A}, "b": {"v": B}}, "--rename a.w=b.w", {"b": {"w": A, "v": B}}),
        ({"m": {"a.w": A}}, "--rename m.a=m.b.c", {"m": {"b.c.w": A}}),
        ({"x.gamma": A, "y": {"gamma": B}}, "--rename *.gamma=*.weight", {"x.weight": A, "y": {"weight": B}}),
        ({"layers": [A, {7: B}]}, "--rename layers.1=head", {"layers": [A], "head": {7: B}}),
        ({"layers": [A, B]}, "--strip-prefix layers", [A, B]),
        ({"ema_w": A, "w2": B, "none": {}}, "--strip-prefix ema_", {"w": A, "w2": B, "none": {}}),
        ({"a": A, "b": B, "c": 1}, "--keys a --keys c", {"a": A, "c": 1}),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_names_change_and_the_rest_keeps_its_nesting(convert, tree, options, expected):
    assert_same_tree(convert(tree, *options.split()), expected)


@pytest.mark.parametrize("rule", ["*.gamma=*.weight", "*run=*trial"])
def test_a_wildcard_leaves_the_types_of_containers_that_it_does_not_take_apart(convert, rule):
    kept = ((0.9, 0.99), collections.Counter([3, 0]), collections.deque([1], 2))
    loaded = convert({"norm": {"gamma": A}, "run": kept}, "--rename", rule)
    assert repr(loaded["trial" if "trial" in rule else "run"]) == repr(kept)


def test_a_renamed_key_of_a_counter_is_no_position(convert):
    assert convert({"n": collections.Counter({0: 5, "a": 1})}, "--rename", "n.a=m") == {"n": {0: 5}, "m": 1}


def test_an_npz_gets_dotted_names(convert):
    assert_same_tree(convert({"a": {"b": [A]}, "step": 3}, output="w.npz"), {"a.b.0": A, "step": np.array(3)})


@pytest.mark.parametrize(
    ("tree", "options", "message"),
    [
        ({"m": {"w": A}, "w": B}, "--strip-prefix m.", "'m.w' and 'w' would collide"),
        ({"a": {"w": A}, "b.w": B}, "--rename a=b", "would collide at 'b.w'"),
        ({"a": {"w": A}, "b": B}, "--rename a=b", "would collide at 'b'"),
        ({"a": {"w": A}, "a.w": B}, "--format npz", "would collide at 'a.w'"),
        ({"a": A}, "--strip-prefix a", "no name left"),
        ({"ab": A}, "--strip-prefix a", "No name starts with 'a'"),
        ({"a": A}, "--keys b", "Nothing matches 'b'"),
        ({"a": A}, "--dtype float33", "not one of the dtypes"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_mistake_writes_nothing(convert, capsys, tree, options, message):
    convert(tree, *options.split(), status=1)
    assert message in capsys.readouterr().err


def test_packed_floats_keep_their_dtype_or_are_refused(tmp_path, capsys):
    header = {"__metadata__": {"a": "b"}, "w": entry("F4", [2, 2], 0, 2), "six": entry("F6_E2M3", [4], 2, 5)}
    (tmp_path / "in").write_bytes(safetensors_bytes(header, b"abcde"))
    command = ["convert", str(tmp_path / "in"), str(tmp_path / "out")]
    assert main(command) == 1
    assert "F6_E2M3, which interop does not write" in capsys.readouterr().err
    assert main([*command, "--keys", "w"]) == 0
    data = (tmp_path / "out").read_bytes()
    assert (header_of(data)["w"], header_of(data)["__metadata__"]["a"], data[-2:]) == (
        header["w"],
        "b",
        b"ab",
    )


@pytest.mark.needs("torch")
def test_views_of_one_storage_are_streamed_and_still_checked(tmp_path, capsys):
    flat = interop.to(np.arange(100.0), "torch")
    data = torch_bytes({"a": flat[:50], "b": flat[50:]})
    command = ["convert", str(tmp_path / "in"), str(tmp_path / "out")]
    (tmp_path / "in").write_bytes(data)
    assert main(command) == 0
    assert interop.load(tmp_path / "out")["b"].tolist() == list(range(50, 100))
    (tmp_path / "in").write_bytes(data.replace(np.float64(70).tobytes(), bytes(8)))
    assert main(command) == 1
    assert "checksum" in capsys.readouterr().err


@pytest.fixture
def diff(tmp_path, capsys):
    def run(a, b, *options, suffix=""):
        interop.save(tmp_path / "a", a), interop.save(tmp_path / f"b{suffix}", b)
        status = main(["diff", str(tmp_path / "a"), str(tmp_path / f"b{suffix}"), "--json", *options])
        report = json.loads(capsys.readouterr().out)
        assert status == (0 if report["equal"] else 1)
        return {found["name"]: (*found["differences"], found["max_error"]) for found in report["entries"]}

    return run


def test_diff_lists_each_kind_of_difference(diff):
    a = {"same": A, "gone": A, "shape": A, "dtype": A, "values": A, "step": 1, "name": "a"}
    b = {"same": A, "new": A, "shape": A.T, "dtype": A.astype("f8"), "values": A * 2, "step": 3, "name": "b"}
    assert diff(a, b) == {
        "same": (0,),
        "gone": ("only in A", None),
        "shape": ("shape", None),
        "dtype": ("dtype", 0),
        "values": ("values", 5),
        "step": ("values", 2),
        "name": ("values", None),
        "new": ("only in B", None),
    }


def test_diff_takes_a_counter_for_a_dict(diff):
    counters = {"some": collections.Counter("a"), "none": collections.Counter()}
    assert diff(counters, {"some": {"a": 1}, "none": {}}) == {"some.a": (0,)}


def test_diff_ignores_the_format_and_the_nesting(diff):
    assert diff({"m": {"w": A}, "step": 3}, {"step": 3, "m.w": A}, suffix=".npz") == {
        "m.w": (0,),
        "step": (0,),
    }


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        ([1.0, 104.0], [1.0, 100.0], "--rtol 0.05", (4,)),
        ([1.5, 104.0], [1.0, 100.0], "--rtol 0.05", ("values", 4)),
        ([1.5, 104.0], [1.0, 100.0], "--rtol 0.05 --atol 0.5", (4,)),
        ([np.nan, np.inf, 0.0], [np.nan, np.inf, -0.0], "", (0,)),
        ([np.nan], [1.0], "--atol 1e300", ("values", None)),
        ([1.0], [np.inf], "--rtol 1", ("values", None)),
        ([2**62], [2**62 + 1], "", ("values", 1)),
        ([-(2**63)], [2**63 - 1], "", ("values", 2.0**64)),
        ([True], [False], "", ("values", 1)),
        ([3j], [4 + 0j], "", ("values", 5)),
        ([0.0] * 70_000 + [1.0], [0.0] * 70_001, "", ("values", 1)),
    ],
    ids=lambda part: str(part)[:24],
)
def test_diff_measures_the_largest_error(diff, a, b, options, expected):
    assert diff(np.array(a), np.array(b), *options.split()) == {"tensor": expected}


@pytest.mark.needs("scipy", "ml_dtypes")
def test_diff_compares_sparse_ragged_and_small_floats(diff):
    from scipy.sparse import coo_array, csr_array

    half = interop.to(A, "numpy", dtype="bfloat16")
    rows = [interop.Ragged(A, np.array(offsets)) for offsets in ([0, 1, 2], [0, 2, 2])]
    a = [csr_array(A), csr_array(A), csr_array(A), half, rows[0], rows[0]]
    b = [coo_array(A), csr_array(A - 1), A, half + half, rows[0], rows[1]]
    expected = [(0,), ("values", 1), ("layout", None), ("values", 5), (0,), ("shape", None)]
    assert list(diff(a, b).values()) == expected


def test_diff_prints_names_as_text_and_exits_as_diff_does(tmp_path, capsys):
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    interop.save(a, {"\x1b[2J": A, "same": B}), interop.save(b, {"\x1b[2J": A + 0.5, "same": B})
    assert [main(["diff", a, other]) for other in (a, b, f"{b}\x1b")] == [0, 1, 2]
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        "2 names, 0 differences",
        "name       difference  A               B               largest error",
        r"'\x1b[2J'  values      float32 [2, 3]  float32 [2, 3]  0.5",
        "2 names, 1 difference",
    ]
    assert "\x1b" not in printed.err


def test_diff_shows_progress_only_on_a_terminal(tmp_path, capsys, monkeypatch):
    interop.save(path := str(tmp_path / "a"), [np.zeros(1 << 21), np.ones(1 << 21)])
    assert (main(["diff", path, path]), capsys.readouterr().err) == (0, "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert (main(["diff", path, path]), capsys.readouterr().err) == (
        0,
        "\r 50% of 32.0 MiB\r100% of 32.0 MiB\n",
    )


def test_inspect_as_json(tmp_path, capsys):
    interop.save(tmp_path / "x", {"a": A, "b": A, "step": 1}, metadata={"note": "\x1b[2J"})
    assert main(["inspect", str(tmp_path / "x"), "--json"]) == 0
    about = {"shape": [2, 3], "dtype": "float32", "layout": "dense", "framework": "numpy", "bytes": 24}
    tensors = [{"name": "a", **about, "tied_to": None}, {"name": "b", **about, "tied_to": "a"}]
    expected = {"tensors": tensors, "bytes": 24, "other_values": 1, "metadata": {"note": "\x1b[2J"}}
    assert json.loads(capsys.readouterr().out) == expected | {"warning": None}
    assert main(["inspect", str(tmp_path / "x")]) == 0
    assert r"metadata note: '\x1b[2J'" in capsys.readouterr().out
