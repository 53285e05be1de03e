"""Sharded tensors, in a process of their own, which has virtual devices or a mesh of one process."""

import sys
import warnings
from typing import Any

import interop
from interop.testing.kit import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import assert_same, varied
from interop.testing.suite.expectations import among
from interop.testing.suite.isolation import run_forked

VALUES = varied("float32", (8, 32))
DIMENSIONS = (None, 0, 1)  # that are split


def _assert_alike(kit: Kit, result: Any, example: Any, what: str) -> None:
    """By the framework's own account of the shards, and their values."""
    assert interop.spec(result).sharding == interop.spec(example).sharding is not None, what
    for found, expected in zip(kit.local_shards(result), kit.local_shards(example), strict=True):
        assert kit.device(found) == kit.device(expected), what
        assert_same(kit.read(found).astype("float32"), kit.read(expected), what)


def _check_alone(kit: Kit, x: Any, dimension: int | None) -> None:
    assert interop.to(x, kit.name) is x
    assert interop.to(x, x) is x
    _assert_alike(kit, interop.to(x, kit.name, dtype="float16"), x, f"a cast, split at {dimension}")
    copy = interop.to(x, kit.name, copy=True)
    _assert_alike(kit, copy, x, f"a copy, split at {dimension}")
    assert kit.address(kit.local_shards(copy)[0]) != kit.address(kit.local_shards(x)[0])
    _assert_alike(kit, interop.loads(interop.dumps(x), like=x), x, f"like=, split at {dimension}")
    _assert_alike(kit, interop.stack(list(VALUES), to=x), x, f"stack, split at {dimension}")
    assert_same(interop.to(interop.unstack(x)[1], "numpy"), VALUES[1])


def _check_pair(kit: Kit, other: Kit, x: Any, dimension: int | None) -> None:
    what = f"{kit.name}, split at {dimension}, and {other.name}"
    assert interop.explain(other.make(VALUES), x).result.sharding == interop.spec(x).sharding, what
    _assert_alike(kit, interop.to(other.make(VALUES), x), x, what)
    result = interop.to(x, other.name)
    if other is not kit and interop.spec(result).sharding:
        _assert_alike(kit, interop.to(result, x), x, what)
    elif other is not kit:
        assert_same(other.read(result), VALUES, what)


def check_every_pair() -> None:
    warnings.simplefilter("ignore")
    kits = [kit_for(name) for name in sys.argv[1:]]
    for kit in kits:
        kit._add_devices()
    for kit in filter(lambda kit: kit.has_shards, kits):
        for dimension in DIMENSIONS:
            x = kit.make_sharded(VALUES, dimension)
            _check_alone(kit, x, dimension)
            for other in kits:
                _check_pair(kit, other, x, dimension)
        print("checked", kit.name)


@among(lambda kit: kit.has_shards)
def test_sharded_tensors_with_every_backend(kits: list[Kit]) -> None:
    names = [kit.name for kit in kits if kit.capabilities.dense]
    output = run_forked(f"from {__name__} import check_every_pair; check_every_pair()", *names)
    checked = [line.split()[1] for line in output.splitlines() if line.startswith("checked ")]
    assert checked == [kit.name for kit in kits if kit.has_shards] != []
