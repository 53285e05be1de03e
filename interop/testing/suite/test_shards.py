"""Sharded tensors, on virtual devices or a mesh of one process."""

from interop.testing.kit import Kit
from interop.testing.suite.isolation import run_isolated


def test_sharded_tensors_with_every_backend(kits: list[Kit]) -> None:
    dense = [kit for kit in kits if kit.capabilities.dense]
    code = "from interop.testing.suite.shards import main; main()"
    checked = run_isolated(code, *(kit.name for kit in dense)).split()
    assert [name for name in checked if name in map(str, dense)] == [
        kit.name for kit in dense if kit._can_shard
    ]
