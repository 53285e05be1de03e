"""Memory lives as long as anything uses it, and is released exactly once."""

import itertools

import interop
from interop.testing.kit import Kit
from interop.testing.samples import assert_same, counting
from interop.testing.suite.expectations import among, dense, dense_pair
from interop.testing.suite.isolation import run_forked
from interop.testing.suite.producer import CountingProducer, settle
from interop.testing.suite.steps import reuse_freed_memory

VALUES = counting("float32", (64, 64))


@among(dense_pair)
def test_a_result_outlives_its_source(source: Kit, target: Kit, device: str) -> None:
    result = interop.to(source.make(VALUES, device), target.name)
    _others = reuse_freed_memory(source, like=VALUES, device=device)
    assert_same(target.read(result), VALUES)


@among(dense_pair)
def test_the_deleter_runs_once_after_the_last_user(source: Kit, target: Kit) -> None:
    for order in itertools.permutations(range(3)):
        producer = CountingProducer(VALUES)
        x = interop.to(producer, source.name)
        users = [(source, x), *((target, interop.to(x, target.name)) for _ in range(2))]
        alive = dict(enumerate(users))
        del x, users
        for index in order:
            if any(kit.address(user) == producer.values.ctypes.data for kit, user in alive.values()):
                assert producer.deleted == 0, f"released while in use, dropping in the order {order}"
            del alive[index]
            settle(thorough=False)
        settle(lambda producer=producer: producer.deleted > 0)  # type: ignore[misc]
        assert (producer.exported, producer.deleted) == (1, 1), f"dropping in the order {order}"


def test_nothing_aborts_or_hangs(kits: list[Kit]) -> None:
    names = [kit.name for kit in kits if dense(kit)]
    output = run_forked("from interop.testing.suite.hostile import main; main()", *names)
    assert output.endswith("exiting with results alive\n")
