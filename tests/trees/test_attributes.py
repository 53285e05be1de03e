"""A container's attributes: those that hold tensors are children, and the rest are carried over."""

import dataclasses
import functools
from collections import OrderedDict, UserDict, UserList, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import interop
from interop import to
from interop._trees import containers

X = np.float32([[1, 2], [3, 4], [5, 6]])


@dataclasses.dataclass(frozen=True)
class Record:
    x: object


def subclass_of(base, *args):
    return type("Sub", (base,), {})(*args)


def attrs_record(x):
    import attrs

    return attrs.make_class("Record", ["x"], slots=False)(x)


KINDS = pytest.mark.parametrize(
    "make",
    [
        Record,
        *(lambda x, base=base: subclass_of(base, [x]) for base in (list, tuple, deque, UserList)),
        *(lambda x, base=base: subclass_of(base, {"x": x}) for base in (dict, UserDict)),
        lambda x: OrderedDict(x=x),
        lambda x: subclass_of(namedtuple("One", "x"), x),
        lambda x: type("Slotted", (list,), {"__slots__": ("extra", "other")})([x]),
        pytest.param(attrs_record, marks=pytest.mark.needs("attrs")),
    ],
)


def given(container, **attributes):
    for name, value in attributes.items():
        object.__setattr__(container, name, value)
    return container


def item_of(container):
    (item,) = containers.open_container(container).items.values()
    return item


def halved(tree):
    return to(tree, "numpy", dtype="float16")


@KINDS
def test_tensors_in_attributes_are_converted_and_other_values_are_kept(make):
    source = given(make(X), extra={"double": X * 2}, other=["a", "b", "c"])
    result = halved(source)
    assert (type(result), result.extra["double"].dtype) == (type(source), np.float16)
    assert source.extra["double"].dtype == np.float32
    for made in (result, interop.stack([source] * 2), interop.unstack(source)[1]):
        assert made.other is source.other
    assert interop.stack([source] * 2).extra["double"].shape == (2, 3, 2)
    assert interop.unstack(source)[1].extra["double"].tolist() == [6, 8]


@KINDS
def test_mirrors_and_links_follow_the_container(make):
    source = make(X)
    given(source, extra=X, other=source)
    for made in (halved(source), interop.stack([source] * 2), interop.unstack(source)[1]):
        assert made.extra is item_of(made) is not X
        assert made.other is made


@KINDS
def test_attributes_are_stored_and_restored(make):
    data = interop.dumps(given(make(X), extra=X * 2, other={"history": [1, 2]}))
    loaded = interop.loads(data)
    reached = loaded if type(loaded) is dict else vars(loaded)
    assert (reached["extra"].tolist(), reached["other"]) == ((X * 2).tolist(), {"history": [1, 2]})
    stale = {"history": [0], "gone": 1}
    for template in (make(X * 0), given(make(X * 0), extra=None), given(make(X * 0), extra=X, other=stale)):
        resumed = interop.loads(data, like=template)
        assert (type(resumed), item_of(resumed).tolist()) == (type(template), X.tolist())
        assert (resumed.extra.tolist(), resumed.other) == ((X * 2).tolist(), {"history": [1, 2]})
    assert (template.extra is X, stale) == (True, {"history": [0], "gone": 1})


@KINDS
def test_an_attribute_with_another_first_axis_is_repeated_whole(make):
    source = given(make(X), extra=X.sum(0), other=np.array(3.0))
    for part in (*interop.unstack(source), *interop.batches({"a": source}, 2, to="numpy")):
        part = part["a"] if type(part) is dict else part
        assert (part.extra.tolist(), part.other.tolist()) == ([9, 12], 3)


def family(count, x=X):
    parent = Record([Record(x + index) for index in range(count)])
    for child in parent.x:
        given(child, parent=parent)
    return parent


def test_links_to_a_parent_lead_to_the_new_parent():
    resumed = interop.loads(interop.dumps(family(3)), like=family(3, X * 0))
    for made in (halved(family(3)), resumed):
        assert all(child.parent is made for child in made.x)
        assert made.x[2].x.tolist() == (X + 2).tolist()


def test_what_attributes_share_is_searched_once(monkeypatch):
    parent, shared = family(300), [[index] for index in range(300)]
    for child in parent.x:
        given(child, shared=shared)
    searched, real = [], containers._parts
    monkeypatch.setattr(containers, "_parts", lambda node: searched.append(node) or real(node))
    assert halved(parent).x[-1].shared is shared
    assert len(searched) < 1000


def test_an_error_names_the_attribute():
    with pytest.raises(TypeError, match=r"At x\['a'\]\.extra: A masked"):
        halved({"a": given(OrderedDict(), extra=np.ma.ones(2))})


def test_an_attribute_that_hides_tensors_is_announced_unless_they_are_its_owners():
    source, helper = Record(X), type("Helper", (), {})()
    given(source, helper=given(helper, owner=source))
    assert halved(source).helper is helper
    helper.weight = X + 1
    with pytest.warns(interop.UnconvertedWarning, match=r"x\.helper"):
        halved(source)


@pytest.mark.needs("torch", "jax")
def test_a_gradient_passes_through_an_attribute():
    import torch

    x = torch.ones(2, requires_grad=True)
    source = Record(x)
    given(source, double=x * 2, same=x, itself=source)
    interop.wrap(lambda r: (r.itself.x + r.double + r.same).sum(), "jax")(source).backward()
    assert x.grad.tolist() == [4, 4]


def cached_kinds():
    total = functools.cached_property(lambda self: self.x.sum())
    yield type("Cached", (Record,), {"total": total})
    yield lambda x: type("Cached", (SimpleNamespace,), {"total": total})(x=x)
    yield type("Cached", (namedtuple("One", "x"),), {"total": total})


def cached_attrs(x):
    import attrs

    @attrs.define
    class Cached:
        x: object

        @functools.cached_property
        def total(self):
            return self.x.sum()

    return Cached(x)


@pytest.mark.parametrize(
    "make", [*cached_kinds(), pytest.param(cached_attrs, marks=pytest.mark.needs("attrs"))]
)
def test_a_cached_property_is_computed_again(make):
    source, template = make(X), make(X * 0)
    assert (source.total, template.total) == (21, 0)
    assert halved(source).total.dtype == np.float16
    assert [batch.total for batch in interop.batches(source, 2)] == [10, 11]
    assert interop.stack([source, source]).total == 42
    assert interop.loads(interop.dumps(source), like=template).total == 21
    assert len(interop.loads(interop.dumps(source))) == 1
