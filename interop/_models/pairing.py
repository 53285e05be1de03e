"""Pairs two models' layers by kind, by shape and by the order in which they ran."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeAlias, TypeVar

from interop._models.model import CUSTOM, WEIGHTLESS, Model, Unit
from interop._models.runs import Call, Run
from interop._models.scopes import Scopes

T = TypeVar("T")
_MOST_FUSED = 4  # linear layers that one can stand for


class Use(NamedTuple):
    """A layer, or one call of a layer that runs several times."""

    unit: Unit
    call: int | None = None

    def calls(self, run: Run) -> list[Call]:
        calls = run.calls.get(self.unit, [])
        return calls if self.call is None else calls[self.call : self.call + 1]

    def first_call(self, run: Run) -> Call | None:
        return next(iter(self.calls(run)), None)


# Usually one. Several are linear layers of one input, which the other model has fused.
Group: TypeAlias = tuple[Use, ...]


class Pool(NamedTuple):
    """Groups that could stand in for one another, as many of each model. By default they pair in order."""

    sources: list[Group]
    targets: list[Group]


def grouped(
    sources: Iterable[T], targets: Iterable[T], key: Callable[[T, int], Hashable]
) -> list[tuple[list[T], list[T]]]:
    """The items of both sides that have the same key, which is also given the side. None is no key."""
    found: defaultdict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((sources, targets)):
        for item in items:
            found[key(item, side)][side].append(item)
    return [both for name, both in found.items() if name is not None and all(both)]


def rows_of(group: Group) -> list[int]:
    return [use.unit.pieces["weight"].shape[0] for use in group]


def _form(group: Group) -> tuple[Hashable, ...]:
    unit = group[0].unit
    return unit.form if len(group) == 1 else ("linear", (sum(rows_of(group)), unit.pieces["weight"].shape[1]))


def _sizes(group: Group) -> Hashable:
    """What a layer has in common with a hand-written one, or with a like one of another kind."""
    return (group[0].unit.sizes or None) if len(group) == 1 else None


class Pairing:
    """Each step pairs what it can of `left`, from the surest rule to the weakest."""

    def __init__(self, models: tuple[Model, Model], runs: tuple[Run, Run], scopes: Scopes) -> None:
        self.models, self.runs, self.scopes = models, runs, scopes
        self.pools: list[Pool] = []
        self.ambiguous: list[tuple[list[str], list[str]]] = []
        self.left: list[list[Group]] = [
            [(Use(call.unit),) for call in run.order if call.number == 0] for run in runs
        ]
        self._fuse()
        custom = {_sizes(group) for side in self.left for group in side if group[0].unit.kind == CUSTOM}
        self._pair_equal_counts(lambda group: _sizes(group) if _sizes(group) in custom else None)
        self._pair_equal_counts(_form)
        self._pair_equal_counts(_sizes)
        self._pair_by_calls()
        self._pair_in_order(_form)
        self._pair_idle()

    def _grouped(self, key: Callable[[Group], Hashable]) -> list[tuple[list[Group], list[Group]]]:
        def scoped(group: Group, side: int) -> Hashable:
            own = key(group)
            return None if own is None else (self._scope(group, side), own)

        return grouped(self.left[0], self.left[1], scoped)

    def _scope(self, group: Group, side: int) -> int:
        return self.scopes.of(self.models[side], group[0].unit.place)

    def _take(self, pools: list[Pool]) -> None:
        self.pools += pools
        taken = {use.unit for pool in pools for side in pool for group in side for use in group}
        self.left = [[group for group in side if group[0].unit not in taken] for side in self.left]

    def _pair_equal_counts(self, key: Callable[[Group], Hashable]) -> None:
        self._take([Pool(*both) for both in self._grouped(key) if len(both[0]) == len(both[1])])

    def _pair_by_calls(self) -> None:
        """One model runs a layer twice where the other has two."""

        def by_call(groups: list[Group], run: Run) -> list[Group]:
            calls = sorted(
                (call for (use,) in groups for call in use.calls(run)), key=lambda call: call.position
            )
            return [(Use(call.unit, call.number),) for call in calls]

        found = self._grouped(lambda group: _form(group) if len(group) == 1 else None)
        pools = [Pool(*map(by_call, both, self.runs)) for both in found]
        self._take([pool for pool in pools if len(pool.sources) == len(pool.targets)])

    def _pair_in_order(self, key: Callable[[Group], Hashable]) -> None:
        """For unequal counts. A norm with no weights may be a function in the other model, so it is left."""
        pools = []
        for sources, targets in self._grouped(key):
            if any(group[0].unit.pieces for group in (*sources, *targets)):
                pools.append(Pool(sources[: len(targets)], targets[: len(sources)]))
        self._take(pools)

    def pair_by_kind(self, is_placed: Callable[[Unit], bool]) -> None:
        """The last resort. Their shapes mostly differ, and an error can then show both."""
        found = self._grouped(
            lambda group: (
                None if group[0].unit.kind == CUSTOM or is_placed(group[0].unit) else group[0].unit.kind
            )
        )
        pairs = (pair for both in found for pair in zip(*both, strict=False))
        self._take([Pool([a], [b]) for a, b in pairs if a[0].unit.pieces or b[0].unit.pieces])

    def _pair_idle(self) -> None:
        """A layer that did not run has no order, so only its shape and its path can tell."""
        for side, model, run in zip(self.left, self.models, self.runs, strict=True):
            idle = (
                unit for unit in model.all_units() if unit not in run.calls and unit.kind not in WEIGHTLESS
            )
            side += [(Use(unit),) for unit in idle if unit.pieces]

        def form(group: Group) -> Hashable:
            unit = group[0].unit
            return (_form(group), unit.layer.name) if unit.pieces and unit.kind != CUSTOM else None

        for key in (lambda group: form(group) and (form(group), group[0].unit.path), form):
            self._take([Pool(*both) for both in self._grouped(key) if len(both[0]) == len(both[1]) == 1])
        for both in self._grouped(form):
            if len(both[0]) == len(both[1]):
                sources, targets = ([group[0].unit.path for group in side] for side in both)
                self.ambiguous.append((sources, targets))

    def _fuse(self) -> None:
        """Joins linear layers of one input, if the other model has a spare one of their joint size."""
        spare: Counter[Hashable] = Counter()  # of the source's, and below zero of the target's
        for side, sign in enumerate((1, -1)):
            for group in self.left[side]:
                spare[self._scope(group, side), _form(group)] += sign
        for size, (side, sign) in itertools.product(range(_MOST_FUSED, 1, -1), enumerate((1, -1))):
            joined: dict[Group, Group] = {}
            for siblings in self._siblings(side):
                for start in range(len(siblings) - size + 1):
                    members = siblings[start : start + size]
                    whole, scope = sum(members, ()), self._scope(members[0], side)
                    is_wanted = sign * spare[scope, _form(whole)] < 0 and joined.keys().isdisjoint(members)
                    if is_wanted and all(sign * spare[scope, _form(group)] > 0 for group in members):
                        joined |= dict.fromkeys(members, ()) | {members[0]: whole}
                        spare[scope, _form(whole)] += sign
                        for group in members:
                            spare[scope, _form(group)] -= sign
            self.left[side] = [whole for group in self.left[side] if (whole := joined.get(group, group))]

    def _siblings(self, side: int) -> list[list[Group]]:
        found: defaultdict[Hashable, list[Group]] = defaultdict(list)
        for group in self.left[side]:
            if len(group) == 1 and (unit := group[0].unit).kind == "linear":
                entering = group[0].calls(self.runs[side])[0].entering
                # Where the input was traced, those of one module are taken to share it.
                holder = unit.path if unit.layer.name else unit.path.rpartition(".")[0]
                given = entering.columns.tobytes() if entering else holder
                found[self._scope(group, side), unit.pieces["weight"].shape[1], given].append(group)
        return list(found.values())
