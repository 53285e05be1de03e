"""Joins tensors of different lengths into a padded batch and its mask, or into a ragged one."""

from dataclasses import replace
from typing import Any

import numpy as np

from interop._base.aliases import Array, Tensor
from interop._base.dtypes import kind_of, name_of, to_numpy
from interop._base.errors import InteropValueError, traced_error
from interop._base.spec import Spec
from interop._batching.joining import Items, in_graph, join_alike, mismatch, with_specs
from interop._batching.shaping import Masked, Rule
from interop._convert import (
    Fill,
    as_own,
    assemble,
    cast,
    choose_dtype,
    deliver,
    export_dense,
    fill_item,
    host_array,
    join_rows,
    pad_in_graph,
    require_ragged_target,
)
from interop._core import Buffer, Gathered, Request, allocate, length_mask, read_plainly, row_lengths
from interop._protocol.registry import backend_named

_KINDS = ("bool", "int", "float", "complex")


def _common_dtype(tensors: list[Any], specs: list[Spec], rule: Rule) -> tuple[int, str]:
    """An item that has it, and the dtype. A list has none of its own, and nor has an empty vector."""
    filled = [index for index, found in enumerate(specs) if found.shape != (0,)]
    typed = [index for index in filled or range(len(specs)) if type(tensors[index]) is not list]
    for index in typed if filled else ():
        if specs[index].dtype != specs[typed[0]].dtype:
            raise mismatch(index, "dtype", specs[index].dtype, specs[typed[0]].dtype, other=typed[0])
    if not typed and not filled:
        return 0, "float64" if rule == "ragged" else name_of(host_array(rule).dtype)
    first = typed[0] if typed else max(filled, key=lambda index: _KINDS.index(kind_of(specs[index].dtype)))
    return first, specs[first].dtype


def _list_as(numbers: list[Any], dtype: str, index: int, other: int) -> Array:
    """A float may be rounded, and an integer may not."""
    values = host_array(numbers)
    kind = kind_of(name_of(values.dtype))
    if _KINDS.index(kind) <= _KINDS.index(kind_of(dtype)):
        result = cast(Buffer.from_numpy(values), dtype).to_numpy()
        before, after = (x.tolist() if kind == "int" else np.isfinite(x).tolist() for x in (values, result))
        if before == after:
            return result
    raise InteropValueError(
        f"Item {index} has numbers that do not fit {dtype}, the dtype of item {other}.",
        "Give the items one dtype.",
    )


def _made_alike(items: Items, specs: list[Spec], rule: Rule) -> Spec:
    """Gives the lists and the empty vectors the others' dtype and rank, in place. Returns one of those."""
    other, dtype = _common_dtype([tensor for tensor, _ in items], specs, rule)
    model = replace(specs[other], dtype=dtype)
    for index, ((tensor, _), found) in enumerate(zip(items, specs, strict=True)):
        made = None
        if found.shape == (0,) and (found.dtype, len(found.shape)) != (dtype, len(model.shape)):
            made = np.empty((0, *model.shape[1:]), to_numpy(dtype))
        elif type(tensor) is list and found.dtype != dtype and 0 in found.shape:
            made = np.empty(found.shape, to_numpy(dtype))
        elif type(tensor) is list and found.dtype != dtype:
            made = _list_as(tensor, dtype, index, other)
        if made is not None:
            items[index] = made, backend_named("numpy")
            found = specs[index] = Spec("numpy", dtype, made.shape)
        if min(found.shape, default=0) < 0:
            raise traced_error(f"Item {index}, whose shape is not known,")
        if len(found.shape) != len(model.shape) or (rule == "ragged" and found.shape[1:] != model.shape[1:]):
            remedy = "A ragged batch varies only along the items' first axis. Pass pad= for this leaf."
            is_of_rank = len(found.shape) == len(model.shape)
            raise mismatch(index, "shape", found.shape, model.shape, remedy * is_of_rank, other)
    return model


def _padded_boxes(boxes: list[Array], shape: tuple[int, ...], fill: Array) -> Buffer:
    """For items that differ along more than their first axis."""
    joined = allocate((len(boxes), *shape), name_of(fill.dtype))
    for box, row in zip(boxes, joined.to_numpy(), strict=True):
        inside = tuple(map(slice, box.shape))
        row[inside] = box
        for axis, extent in enumerate(box.shape):
            row[(*inside[:axis], slice(extent, None))] = fill
    return as_own(joined)


def full_mask(shape: tuple[int, ...]) -> Buffer:
    mask = allocate(shape, "bool")
    mask.to_numpy()[...] = True
    return as_own(mask)


def _finished(joined: Tensor, lengths: Array, request: Request, rule: Rule) -> Tensor:
    if rule != "ragged":
        return joined
    return assemble(joined, np.concatenate([[0], lengths.cumsum()]), request)


def _join_rows(rows: list[Buffer], lengths: Array, request: Request, fill: Fill | None) -> Buffer:
    return join_rows(rows, lengths, *choose_dtype(rows[0].dtype, request), fill)


def join_uneven(tensors: list[Any], request: Request, rule: Rule, with_mask: bool) -> Masked:
    """`rule` is a fill value or "ragged". Tensors with no axis, and sparse ones, are joined as usual."""
    fill = None if isinstance(rule, str) else rule
    rows = read_plainly(tensors, request)
    lengths = row_lengths(rows) if rows else None
    if not rows or lengths is None:
        tensors = [x.values if type(x) is Gathered else x for x in tensors]
        return _join_in_general(tensors, request, rule, with_mask)
    if fill is None:
        require_ragged_target(request, rows[0])
    joined = _join_rows(rows, lengths, request, fill)
    mask = deliver(length_mask(lengths, joined.shape), request) if with_mask and fill is not None else None
    return Masked(_finished(deliver(joined, request), lengths, request, rule), mask)


def _join_in_general(tensors: list[Any], request: Request, rule: Rule, with_mask: bool) -> Masked:
    items, specs = with_specs(tensors)
    fill, is_dense = None if isinstance(rule, str) else rule, all(found.layout == "dense" for found in specs)
    with_mask &= fill is not None and is_dense
    if not (is_dense and any(found.shape for found in specs)):
        mask = deliver(full_mask((len(items),)), request, near=specs[0].device) if with_mask else None
        return Masked(join_alike(tensors, request), mask)
    model = _made_alike(items, specs, rule)
    shapes = [found.shape for found in specs]
    shape = tuple(map(max, zip(*shapes, strict=True)))
    lengths = np.array([each[0] for each in shapes], np.int64)
    is_rows = all(each[1:] == shape[1:] for each in shapes)
    dtype, narrowing = choose_dtype(model.dtype, request)
    if fill is None:
        require_ragged_target(request, model)
    if own := in_graph(items, request):
        if fill is None:
            made = request.target.own_calls.concatenate(own)
        else:
            made = pad_in_graph(own, shape, fill_item(fill, dtype), request)
        joined = request.convert(made, request.target)
    else:
        rows = [export_dense(tensor, source).on_host() for tensor, source in items]
        if is_rows or fill is None:
            memory = _join_rows(rows, lengths, request, fill)
        else:
            boxes = [(row if row.dtype == dtype else cast(row, dtype, narrowing)).to_numpy() for row in rows]
            memory = _padded_boxes(boxes, shape, fill_item(fill, dtype))
            if narrowing:
                narrowing.warn_if_rounding()
        joined = deliver(memory, request, near=model.device)
    if not with_mask:
        return Masked(_finished(joined, lengths, request, rule), None)
    if is_rows:
        marks = length_mask(lengths, (len(items), *shape))
    else:
        marks = _padded_boxes([np.broadcast_to(True, each) for each in shapes], shape, np.array(False))
    return Masked(joined, deliver(marks, request, near=model.device))
