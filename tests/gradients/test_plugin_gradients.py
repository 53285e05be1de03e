"""A plug-in joins in with either form of `vjp` that the manual gives."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import interop
from interop.backend import Backend, Capabilities, Gradients

pytestmark = pytest.mark.needs("torch")
X, W = np.array([1.0, 2.0], np.float32), np.array([3.0, 5.0], np.float32)


class Dual:
    """A framework of elementwise products. A tensor can give its slope by each leaf, as another tensor."""

    def __init__(self, values, slopes=()):
        self.values, self.slopes, self.shape = values, dict(slopes), values.shape

    def __add__(self, other):
        return self._joined(self.values + other.values, other, lambda slope: slope, lambda slope: slope)

    def __mul__(self, other):
        return self._joined(self.values * other.values, other, lambda s: s * other, lambda s: s * self)

    def _joined(self, values, other, left, right):
        def slope(leaf):
            terms = [f(x.slopes[leaf]()) for f, x in ((left, self), (right, other)) if leaf in x.slopes]
            return sum(terms[1:], terms[0])

        return type(self)(
            values, {leaf: lambda leaf=leaf: slope(leaf) for leaf in (*self.slopes, *other.slopes)}
        )


def watched(x, leaf):
    return type(x)(x.values, x.slopes | {leaf: lambda: type(x)(np.ones_like(x.values))})


def differentiate(fn, inputs):
    leaves = [object() for _ in inputs]
    outputs = fn([watched(x, leaf) for x, leaf in zip(inputs, leaves, strict=True)])

    def gradient(x, leaf, cotangents):
        pairs = zip(outputs, cotangents, strict=True)
        terms = (y.slopes[leaf]() * c for y, c in pairs if c is not None and leaf in y.slopes)
        return sum(terms, type(x)(np.zeros_like(x.values)))

    return outputs, lambda cotangents, final=True: [
        gradient(x, leaf, cotangents) for x, leaf in zip(inputs, leaves, strict=True)
    ]


class FirstOrder(Gradients):
    def vjp(self, fn, inputs, wanted):
        outputs, pullback = differentiate(fn, inputs)
        return outputs, lambda seeds: [
            g if want else None for g, want in zip(pullback(seeds), wanted, strict=True)
        ]

    def custom_op(self, op, inputs):
        outputs, self.pullback = op.forward(inputs, [bool(x.slopes) for x in inputs])
        self.staged = op.stage(inputs, have_values=True)
        return outputs


class TwoMethods(FirstOrder):
    def nested_vjp(self, fn, inputs, wanted):
        outputs, pullback = self.vjp(fn, inputs, wanted)
        return outputs, lambda seeds, final: pullback(seeds)


class OneMethod(FirstOrder):
    def vjp(self, fn, inputs, *, nested=False):
        return differentiate(fn, inputs)


@functools.cache
def plugin(form):
    class Tensor(Dual):
        def __dlpack__(self, **options):
            return self.values.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.values.__dlpack_device__()

    class Adapter(Backend):
        name, types, primitives = f"dual-{form.__name__.lower()}", (Tensor,), form()
        capabilities = Capabilities(strides="any", memory="flagged")

        def import_dense(self, buffer):
            return Tensor(np.from_dlpack(buffer))

        def gradients(self):
            return self.primitives

    interop.register(Adapter)
    return Adapter


def slope(form, *, create_graph):
    import torch

    x = torch.tensor(X, requires_grad=True)
    y = interop.wrap(lambda w, x: x * x * x * w, plugin(form).name)(torch.tensor(W), x)
    return x, torch.autograd.grad(y.sum(), x, create_graph=create_graph)[0]


@pytest.mark.parametrize("form", [FirstOrder, TwoMethods, OneMethod])
def test_first_derivatives(form):
    assert_array_equal(slope(form, create_graph=False)[1], 3 * X**2 * W)


@pytest.mark.parametrize("form", [TwoMethods, OneMethod])
def test_second_derivatives(form):
    x, gradient = slope(form, create_graph=True)
    gradient.sum().backward()
    assert_array_equal(x.grad, 6 * X * W)


def test_second_derivatives_are_refused_without_nested_vjp():
    _, gradient = slope(FirstOrder, create_graph=True)
    with pytest.raises(interop.InteropError, match="does not support second derivatives"):
        gradient.sum().backward()


def test_the_plugin_as_the_caller():
    adapter = plugin(FirstOrder)
    w, x, seed = interop.to((W, X, np.ones(2, np.float32)), adapter.name, copy=True)
    y = interop.wrap(lambda w, x: x * x * w, "torch")(w, watched(x, "x"))
    assert_array_equal(y.values, X * X * W)
    unwanted, gradient = adapter.primitives.pullback([seed])
    assert unwanted is None
    assert_array_equal(gradient.values, 2 * X * W)

    staged, wanted = adapter.primitives.staged, [False, True]
    results = staged.forward([W, X], wanted)
    assert_array_equal(results[0], X * X * W)
    unwanted, gradient = staged.backward([W, X, *results], [seed.values], wanted)
    assert unwanted is None
    assert_array_equal(gradient, 2 * X * W)
