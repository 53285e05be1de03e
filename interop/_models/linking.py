"""Links each layer of the target to one of the source, and has it filled.

The order of running gives a first answer. As the target then runs, each layer's input shows which of the
source's layers it really is, and in what order it gets its features. It is filled again if that is news.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator

import numpy as np

from interop._models.filling import Filler
from interop._models.flattening import Flattening
from interop._models.model import Unit, last_name
from interop._models.pairing import Group, Pairing, Use, rows_of
from interop._models.placing import Link, Placer, Side
from interop._models.reordering import distance, has_same_values
from interop._models.runs import Call, Entering

_LOOKAHEAD = 256  # layers of one shape, which keeps the time linear
_SIBLINGS = 8  # layers that may share one input


def _short_name(unit: Unit) -> str:
    name = last_name(unit.place)
    match = re.match(r"(?:to_|w_?)?([qkv])(?:uery|ey|alue)?(?:$|_)", name.lower())
    return match[1] if match else name


def _spans(group: Group, heads: int) -> Iterator[tuple[Use, range, int]]:
    """Each run of a member's rows: its rows in the fused layer, and its first row in the member."""
    turns, start = (heads if len(group) > 1 else 1), 0
    for turn, (use, rows) in itertools.product(range(turns), zip(group, rows_of(group), strict=True)):
        count = rows // turns
        yield use, range(start, start + count), turn * count
        start += count


def _side(use: Use, span: range, first: int, shared: range) -> Side:
    start = first + shared.start - span.start
    return Side(use, None if [len(shared)] == rows_of((use,)) else slice(start, start + len(shared)))


def _links_between(source: Group, target: Group, heads: int) -> list[Link]:
    """With several `heads`, a fused layer has the members' rows for one head, and then those for the next."""
    if len(source) == len(target) == 1:
        return [Link(Side(*source), Side(*target))]
    return [
        Link(_side(*ours, shared), _side(*theirs, shared))
        for ours, theirs in itertools.product(_spans(source, heads), _spans(target, heads))
        if (shared := range(max(ours[1].start, theirs[1].start), min(ours[1].stop, theirs[1].stop)))
    ]


class Linker:
    """With no `filler`, it only links. Within `tolerance`, two inputs are the same one."""

    def __init__(self, pairing: Pairing, placer: Placer, filler: Filler | None, tolerance: float) -> None:
        self.run, self.guesses, self.filler, self.tolerance = (
            pairing.runs[0],
            placer.guesses,
            filler,
            tolerance,
        )
        self.was_late = False  # whether a layer was filled again when its weights may have been read already
        self._flattening = Flattening(*pairing.runs, placer, tolerance)
        self._links: dict[Group, list[Link]] = {}  # by the target's group, as is the next
        self._sources: dict[Group, Group] = {}
        self._unsettled: dict[Use, tuple[Group, deque[Group]]] = {}
        for pool in pairing.pools:
            waiting = deque(pool.sources)
            for source, target in zip(*pool, strict=True):
                self._link(source, target)
                self._unsettled |= dict.fromkeys(target, (target, waiting))

    @property
    def links(self) -> list[Link]:
        return [link for links in self._links.values() for link in links]

    def _link(self, source: Group, target: Group) -> None:
        self._sources[target] = source
        heads = self._interleaved_heads(max(source, target, key=len))
        links = _links_between(self._in_fused_order(source), self._in_fused_order(target), heads)
        self._links[target] = links
        for link in links:
            link.inputs = self._flattening.guess_inputs(link)
            link.outputs = self._flattening.guess_outputs(link)
        if self.filler:
            self.filler.fill(links)

    def _interleaved_heads(self, group: Group) -> int:
        heads: int = group[0].unit.layer.settings.get("heads", 1) if len(group) > 1 else 1
        if heads == 1 or any(rows % heads for rows in rows_of(group)):
            return 1
        return self.guesses.pick("interleaved", [1, heads])

    def _in_fused_order(self, group: Group) -> Group:
        if len(group) == 1 or all(use.unit.layer.name for use in group):
            return group
        names = tuple(_short_name(use.unit) for use in group)
        if set(names) <= set("qkv"):
            group = tuple(sorted(group, key=lambda use: "qkv".index(_short_name(use.unit))))
        return self.guesses.pick(("fused", names), list(itertools.permutations(group)))

    def on_entry(self, call: Call) -> None:
        """Is told of each layer of the target just before it runs."""
        found = self._unsettled.get(Use(call.unit)) or self._unsettled.get(Use(call.unit, call.number))
        if found:
            self._settle(*found, call.entering)

    def _settle(self, target: Group, waiting: deque[Group], entering: Entering | None) -> None:
        for use in target:
            del self._unsettled[use]
        source = self._choose(target, waiting, entering) if entering and len(waiting) > 1 else waiting[0]
        waiting.remove(source)
        if source != self._sources[target]:
            self._link(source, target)
            self.was_late |= entering is None and bool(self.filler)
        if entering is None:
            return
        for link in self._links[target]:
            guessed, link.inputs = link.inputs, self._flattening.observed_inputs(link, entering)
            is_news = guessed is not link.inputs and not np.array_equal(guessed, link.inputs)  # type: ignore[arg-type]
            if is_news and self.filler:
                self.filler.fill([link])

    def _choose(self, target: Group, waiting: deque[Group], entering: Entering) -> Group:
        def agrees(group: Group) -> bool:
            call = group[0].first_call(self.run)
            if not call or not call.entering or not has_same_values(call.entering, entering, self.tolerance):
                return False
            return distance(call.entering, entering) <= self.tolerance

        first = next(filter(agrees, itertools.islice(waiting, _LOOKAHEAD)), waiting[0])
        name = _short_name(target[0].unit)
        if _short_name(first[0].unit) == name:
            return first
        # Layers of one input, such as a query's and a key's, can run in any order.
        named = (g for g in itertools.islice(waiting, _SIBLINGS) if _short_name(g[0].unit) == name)
        return self.guesses.pick("names", [first, *itertools.islice(filter(agrees, named), 1)])

    def finish(self) -> None:
        """Settles the layers that did not run."""
        for use, found in list(self._unsettled.items()):
            if use in self._unsettled:
                self._settle(*found, None)
        if self.filler:
            self.filler.check_ties(self.links)
