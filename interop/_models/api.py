"""interop.transfer and interop.compare."""

from collections.abc import Mapping
from typing import Any

from interop._models.comparison import Comparison
from interop._models.measuring import Tolerance
from interop._models.model import Model
from interop._models.port import Port
from interop._models.scopes import Scopes
from interop._models.trials import Trials
from interop._models.writing import Writer


def transfer(
    source: Any,
    target: Any,
    inputs: Any,
    *,
    target_inputs: Any = None,
    pairs: Mapping[str, str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Fills one model with the weights of the same model in another framework, and proves that they agree.

    It pairs the layers by the order in which they run, by kind and by shape, and gives each weight the
    target's layout. Then it runs both models in inference mode, on the example and on random inputs like it,
    and compares them layer by layer.

    Args:
        source: A torch module, a Paddle layer, a built Keras layer or a Flax `nnx` module. It never changes.
        target: Another such model. It keeps its dtype, its device and its parameter objects.
        inputs: An example for the source, in any framework. It is a tensor, a tuple of positional arguments
            or a dict of keyword arguments.
        target_inputs: The same for the target. By default they are `inputs`, with the channel axis moved if
            the two models' layers differ in that.
        pairs: A dict from dotted paths in the source to those in the target, for the layers, blocks or
            weights that cannot be matched unaided.
        rtol: How far a layer's outputs may be apart, relative to the largest of them. The default suits the
            coarsest dtype in either model.
        atol: An absolute error that is allowed on top of that.

    Returns:
        A `Comparison` that is `ok`. It lists the settings that differ only in training.

    Raises:
        InteropError: A weight has no place, a pair is ambiguous, or the models differ. The target is then
            exactly as it was. The message names the first layer that differs and the likely cause, and the
            error's `comparison` has the whole table.

    Example:
        >>> import paddle, torch
        >>> source = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
        >>> target = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.LayerNorm(4))
        >>> transfer(source, target, torch.randn(2, 4)).ok
        True
        >>> target[0].weight.T.tolist() == source[0].weight.tolist()
        True
    """
    Tolerance.check(rtol=rtol, atol=atol)
    models = Model(source, "source"), Model(target, "target")
    scopes, writer = Scopes(*models, pairs), Writer(models[1])
    try:
        writer.part_from(models[0])
        comparison = Port(Trials(*models, inputs, target_inputs), scopes, rtol, atol, writer).transfer()
        writer.commit()
    finally:
        writer.undo()
    return comparison


def compare(
    source: Any,
    target: Any,
    inputs: Any,
    *,
    target_inputs: Any = None,
    pairs: Mapping[str, str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Comparison:
    """Runs two models in inference mode and compares them layer by layer. It changes neither.

    Args:
        source: A torch module, a Paddle layer, a built Keras layer or a Flax `nnx` module.
        target: Another such model, of the same framework or of another.
        inputs: An example for the source, as for `transfer`.
        target_inputs: An example for the target, as for `transfer`.
        pairs: The paths that cannot be matched unaided, as for `transfer`.
        rtol: How far a layer's outputs may be apart, relative to the largest of them.
        atol: An absolute error that is allowed on top of that.

    Returns:
        A `Comparison`, whether or not the models agree.

    Raises:
        InteropError: An argument is not a model or an example, or a model fails on the example.

    Example:
        >>> import copy, torch
        >>> model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))
        >>> other = copy.deepcopy(model)
        >>> other[1].eps = 1e-3
        >>> comparison = compare(model, other, torch.randn(2, 4))
        >>> comparison.ok, comparison.first
        (False, '1')
    """
    Tolerance.check(rtol=rtol, atol=atol)
    models = Model(source, "source"), Model(target, "target")
    scopes = Scopes(*models, pairs)
    return Port(Trials(*models, inputs, target_inputs), scopes, rtol, atol, None).compare()
