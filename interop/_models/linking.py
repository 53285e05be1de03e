"""Links each layer of the target to one of the source, and fills it.

The order of running gives a first answer. As the target then runs, each layer's input shows which of the
source's layers it really is, and in what order it gets its features. It is filled again if that is news.
"""

import itertools
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

import numpy as np

from interop._base.aliases import Array
from interop._models.guesses import Guesses
from interop._models.loose import LoosePairing
from interop._models.measuring import Tolerance
from interop._models.model import CONVOLUTIONS, ELEMENTWISE, RECURRENT, Unit, Weight, last_name
from interop._models.pairing import Group, Pairing, Use, rows_of
from interop._models.placing import Link, Misfit, Placements, Placer, Side, wrong_pieces
from interop._models.reordering import distance, find_order, has_same_values, turned
from interop._models.runs import Call, Entering
from interop._models.trials import Trials
from interop._models.writing import Writer

_LOOKAHEAD = 256  # layers of one shape, which keeps the time linear


def _short_name(unit: Unit) -> str:
    name = last_name(unit.place)
    match = re.match(r"(?:to_|w_?)?([qkv])(?:uery|ey|alue)?(?:$|_)", name.lower())
    return match[1] if match else name


def _shares(group: Group, other: Group) -> Iterator[tuple[int, int, Use]]:
    """The rows of the fused layer that each member has."""
    if len(group) == len(other) == 1:
        return iter([(0, 0, group[0])])
    ends = list(itertools.accumulate(rows_of(group)))
    return zip([0, *ends], ends, group, strict=False)


class Linker:
    """With no `writer`, it only links."""

    def __init__(
        self, trials: Trials, pairing: Pairing, tolerance: Tolerance, guesses: Guesses, writer: Writer | None
    ) -> None:
        self.trials, self.tolerance, self.guesses, self.writer = trials, tolerance.loose, guesses, writer
        self.run = trials.lead.run
        self.placer = Placer(guesses, trials.source.is_channels_first - trials.target.is_channels_first)
        self._links: dict[Group, list[Link]] = {}  # by the target's group, as is the next
        self._sources: dict[Group, Group] = {}
        self._unsettled: dict[Use, tuple[Group, deque[Group]]] = {}
        self._origins: dict[
            Weight, tuple[Weight, Unit]
        ] = {}  # of the target's weights that were filled whole
        self._images = self._latest_images()
        self.was_late = False  # whether a layer was filled again when its weights may have been read already
        for pool in pairing.pools:
            waiting = deque(pool.sources)
            for source, target in zip(*pool, strict=True):
                self._link(source, target)
                self._unsettled |= dict.fromkeys(target, (target, waiting))

    @property
    def links(self) -> list[Link]:
        return [link for links in self._links.values() for link in links]

    def fill_loose(self, loose: LoosePairing) -> None:
        for one, other in loose.pairs:
            self._write([(other.piece, self.placer.fit(one.piece.values(), one.piece, other.piece))])

    def _latest_images(self) -> list[tuple[int, bool]]:
        """For each call, the channels of the last convolution before it, and whether no layer has mixed them."""
        found, latest = [], (0, False)
        for call in self.run.order:
            found.append(latest)
            if call.unit.kind in CONVOLUTIONS and call.output is not None:
                latest = call.output.shape[-1], True
            elif call.unit.kind not in ELEMENTWISE:
                latest = latest[0], False
        return found

    def _first_call(self, group: Group) -> Call | None:
        return next(iter(group[0].calls(self.run)), None)

    def _entering(self, group: Group) -> Entering | None:
        call = self._first_call(group)
        return call and call.entering

    def _link(self, source: Group, target: Group) -> None:
        self._sources[target] = source
        source, members = self._in_fused_order(source), self._in_fused_order(target)
        links = []
        for (start, end, one), (other_start, other_end, other) in itertools.product(
            _shares(source, members), list(_shares(members, source))
        ):
            low, high = max(start, other_start), min(end, other_end)
            if low < high or not end:
                ours = None if (low, high) == (start, end) else slice(low - start, high - start)
                theirs = (
                    None
                    if (low, high) == (other_start, other_end)
                    else slice(low - other_start, high - other_start)
                )
                links.append(Link(Side(one, ours), Side(other, theirs)))
        for link in links:
            link.inputs, link.outputs = self._guess_inputs(link), self._guess_outputs(link)
        self._links[target] = links
        self._fill(links)

    def _in_fused_order(self, group: Group) -> Group:
        if len(group) == 1 or all(use.unit.layer.name for use in group):
            return group
        names = tuple(_short_name(use.unit) for use in group)
        if set(names) <= set("qkv"):
            group = tuple(sorted(group, key=lambda use: "qkv".index(_short_name(use.unit))))
        return self.guesses.pick(("fused", names), list(itertools.permutations(group)))

    def _flat_width(self, link: Link) -> int:
        """That of a layer's input, if its weights can follow another order of it. Otherwise 0."""
        unit, entering = link.source.use.unit, self._entering((link.source.use,))
        if (
            entering is None
            or (unit.form != link.target.use.unit.form
            and link.source.rows is link.target.rows)
        ):
            return 0
        is_flat = unit.kind in ELEMENTWISE and len(entering.shape) == 2
        return entering.shape[-1] if is_flat or unit.kind == "linear" or unit.kind in RECURRENT else 0

    def _turn(self, width: int, channels: int) -> Array | None:
        """The target's order of a flattened image, if the two models lay it out differently."""
        shift = self.placer.channel_shift
        if not shift or not 1 < channels < width or width % channels:
            return None
        return turned(width, channels if shift > 0 else width // channels)

    def _likely_inputs(self, link: Link) -> Array | None:
        call = self._first_call((link.source.use,))
        channels, is_direct = self._images[call.position] if call else (0, False)
        return self._turn(self._flat_width(link), channels) if is_direct else None

    def _guess_inputs(self, link: Link) -> Array | None:
        order, calls = self._likely_inputs(link), link.target.use.calls(self.trials.survey)
        if order is None or (calls and calls[0].entering):
            return order
        return self.guesses.pick(
            ("flatten", len(order)), [order, None]
        )  # its input is traced, and will not show

    def _guess_outputs(self, link: Link) -> Array | None:
        """For a linear layer whose output is reshaped to an image, as in a decoder."""
        call = self._first_call((link.source.use,))
        if not call or call.unit.kind != "linear" or link.source.rows or link.target.rows:
            return None
        width = rows_of((link.source.use,))[0]
        for later in self.run.order[call.position + 1 : call.position + 3]:
            shape = later.entering.shape if later.entering else ()
            is_image = later.unit.kind in {*CONVOLUTIONS, "batch norm", "group norm"} and len(shape) > 2
            if (
                is_image
                and np.prod(shape[1:]) == width
                and (order := self._turn(width, shape[-1])) is not None
            ):
                return self.guesses.pick(("unflatten", width), [order, None])
            if later.unit.kind not in ELEMENTWISE:
                break
        return None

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
            self.was_late |= entering is None and bool(self.writer)
        ours = self._entering(source)
        for link in self._links[target] if ours and entering else ():
            if ours and entering and self._flat_width(link) and (call := self._first_call(source)):
                likely, channels = self._likely_inputs(link), self._images[call.position][0]
                order = find_order(ours, entering, self.tolerance, likely, channels)
                if order is None and likely is not None and distance(ours, entering) > self.tolerance:
                    continue  # the inputs differ, which is no evidence of either order
                if not np.array_equal(order, link.inputs):  # type: ignore[arg-type]
                    link.inputs = order
                    self._fill([link])

    def _choose(self, target: Group, waiting: deque[Group], entering: Entering) -> Group:
        def agrees(group: Group) -> bool:
            ours = self._entering(group)
            is_near = ours is not None and has_same_values(ours, entering, self.tolerance)
            return bool(is_near and ours and distance(ours, entering) <= self.tolerance)

        first = next(filter(agrees, itertools.islice(waiting, _LOOKAHEAD)), waiting[0])
        name = _short_name(target[0].unit)
        if _short_name(first[0].unit) == name:
            return first
        # Layers of one input, such as a query's and a key's, can run in any order.
        named = (g for g in itertools.islice(waiting, 8) if _short_name(g[0].unit) == name and agrees(g))
        return self.guesses.pick("names", [first, *itertools.islice(named, 1)])

    def finish(self) -> None:
        """Settles the layers that did not run, and finds the ties that cannot hold."""
        while self._unsettled:
            self._settle(*next(iter(self._unsettled.values())), None)
        if not self.writer:
            return
        links, filled = self.links, Counter[Weight]()
        for piece in (piece for link in links for piece in link.target.pieces.values()):
            filled[piece.weight] += piece.size
        tied = {weight for weight, size in filled.items() if size > np.prod(weight.spec.shape)}
        origins = defaultdict(set)
        for link in links:
            for role, piece in link.target.pieces.items():
                if piece.weight in tied and role in link.source.pieces:
                    origins[piece.weight].add(link.source.pieces[role].weight)
        for link in links:
            if not link.misfit and any(
                len(origins[piece.weight]) > 1 for piece in link.target.pieces.values()
            ):
                for piece, _ in wrong_pieces(self.placer.place(link)):
                    paths = " and ".join(sorted(weight.path for weight in origins[piece.weight]))
                    link.misfit = Misfit(
                        f"The target has one tied weight, {piece.weight.path}, for the source's {paths}, which differ.",
                        "Give the target a weight for each.",
                    )

    def _fill(self, links: list[Link]) -> None:
        placements: Placements = []
        for link in links if self.writer else ():
            try:
                placements += [
                    pair for pair in self.placer.place(link) if not self._is_filled(link, pair[0].weight)
                ]
            except Misfit as misfit:
                link.misfit = misfit.with_traceback(None)
        self._write(placements)

    def _is_filled(self, link: Link, weight: Weight) -> bool:
        """Whether another layer has filled it already, because both models tie the two."""
        ours, theirs = (side.pieces.get("weight") for side in (link.source, link.target))
        if not (ours and theirs and theirs.weight is weight and theirs.is_whole):
            return False
        origin, unit = self._origins.get(weight, (None, None))
        if origin is ours.weight and unit is not link.target.use.unit:
            return True
        self._origins[weight] = ours.weight, link.target.use.unit
        return False

    def _write(self, placements: Placements) -> None:
        by_weight: defaultdict[Weight, Placements] = defaultdict(list)
        for piece, values in placements:
            by_weight[piece.weight].append((piece, values))
        for weight, pieces in by_weight.items():
            if self.writer:
                self.writer.write(weight, pieces)
