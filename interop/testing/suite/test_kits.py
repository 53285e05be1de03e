"""A Kit works on the framework's own tensors.

The other tests leave out an operation that the framework lacks, let a step be refused, and loop over what the
Kit yields. So they would not notice an operation that never works, or a Kit that yields nothing.
"""

import warnings

from interop.testing.kit import Kit
from interop.testing.operations import Operations, reading, writing
from interop.testing.samples import ORDERED, SHAPE, assert_same, reference, varied
from interop.testing.suite.battery import clean_ups, native_answers, writes
from interop.testing.suite.expectations import among, common_dtypes, dense, layouts, makes_sparse
from interop.testing.suite.steps import VALUES

ENTRIES = varied("float32", (5,))
MATRIX = reference(ORDERED, ENTRIES, SHAPE)


def idle(kit: Kit, operations: Operations, *tensors: object) -> set[str]:
    """The operations that give no answer for any of the tensors."""
    answers = [native_answers(kit, operations, x) for x in tensors]
    return {name for name in operations if not any(found.get(name) for found in answers)}


@among(dense)
def test_every_operation_works(kit: Kit) -> None:
    names = idle(kit, kit.operations() | writes(kit), kit.make(varied("float32", (3, 4, 6))))
    own = names - (reading(kit) | writing(kit)).keys()
    assert not own, f"these operations never work on {kit}'s own tensor: {sorted(own)}"
    if names:  # no framework has to spell things as NumPy does
        advice = "Give its Kit `operations` and `writes` in the framework's own spelling."
        warnings.warn(
            f"{kit} lacks these, so no result is checked by them: {sorted(names)}. {advice}", stacklevel=1
        )


@among(makes_sparse)
def test_every_sparse_operation_works(kit: Kit) -> None:
    natives = [kit.make_sparse(MATRIX, layout) for layout in layouts(kit)]
    names = idle(kit, kit.sparse_operations() | clean_ups(kit), *natives)
    assert not names, f"these operations never work on {kit}'s own matrices: {sorted(names)}"


@among(makes_sparse)
def test_every_sparse_layout_is_made(kit: Kit) -> None:
    forms = dict(kit.sparse_forms(ORDERED, ENTRIES, SHAPE))
    assert tuple(forms) == layouts(kit), f"{kit} declares {layouts(kit)}, and its Kit makes {tuple(forms)}"
    others = dict(kit.other_sparse_forms(MATRIX))
    assert others, "other_sparse_forms yields nothing"
    for name, x in forms.items():
        assert_same(kit.densify(x), MATRIX, name)


@among(dense)
def test_every_write_and_move_works(kit: Kit, device: str) -> None:
    is_mutable = kit.capabilities.memory != "immutable"
    assert bool(kit.later_writes()) == is_mutable, "there must be later writes just if its memory is mutable"
    for name, write in kit.later_writes().items():
        write(x := kit.make_own(VALUES, device))
        assert_same(kit.read(x), VALUES - 1, name)
    for name, move in kit.later_moves().items():
        if not move(x := kit.make_own(VALUES, device)):
            assert_same(kit.read(x), VALUES, name)
    for dtype in common_dtypes(kit) if device == "cpu" else ["float32"]:
        x = kit.make(values := varied(dtype, (8,)), device)
        assert kit.overwrite(x) == is_mutable, dtype
        assert (kit.read(x).tobytes() != values.tobytes()) == is_mutable, f"overwriting {dtype}"
