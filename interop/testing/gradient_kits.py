"""How the suite differentiates in each framework."""

from collections.abc import Callable, Sequence
from typing import Any

from interop.testing.kit import Kit
from interop.testing.samples import Array

Function = Callable[..., Sequence[Any]]


class GradientKit:
    """The default goes through a plug-in's own `vjp`. The built-in kits use their frameworks' usual calls."""

    def __init__(self, kit: Kit) -> None:
        self.kit = kit

    def pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The outputs of `fn(*inputs)`, and the gradient of each input. The result can be pulled again."""
        gradients = self.kit.backend.gradients()
        assert gradients is not None
        outputs, pullback = gradients.vjp(lambda xs: list(fn(*xs)), inputs, [True] * len(inputs))
        assert pullback is not None
        return outputs, pullback(seeds)

    def evaluate(
        self, fn: Function, inputs: Sequence[Array], seeds: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """`pull`, from and to NumPy."""
        make, read = self.kit.make, self.kit.read
        outputs, gradients = self.pull(fn, [make(x) for x in inputs], [make(seed) for seed in seeds])
        return [read(y) for y in outputs], [read(gradient) for gradient in gradients]


class _Torch(GradientKit):
    def pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        import torch

        nested = any(x.requires_grad for x in inputs)
        outputs = list(fn(*[x.requires_grad_() for x in inputs]))
        gradients = list(torch.autograd.grad(outputs, inputs, seeds, create_graph=nested))
        return [y if nested else y.detach() for y in outputs], gradients


class _Paddle(GradientKit):
    def pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        import paddle

        nested = not all(x.stop_gradient for x in inputs)
        for x in inputs:
            x.stop_gradient = False
        outputs = list(fn(*inputs))
        return outputs, paddle.grad(outputs, list(inputs), list(seeds), create_graph=nested)


class _TensorFlow(GradientKit):
    def pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = list(fn(*inputs))
        return outputs, tape.gradient(outputs, list(inputs), list(seeds))


class _Jax(GradientKit):
    def pull(self, fn: Function, inputs: Sequence[Any], seeds: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        import jax

        outputs, pull = jax.vjp(lambda *xs: list(fn(*xs)), *inputs)
        # JAX's complex gradients are the conjugates of the others'.
        return outputs, [gradient.conj() for gradient in pull([seed.conj() for seed in seeds])]


_BUILT_IN = {"torch": _Torch, "paddle": _Paddle, "tensorflow": _TensorFlow, "jax": _Jax}


def differentiates(*kits: Kit) -> bool:
    return all(kit.backend.gradients() is not None for kit in kits)


def gradient_kit(kit: Kit) -> GradientKit:
    return _BUILT_IN.get(kit.name, GradientKit)(kit)
