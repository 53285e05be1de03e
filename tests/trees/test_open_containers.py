"""Containers beyond the standard ones, and objects that are left behind."""

import warnings
from collections import UserList, deque
from types import SimpleNamespace

import numpy as np
import pytest

import interop
from interop import InteropError, UnconvertedWarning, to

X = np.float32([[1, 2], [3, 4]])


class Box:
    def __init__(self, x, note="kept"):
        assert hasattr(x, "shape"), "a Box holds only tensors"
        self.x, self.note = x, note


class Registered(Box):
    pass


interop.register_container(
    Registered, lambda box: ({"x": box.x}, box.note), lambda items, note: Registered(items["x"], note)
)


def attrs_record(x):
    import attrs

    return attrs.make_class("Record", ["x"], frozen=True, slots=True)(x)


def jax_node(x):
    import jax

    if not hasattr(jax_node, "cls"):
        jax_node.cls = cls = type("Node", (Box,), {})
        jax.tree_util.register_pytree_node(
            cls, lambda box: ([box.x], box.note), lambda note, xs: cls(*xs, note)
        )
    return jax_node.cls(x)


def torch_node(x):
    from torch.utils import _pytree

    if not hasattr(torch_node, "cls"):
        torch_node.cls = cls = type("Node", (Box,), {})
        _pytree.register_pytree_node(cls, lambda box: ([box.x], box.note), lambda xs, note: cls(*xs, note))
    return torch_node.cls(x)


def content(container):
    return container.x if hasattr(container, "x") else container[0]


KINDS = [
    lambda x: SimpleNamespace(x=x),
    lambda x: deque([x], 3),
    lambda x: UserList([x]),
    Registered,
    pytest.param(attrs_record, marks=pytest.mark.needs("attrs")),
    pytest.param(jax_node, marks=pytest.mark.needs("jax")),
    pytest.param(torch_node, marks=pytest.mark.needs("torch")),
]


@pytest.mark.parametrize("make", KINDS)
def test_every_function_walks_them(make):
    given = make(X)
    result = to({"a": given}, "numpy", dtype="float16")["a"]
    assert (type(result), content(result).dtype, content(given).dtype) == (
        type(given),
        np.float16,
        np.float32,
    )
    assert getattr(result, "note", None) == getattr(given, "note", None)
    assert getattr(result, "maxlen", None) == getattr(given, "maxlen", None)
    assert content(interop.spec(given)).shape == (2, 2)
    assert content(interop.stack([given, given])).shape == (2, 2, 2)
    assert content(interop.unstack(given)[1]).tolist() == [3, 4]
    assert content(next(interop.batches({"a": given}, 1))["a"]).tolist() == [[1, 2]]
    for stored in (interop.loads(interop.dumps(given)), interop.unpack(interop.pack(given))):
        (item,) = stored.values() if isinstance(stored, dict) else stored
        assert item.tolist() == X.tolist()


@pytest.mark.needs("torch", "jax")
@pytest.mark.parametrize("make", KINDS)
def test_gradients_pass_through_them(make):
    import torch

    x = torch.ones(2, requires_grad=True)
    content(interop.wrap(lambda given: make(content(given) * 3), "jax")(make(x))).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_deque_of_items_is_still_stacked_by_batches():
    assert [batch.shape for batch in interop.batches(deque([X] * 3), 2)] == [(2, 2, 2), (1, 2, 2)]


def test_an_object_with_no_tensor_stays_the_same_object():
    config = SimpleNamespace(sizes=[1, 2])
    config.root = config
    assert to({"config": config, "x": X}, "numpy", copy=True)["config"] is config


@pytest.mark.needs("torch")
def test_torchs_parameter_containers():
    import torch

    weight = torch.nn.Parameter(torch.ones(2))
    table, row = to([torch.nn.ParameterDict({"w": weight}), torch.nn.ParameterList([weight])], "numpy")
    assert (type(table), type(row)) == (torch.nn.ParameterDict, torch.nn.ParameterList)
    assert table["w"] is row[0]
    assert (type(row[0]), list(table), len(row)) == (np.ndarray, ["w"], 1)


@pytest.mark.needs("tensorflow")
def test_tensorflows_tracked_containers():
    import tensorflow as tf

    module = tf.Module()
    module.parts = {"list": [tf.Variable([1.0])], "tuple": (tf.Variable([2.0]),)}
    assert repr(to(module.parts, "numpy")) == repr({"list": [np.float32([1])], "tuple": (np.float32([2]),)})
    assert not isinstance(to(module.parts["list"], "tf", copy=True)[0], tf.Variable)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ndarray, len, len), "tensor"),
        ((dict, len, len), "built in"),
        ((1, len, len), "class"),
    ],
)
def test_bad_registrations(arguments, message):
    with pytest.raises(InteropError, match=message):
        interop.register_container(*arguments)


def test_a_second_registration_replaces_the_first():
    box = type("Box", (), {"item": np.ones(1)})
    for label in ("first", "second"):
        interop.register_container(
            box, lambda x: ({"item": x.item}, None), lambda items, _, label=label: label
        )
    assert to(box(), "numpy") == "second"


def test_a_flatten_that_fails_is_named():
    broken = type("Broken", (), {})
    interop.register_container(broken, lambda x: ([], None), len)
    with pytest.raises(InteropError, match=r"At x\['a'\].*Broken could not be taken apart.*not a dict"):
        to({"a": broken()}, "numpy")


@pytest.mark.parametrize(
    "call",
    [
        lambda tree: to(tree, "numpy", copy=True),
        lambda tree: interop.explain(tree, "numpy", dtype="int8"),
        interop.spec,
        interop.unstack,
        lambda tree: interop.stack([tree, tree]),
    ],
)
def test_one_warning_names_what_was_left(call):
    tree = {"x": X, "boxes": {"a": Box(X), "b": Box(X)}, "other": object(), "function": len}
    with pytest.warns(
        UnconvertedWarning, match=r"x\['boxes'\]\['a'\] \(.*Box\), x.*register_container"
    ) as caught:
        call(tree)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_object_that_holds_only_the_targets_tensors_needs_no_word():
    box = Box(X)
    assert to({"box": box}, "numpy")["box"] is box
    with pytest.raises(InteropError, match="register_container"):
        to(box, "numpy")


@pytest.mark.needs("torch", "jax")
def test_wrap_refuses_to_lose_a_gradient_or_leak_a_tracer():
    import torch

    x = torch.ones(2, requires_grad=True)
    with pytest.raises(InteropError, match=r"\[1\] is a .*Box.*needs a gradient"):
        interop.wrap(lambda x, box: x, "jax")(x, Box(x))
    with pytest.raises(InteropError, match=r"result\['y'\] is a .*Box.*jax tensor that is traced"):
        interop.wrap(lambda x: {"y": Box(x * 2)}, "jax")(x)
    with pytest.warns(UnconvertedWarning):
        interop.wrap(lambda x, box: x, "jax")(x, Box(x.detach()))
    with warnings.catch_warnings(action="error"):
        interop.wrap(lambda x, layer: layer(x), "torch")(X, torch.nn.Linear(2, 2))
