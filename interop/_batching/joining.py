"""Joins the tensors that a batch's items have at one path, when they are of one shape."""

from typing import Any, cast

import numpy as np

from interop._base.aliases import Tensor
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.spec import Spec
from interop._convert import (
    NUMBERS,
    as_own,
    classify,
    copied,
    deliver,
    export_dense,
    new_entries,
    part_of,
    read_entries,
)
from interop._core import LoadedBackend, Request, allocate, find_request
from interop._protocol.forms import Sparse

Items = list[tuple[Any, LoadedBackend]]


def mismatch(
    index: int, what: str, found: object, first: object, remedy: str = "", other: int = 0
) -> InteropValueError:
    return InteropValueError(
        f"Item {index} has {what} {found}, but item {other} has {first}.",
        remedy or "Make the items alike before stacking them.",
    )


def with_specs(tensors: list[Any]) -> tuple[Items, list[Spec]]:
    items = []
    for index, tensor in enumerate(tensors):
        source = classify(tensor, alone=isinstance(tensor, (*NUMBERS, list, np.generic)))
        if source is None:
            raise mismatch(index, "here", f"a {type_name(tensor)}", "a tensor")
        items.append((tensor, source))
    specs = [source.adapter.describe(tensor) for tensor, source in items]
    if ragged := [index for index, found in enumerate(specs) if found.layout == "ragged"]:
        raise InteropTypeError(
            f"Item {ragged[0]} is ragged, so the batch would be ragged along an axis that is nested deeper.",
            "Pad it first, with interop.to(item, target, pad=0).",
        )
    return items, specs


def join_alike(tensors: list[Any], request: Request) -> Tensor:
    if all(type(tensor) in (bool, int, float, complex) for tensor in tensors):
        return request.convert(tensors, cast(LoadedBackend, classify(tensors, alone=True)))
    items, specs = with_specs(tensors)
    first = specs[0]
    for index, found in enumerate(specs):
        if found.shape != first.shape:
            remedy = "Pass pad= with a fill value to pad them to one shape, or ragged= to keep their lengths."
            raise mismatch(index, "shape", found.shape, first.shape, remedy * (first.layout == "dense"))
        if found.dtype != first.dtype:
            raise mismatch(index, "dtype", found.dtype, first.dtype)
        if (found.layout == "dense") != (first.layout == "dense"):
            raise mismatch(index, "layout", found.layout, first.layout)
    if own := in_graph(items, request):
        return request.convert(request.target.own_calls.stack(own), request.target)
    return (_join_dense if first.layout == "dense" else _join_sparse)(items, first, request)


def in_graph(items: Items, request: Request) -> list[Tensor] | None:
    """If the target has to join them by its own call: every item, brought to where its first tensor is."""
    own = [tensor for tensor, source in items if source is request.target]
    if not (own and request.target.own_calls.in_graph(own)):
        return None
    beside = find_request(own[0])
    return [beside.convert(tensor, source) for tensor, source in items]


def _join_dense(items: Items, first: Spec, request: Request) -> Tensor:
    joined = allocate((len(items), *first.shape), first.dtype)
    for index, (tensor, source) in enumerate(items):
        copied(export_dense(tensor, source).on_host(), into=part_of(joined, index))
    return deliver(as_own(joined), request, near=first.device)


def _join_sparse(items: Items, first: Spec, request: Request) -> Tensor:
    parts = [read_entries(cast(Sparse, source.export(tensor))) for tensor, source in items]
    shape, count, start = (len(parts), *first.shape), sum(part.count for part in parts), 0
    joined, values, axes = new_entries(shape, count, first.dtype, request.target)
    for index, part in enumerate(parts):
        span = slice(start, start + part.count)
        for axis, written in zip(axes, (index, *part.coordinates()), strict=True):
            axis[span] = written
        values[span] = part.value_array()
        start = span.stop
    return deliver(joined, request, near=first.device)
