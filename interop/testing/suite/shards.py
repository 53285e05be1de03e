"""Converts from and into sharded tensors. Run in a process of its own, which has virtual devices."""

import sys
import warnings
from typing import Any

import interop
from interop.testing.kit import Kit
from interop.testing.kits import kit_for
from interop.testing.samples import assert_same, varied

VALUES = varied("float32", (8, 32))
DIMENSIONS = (None, 0, 1)  # that are split


def _assert_alike(kit: Kit, result: Any, example: Any, what: str) -> None:
    """By the framework's own account of the shards, and their values."""
    assert interop.spec(result).sharding == interop.spec(example).sharding is not None, what
    for found, expected in zip(kit._shards(result), kit._shards(example), strict=True):
        assert kit.device(found) == kit.device(expected), what
        assert_same(kit.read(found).astype("float32"), kit.read(expected), what)


def _check_alone(kit: Kit, x: Any, dimension: int | None) -> None:
    assert interop.to(x, kit.name) is x
    assert interop.to(x, x) is x
    _assert_alike(kit, interop.to(x, kit.name, dtype="float16"), x, f"a cast, split at {dimension}")
    copy = interop.to(x, kit.name, copy=True)
    _assert_alike(kit, copy, x, f"a copy, split at {dimension}")
    assert kit.address(kit._shards(copy)[0]) != kit.address(kit._shards(x)[0])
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


def main() -> None:
    warnings.simplefilter("ignore")
    kits = [kit_for(name) for name in sys.argv[1:]]
    for kit in kits:
        kit._add_devices()
    for kit in filter(lambda kit: kit._can_shard, kits):
        for dimension in DIMENSIONS:
            x = kit._shard(VALUES, dimension)
            _check_alone(kit, x, dimension)
            for other in kits:
                _check_pair(kit, other, x, dimension)
        print(kit.name)
