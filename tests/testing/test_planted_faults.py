"""The suite fails when a Kit or `to` has a fault that would leave a test with nothing to check."""

import numpy as np
import pytest

import interop
from interop.testing import Kit
from interop.testing.kits import kit_for
from interop.testing.kits.numpy import NativeKit
from interop.testing.suite import battery, test_kits, test_models, test_sparse, test_use

with_scipy = pytest.mark.needs("scipy")


def kit_with(**methods):
    return type("Faulty", (NativeKit,), methods)("numpy")


def misspelt(x):
    return x.nonesuch()


@pytest.mark.parametrize("method", ["operations", "writes"])
def test_an_operation_that_never_works(method):
    with pytest.raises(AssertionError, match="never work.*a typo"):
        test_kits.test_every_operation_works(kit_with(**{method: lambda self: {"a typo": misspelt}}))


def test_an_operation_that_never_answers():
    with pytest.raises(AssertionError, match="never work.*silent"):
        test_kits.test_every_operation_works(kit_with(operations=lambda self: {"silent": lambda x: None}))


def test_a_default_operation_that_the_framework_lacks_is_named():
    with pytest.warns(UserWarning, match="no result is checked by them.*matmul"):
        test_kits.test_every_operation_works(kit_with(operations=lambda self: {"matmul": misspelt}))


def test_a_native_tensor_that_cannot_be_made():
    kit = kit_with(make=lambda self, values, device: misspelt(values))
    with pytest.raises(AttributeError, match="nonesuch"):
        battery.judge(kit, np.ones(2), np.ones(2), "ones")


@pytest.mark.parametrize(
    ("methods", "symptom"),
    [
        ({"overwrite": lambda self, x: True}, "overwriting"),
        ({"overwrite": lambda self, x: False}, "bool|bfloat16"),
        ({"later_writes": lambda self: {}}, "later writes"),
    ],
)
def test_writes_that_never_happen(methods, symptom):
    with pytest.raises(AssertionError, match=symptom):
        test_kits.test_every_write_and_move_works(kit_with(**methods), "cpu")


@with_scipy
def test_a_clean_up_that_never_works():
    with pytest.raises(AssertionError, match="never work.*a typo"):
        test_kits.test_every_sparse_operation_works(kit_with(clean_ups=lambda self: {"a typo": misspelt}))


@with_scipy
def test_a_conversion_that_breaks_the_clean_ups_of_its_source(monkeypatch):
    def freezing(x, target, to=interop.to, **options):
        if options:
            x.data.flags.writeable = False
        return to(x, target, **options)

    monkeypatch.setattr(interop, "to", freezing)
    with pytest.raises(AssertionError, match="cleaning up"):
        test_use.test_cleaning_up_a_sparse_source_leaves_its_results_alone(kit_with(), kit_with())


@with_scipy
@pytest.mark.parametrize(
    ("methods", "symptom"),
    [
        ({"sparse_forms": Kit.sparse_forms}, "must define sparse_forms"),
        ({"sparse_forms": lambda *_: iter(())}, r"its Kit makes \(\)"),
        ({"other_sparse_forms": lambda *_: iter(())}, "yields nothing"),
    ],
)
def test_sparse_tensors_that_are_never_made(methods, symptom):
    with pytest.raises((AssertionError, NotImplementedError), match=symptom):
        test_kits.test_every_sparse_layout_is_made(kit_with(**methods))


def widening(to, x, target, **options):
    result = to(x, target, **options)
    if result is not x and result.format == "csr":
        result.indices = result.indices.astype(np.int64)
    return result


@with_scipy
@pytest.mark.parametrize(
    ("name", "fault", "symptom"),
    [
        ("to", lambda to, x, target, copy, layout: to(x, target, layout=layout), "sharing should be"),
        ("to", lambda to, x, target, copy, layout: to(x, target, copy=copy), "layout='coo'"),
        ("to", widening, "the indices are int64"),
        ("explain", lambda explain, x, target, copy, layout: explain(x, target, layout=layout), "shares"),
    ],
    ids=["copy is ignored", "layout is ignored", "indices are widened", "explain ignores copy"],
)
def test_a_fault_in_sparse_options(monkeypatch, name, fault, symptom):
    right, kit = getattr(interop, name), kit_with()
    monkeypatch.setattr(interop, name, lambda *arguments, **options: fault(right, *arguments, **options))
    with pytest.raises(AssertionError, match=symptom):
        test_sparse.test_every_copy_rule_layout_and_index_width(kit, kit, "ordered")


@pytest.mark.needs("torch", "paddle")
def test_a_transfer_that_claims_to_have_worked(monkeypatch):
    monkeypatch.setattr(interop, "transfer", lambda *_: interop.Comparison(None, [], []))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        test_models.test_a_layer_gives_the_same_outputs_after_a_transfer(
            kit_for("torch"), kit_for("paddle"), "linear"
        )
