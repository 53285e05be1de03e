import dataclasses
from collections import ChainMap, OrderedDict, UserDict, defaultdict, namedtuple
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pytest

import interop
from interop import InteropError, to
from interop._core import Buffer, MemoryKey

X = np.ones(2, np.float32)
Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    derived: object = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "derived", object())


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


@dataclasses.dataclass
class Output(OrderedDict):
    x: object = None

    def __post_init__(self):
        self["x"] = self.x


class Wrapper(Mapping):
    def __init__(self, note, items):
        self.note, self._items = note, items

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Slotted(Wrapper):
    __slots__ = ("_items",)


class Listing(list):
    def __init__(self, note, items):
        super().__init__(items)
        self.note = note


class Locked(dict):
    def __setitem__(self, key, value):
        raise TypeError("locked")


def halved(tree):
    return to(tree, "numpy", dtype="float16")


@pytest.mark.parametrize(
    "make",
    [
        *(dict, OrderedDict, UserDict, MappingProxyType, ChainMap, Locked),
        lambda items: defaultdict(list, items),
        lambda items: Attributes(**items),
        lambda items: Wrapper("kept", items),
        lambda items: Slotted("kept", items),
    ],
)
def test_mappings_keep_their_type_order_and_attributes(make):
    given = make({"z": X, "a": "text"})
    result = halved(given)
    assert (type(result), list(result)) == (type(given), ["z", "a"])
    assert (result["z"].dtype, result["a"]) == (np.float16, "text")
    assert given["z"] is X
    for name in ("note", "default_factory"):
        assert getattr(result, name, None) == getattr(given, name, None)


def test_other_containers():
    frozen = Frozen(X)
    pair, listing, data, attributes, output = halved(
        (Pair(X, 1), Listing("n", [X]), frozen, Attributes(x=X), Output(X))
    )
    assert (type(pair), listing.note, data.derived) == (Pair, "n", frozen.derived)
    assert pair.left is listing[0] is data.x is attributes.x is output.x is output["x"]
    assert (pair.left.dtype, frozen.x.dtype) == (np.float16, np.float32)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_plain_leaves_pass_through(dtype):
    leaves = [
        "a",
        b"b",
        None,
        1,
        2.5,
        np.float32(1),
        np.array(["a"]),
        np.array([None]),
        {1},
        len,
        np.ndarray,
        Frozen,
    ]
    result = to({"leaves": leaves, "numbers": [1, 2]}, "numpy", dtype=dtype, copy=True)
    assert all(new is old for new, old in zip(result["leaves"], leaves, strict=True))
    assert result["numbers"] == [1, 2]
    assert to([[], {}, (1, 2)], "numpy") == [[], {}, (1, 2)]


def test_a_dtype_is_selective():
    tree = [X, np.arange(2), np.ones(2, bool), np.ones(2, complex)]
    assert [leaf.dtype.name for leaf in halved(tree)] == ["float16", "int64", "bool", "complex128"]
    integers = to(tree, "numpy", dtype="int8")
    assert [leaf.dtype.name for leaf in integers] == ["float32", "int8", "bool", "complex128"]


def test_ties_follow_memory():
    square = np.eye(2)
    same, again, view, transposed = to([square, square, square[:], square.T], "numpy", copy=True)
    assert same is again is view
    assert not np.shares_memory(same, transposed)


def test_an_error_names_the_path():
    tree = {"a": [0, Pair(1, Frozen(np.ma.ones(2)))]}
    for call in (
        lambda: to(tree, "numpy"),
        lambda: interop.spec(tree),
        lambda: interop.explain(tree, "numpy"),
    ):
        with pytest.raises(TypeError, match=r"^At x\['a'\]\[1\]\.right\.x: A masked"):
            call()


def test_cycles_and_depth():
    loop, numbers = {}, [1]
    loop["self"] = [loop]
    numbers.append(numbers)
    for tree in (loop, numbers):
        with pytest.raises(InteropError, match="cycle"):
            to(tree, "numpy")
    tree = X
    for _ in range(100):
        tree = (tree,)
    assert to(tree, "numpy") is not tree
    with pytest.raises(InteropError, match="more than 100 deep"):
        to([tree], "numpy")


def test_a_shared_subtree_is_walked_once():
    tree = [X]
    for _ in range(60):
        tree = [tree, tree]
    result = halved(tree)
    assert result[0] is result[1]


def test_spec_and_explain_mirror_the_container():
    tree = {"x": X, "n": np.arange(2), "name": "a"}
    assert interop.spec(tree) == {"x": interop.spec(X), "n": interop.spec(tree["n"]), "name": "a"}
    plans = interop.explain(tree, "numpy", dtype="float16")
    assert (plans["x"].shares, plans["n"].shares, plans["name"]) == (False, True, "a")


def test_views_of_one_address_do_not_collide_as_keys():
    """Colliding keys would make a container of them take quadratic time."""
    x = np.zeros(1000)
    for views in ([x[:n] for n in range(1, 1000)], [x[:0]] * 999):
        keys = [MemoryKey(Buffer.from_numpy(view)) for view in views]
        assert len(set(map(hash, keys))) == 999
