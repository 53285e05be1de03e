"""CSC, BSR and batched CSR results, for the targets that declare them."""

import itertools

import numpy as np
import pytest

import interop
from interop.testing.kit import Kit
from interop.testing.samples import assert_same, varied
from interop.testing.suite.expectations import among, makes_sparse

PATTERN = np.array([[1, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], [1, 0, 1, 1, 0, 0]], bool)


def has_layout(kit: Kit, layout: str, rank: int) -> bool:
    sparse = kit.capabilities.sparse
    if sparse is None or rank == 2:
        return sparse is not None and layout in sparse.more_layouts
    return sparse.csr_batches is not None and (rank == 3 or sparse.csr_batches != "end_to_end")


@among(makes_sparse)
@pytest.mark.parametrize(("layout", "batch"), [("csc", ()), ("bsr", ()), ("csr", (2,)), ("csr", (2, 2))])
def test_from_every_form_of_the_source(source: Kit, target: Kit, layout: str, batch: tuple[int, ...]) -> None:
    dense = varied("float32", (*batch, *PATTERN.shape)) * PATTERN
    if not has_layout(target, layout, dense.ndim):
        with pytest.raises(interop.InteropError, match=f'layout="{layout}" cannot work'):
            interop.to(dense, target.name, layout=layout)
        return
    forms = itertools.islice(source.other_sparse_forms(dense), 4 if source.name == "jax" else None)
    expected = interop.Spec(target.name, "float32", dense.shape, "cpu", layout)
    for name, x in [("dense", dense), *forms]:
        plan = interop.explain(x, target.name, layout=layout)
        result = interop.to(x, target.name, layout=layout)
        assert interop.spec(result) == plan.result == expected, name
        assert_same(target.densify(result), dense, name)
        assert interop.to(result, target.name, layout=layout) is result, name
        if (product := target.multiply(result, varied("float32", (6, 2))) if not batch else None) is not None:
            assert_same(product, dense @ varied("float32", (6, 2)), name)
