"""Random programs of conversions, writes, moves and deletions, beside a plain model of the rules."""

from dataclasses import dataclass
from typing import Any

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import interop
from interop.testing.kit import Kit
from interop.testing.samples import Array, assert_same
from interop.testing.suite.steps import COPYING, SHARING, VALUES, is_refused, reuse_freed_memory

WAYS_IN = SHARING | COPYING | {"a row": lambda x, name: interop.unstack(interop.stack([x], to=name))[0]}
CHOICES = st.integers(0, 1 << 16)


@dataclass
class Variable:
    kit: Kit
    tensor: Any
    memory: Array  # in the model, where variables that share have the same array
    is_writable: bool
    is_tracked: bool = False


def modelled(source: Variable, target: Kit, result: Any, may_share: bool) -> Variable:
    """The rules, in full."""
    kind = target.capabilities.memory
    is_read_only = not source.is_writable or source.is_tracked
    shares = (
        may_share
        and kind != "immutable"
        and "float32" not in target.capabilities.copied_dtypes
        and source.kit.can_be_kept(source.tensor)
        and not (is_read_only and kind == "writable")
    )
    if shares:
        return Variable(target, result, source.memory, not is_read_only)
    return Variable(target, result, source.memory.copy(), kind != "immutable")


def pick(choices: Any, number: int) -> Any:
    return list(choices)[number % len(choices)]


def test_random_programs(kits: list[Kit]) -> None:
    kits = [kit for kit in kits if kit.capabilities.dense]

    class Program(RuleBasedStateMachine):
        def __init__(self) -> None:
            super().__init__()
            self.variables: list[Variable] = []

        @initialize(choice=CHOICES)
        def start(self, choice: int) -> None:
            self.make(pick(kits, choice), tracked=False)

        @rule(kit=st.sampled_from(kits), tracked=st.booleans())
        def make(self, kit: Kit, tracked: bool) -> None:
            x = kit.make_own(values := VALUES + 100 * len(self.variables))
            tracked = tracked and kit.tracked(x) is not None
            self.variables.append(Variable(kit, x, values.copy(), bool(kit.later_writes()), tracked))

        @precondition(lambda self: self.variables)
        @rule(choice=CHOICES, to=st.sampled_from(kits), way=st.sampled_from(list(WAYS_IN)))
        def convert(self, choice: int, to: Kit, way: str) -> None:
            source = pick(self.variables, choice)
            if source.kit is not to:
                result = WAYS_IN[way](source.tensor, to.name)
                self.variables.append(modelled(source, to, result, way in SHARING))

        @precondition(lambda self: self.variables)
        @rule(choice=CHOICES, step=CHOICES)
        def write(self, choice: int, step: int) -> None:
            variable = pick(self.variables, choice)
            if writes := variable.kit.later_writes():
                assert is_refused(pick(writes.values(), step), variable.tensor) != variable.is_writable
                variable.memory -= variable.is_writable

        @precondition(lambda self: self.variables)
        @rule(choice=CHOICES, step=CHOICES)
        def move_or_delete(self, choice: int, step: int) -> None:
            variable = pick(self.variables, choice)
            kit, ended = variable.kit, list[Any]()
            move, address = pick([*kit.later_moves().values(), bool], step), kit.address(variable.tensor)
            is_refused(lambda x: ended.append(move is bool or move(x)), variable.tensor)
            if any(ended):
                self.variables = [other for other in self.variables if other is not variable]
            elif kit.address(variable.tensor) != address:
                variable.memory = variable.memory.copy()
            del variable
            self.others = reuse_freed_memory(kit)

        @invariant()
        def values_are_the_models(self) -> None:
            for number, variable in enumerate(self.variables):
                assert_same(variable.kit.read(variable.tensor), variable.memory, f"variable {number}")

    options = settings(
        max_examples=60,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Program, settings=options)
