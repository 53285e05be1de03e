"""Every result is used: indexed, written, compiled, differentiated and pickled, beside a native twin."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import interop
from interop.testing.kit import Kit
from interop.testing.samples import ORDERED, SHAPE, Array, aligned, assert_same, reference, varied
from interop.testing.suite.battery import clean_ups, judge, judge_sparse, native_answers
from interop.testing.suite.expectations import (
    among,
    common_dtypes,
    dense,
    dense_pair,
    is_frozen,
    layouts,
    makes_sparse,
    should_share,
    sparse_dtypes,
)
from interop.testing.suite.steps import COPYING, SHARING, each_view


def use(x: Any, values: Array, source: Kit, target: Kit, device: str, name: str) -> None:
    note = f"interop.to(<{source} {name} {values.dtype}{values.shape}>, {target.name!r})"
    shares = values.size > 0 and should_share(x, values, source, target, None, device)
    # NumPy can mark a view read-only, and then refuses writes as it does for its own.
    writable = not (shares and is_frozen(x, values, source) and target.capabilities.memory == "flagged")
    result = interop.to(x, target.name)
    judge(target, result, values, note, writable=writable)
    assert writable or not target.overwrite(result), f"{note} can be written"
    if not (shares and writable and target.capabilities.memory != "immutable"):
        assert_same(source.read(x), values, f"the source after using {note}")


@among(dense_pair)
def test_every_view_of_every_dtype(source: Kit, target: Kit, device: str) -> None:
    for dtype in common_dtypes(source, target):
        for name, x, values in each_view(source, varied(dtype, (3, 4, 6)), device):
            use(x, values, source, target, device, name)


@among(dense_pair)
def test_scalars_empty_tensors_and_ones_large_enough_to_vectorise(
    source: Kit, target: Kit, device: str
) -> None:
    for shape in ((), (0, 3), (70, 130)):
        values = varied("float32", shape)
        use(source.make(values, device), values, source, target, device, "contiguous")


@among(dense_pair)
def test_a_second_import_of_a_live_address(source: Kit, target: Kit, device: str) -> None:
    for dtype in {"bool", "bfloat16", "uint16", "float32"} & set(common_dtypes(source, target)):
        values = varied(dtype, (3, 4, 6))
        x = source.make(values, device)
        first = interop.to(x, target.name)
        use(x, values, source, target, device, "already imported")
        del first


@among(dense)
def test_booleans_whose_true_bytes_are_not_1(kit: Kit) -> None:
    class Producer:
        def __init__(self, mask: Array) -> None:
            self.__dlpack__ = mask.__dlpack__

    truths = varied("bool", (3, 4, 6))
    for byte, step in itertools.product((2, 255), (1, 2)):
        index = np.s_[:, ::step, ::step]
        mask = aligned(truths * np.uint8(byte)).view(bool)[index]
        ways_in = {"to": lambda mask, name: interop.to(Producer(mask), name), "batches": SHARING["batches"]}
        ways_in["a list's stack"] = lambda mask, name: interop.stack(list(mask), to=name)
        for name, convert in (ways_in | COPYING).items():
            result, note = convert(mask, kit.name), f"{name} of booleans whose True is {byte}"
            assert_same(kit.read(result), truths[index], note)
            judge(kit, result, truths[index], note)
        assert mask.view(np.uint8).max() == byte, "the source changed"


@among(dense)
def test_what_the_other_functions_return(source: Kit, target: Kit, tmp_path: Path) -> None:
    whole = varied("float32", (3, 4, 6))
    for name, x, values in each_view(source, whole, "cpu"):
        if name not in ("contiguous", "permuted"):
            continue
        frozen = is_frozen(x, values, source) and target.capabilities.memory == "flagged"
        interop.save(tmp_path / name, x)
        results = {
            "stack": interop.stack(interop.unstack(x), to=target.name),
            "load": interop.load(tmp_path / name, to=target.name),
            "a mapped load": interop.load(tmp_path / name, to=target.name, mmap=True),
            "wrap": interop.wrap(lambda _, x=x: x, source.name)(target.make(whole)),
        }
        if source is target:
            del results["wrap"]  # which is the function's own result
        for function, result in results.items():
            writable = not frozen or function != "wrap"
            judge(target, result, values, f"{function} of {source} {name}", writable=writable)
        assert_same(source.read(x), values, f"the source {name}")
        _, batch = interop.batches(x, len(values) - 1, to=target.name)
        judge(target, batch, values[-1:], f"a batch of {source} {name}", writable=not frozen)


@among(dense)
def test_rows(kit: Kit, device: str) -> None:
    for name, x, values in each_view(kit, varied("float32", (3, 4, 6)), device):
        if name in ("contiguous", "permuted", "stepped"):
            judge(kit, interop.unstack(x)[1], values[1], f"a row of {kit} {name}")


@among(dense)
def test_a_column_major_file(kit: Kit, tmp_path: Path) -> None:
    values = varied("float32", (3, 4, 6))
    np.save(tmp_path / "x.npy", np.asfortranarray(values))
    for mmap in (False, True):
        judge(
            kit, interop.load(tmp_path / "x.npy", to=kit.name, mmap=mmap), values, f"a load with mmap={mmap}"
        )


def stored(kit: Kit, x: Any) -> tuple[Any, Any]:
    _, indices, values, _ = kit.read_sparse(x)
    return indices.tolist(), values.tolist()


def sparse_sources(source: Kit, dtype: str) -> Iterator[tuple[str, Any, Array]]:
    """With each width of index, and with and without an explicit zero."""
    cases = list(itertools.product(("int32", "int64"), (False, True)))
    for width, zero in cases if dtype == "float32" else (cases[0], cases[-1]):
        values = np.array([1, 2, 0 if zero else 3, 4, 5]).astype(dtype)
        for name, x in source.sparse_forms(ORDERED.astype(width), values, SHAPE):
            name = f"{name} {dtype} with {width} indices{' and a zero' * zero}"
            yield name, x, reference(ORDERED, values, SHAPE)


@among(makes_sparse)
def test_every_sparse_layout_and_dtype(source: Kit, target: Kit, device: str) -> None:
    for dtype, layout in itertools.product(sparse_dtypes(source, target), layouts(target)):
        for name, x, expected in sparse_sources(source, dtype):
            note = f"interop.to(<{source} {name}>, {target.name!r}, layout={layout!r})"
            x = x if device == "cpu" else interop.to(x, source.name, device=device)
            before, result = stored(source, x), interop.to(x, target.name, layout=layout)
            if result is not x:
                judge_sparse(target, result, expected, note)
                assert stored(source, x) == before, f"the source changed after using {note}"


@among(lambda source, target: makes_sparse(source, target) and bool(source.clean_ups()))
def test_cleaning_up_a_sparse_source_leaves_its_results_alone(source: Kit, target: Kit) -> None:
    for layout in layouts(target):
        twins = [twin for _, twin, _ in sparse_sources(source, "float32")]
        for (name, x, expected), twin in zip(sparse_sources(source, "float32"), twins, strict=True):
            results = {function: convert(x, target.name) for function, convert in SHARING.items()}
            results["to"] = interop.to(x, target.name, layout=layout)
            # Only one that fails on a twin, which nothing has converted, may fail on the source.
            cleaned = native_answers(source, clean_ups(source), x).keys()
            assert cleaned == native_answers(source, clean_ups(source), twin).keys(), f"cleaning up {name}"
            for function, result in results.items():
                _, indices, values, shape = target.read_sparse(result)
                assert_same(reference(indices, values, shape), expected, f"{function} of {name} as {layout}")


@among(makes_sparse)
def test_sparse_results_of_the_other_functions(source: Kit, target: Kit) -> None:
    for name, x, expected in sparse_sources(source, "float32"):
        before = stored(source, x)
        for function in ("stack", "batches", "loads", "unpack"):
            result = (SHARING | COPYING)[function](x, target.name)
            judge_sparse(target, result, expected, f"{function} of {source} {name}")
        assert stored(source, x) == before, f"{name} changed"
