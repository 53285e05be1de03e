"""`spec` and `explain`, which describe a tensor and a conversion without making anything."""

from typing import Any

from interop._base.aliases import Target, Tensor, Tree
from interop._base.spec import Plan, Spec
from interop._convert.classification import classify, describe, guarded
from interop._convert.conversion import Unchanged
from interop._convert.leaves import as_tensor, checked, leaf_request, map_tensors
from interop._convert.planner import plan
from interop._convert.request import read_request, with_options
from interop._convert.unknown import UNKNOWN
from interop._core import LoadedBackend, Request, shielded


def _describe_numeric(x: Tensor, source: LoadedBackend) -> Any:
    # A backend can describe its tensors of strings, which are not ours to describe.
    return describe(x, source) if source is UNKNOWN or source.adapter.is_numeric(x) else x


@shielded
def spec(x: Tree) -> Tree:
    """Describes a tensor without converting it.

    Args:
        x: Anything that `to` takes.

    Returns:
        The tensor's `Spec`, or for a container a new one with a `Spec` in place of each tensor.

    Raises:
        InteropError: `x` is neither a tensor nor a container, or cannot be read.

    Example:
        >>> print(spec(np.zeros((2, 3), "int8")))
        numpy int8[2, 3] on cpu
    """
    if source := classify(x, alone=True):
        return describe(x, source)
    return map_tensors(_describe_numeric, x, None)


def _unchanged(found: Spec) -> Plan:
    return Plan(True, "it already is what was asked for", found, found)


def _explain_tensor(x: Tensor, source: LoadedBackend, request: Request) -> Plan:
    source, request = checked(x, source, request)
    name = request.target.name
    planned = guarded(x, name, lambda: plan(x, source, request))
    guarded(x, name, planned.check)
    found = describe(x, source)
    if isinstance(planned, Unchanged):
        return _unchanged(found)
    result = Spec(
        name,
        planned.dtype,
        planned.new_shape or found.shape,
        planned.device,
        planned.layout,
        sharding=planned.sharding,
    )
    return Plan(not planned.reason, planned.reason or f"{name} can use the memory as it is", found, result)


def explain(
    x: Tree,
    target: Target,
    *,
    dtype: Any = None,
    device: Any = None,
    layout: str | None = None,
    copy: bool | None = None,
    pad: Any = None,
    numbers: bool = False,
) -> Tree:
    """Says what `to` would do with the same arguments, without making the result.

    Args:
        x: A tensor, or a container of tensors.
        target: The framework of the result, in any form that `to` takes.
        dtype: As for `to`.
        device: As for `to`.
        layout: As for `to`.
        copy: As for `to`.
        pad: As for `to`.
        numbers: As for `to`.

    Returns:
        A `Plan`, or for a container a new one with a `Plan` in place of each tensor.

    Raises:
        InteropError: `to` would raise it.

    Example:
        >>> print(explain(np.zeros(3), "numpy", dtype="int8"))
        numpy float64[3] on cpu -> numpy int8[3] on cpu: copies, as float64 is cast to int8
    """
    request = read_request(target, dtype=dtype, device=device, layout=layout, copy=copy)
    request = with_options(request, pad, numbers)
    if source := classify(x, alone=True):
        if request.leaves_alone(x, source, target):
            return _unchanged(Spec(source.name, str(x.dtype), x.shape, source.adapter.device_of(x)))
        return _explain_tensor(*as_tensor(x, source, pad), request)
    return map_tensors(
        lambda leaf, source: _explain_tensor(leaf, source, leaf_request(leaf, source, request)), x, request
    )


explain = shielded(explain, like_to=True)
