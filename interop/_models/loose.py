"""Pairs the weights that are outside the paired layers: bare parameters, buffers, and layers left over."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from interop._base.dtypes import kind_of
from interop._models.model import CUSTOM, Model, Piece, Unit, Weight, ancestors, last_name
from interop._models.pairing import Pairing, grouped
from interop._models.placing import squeezed
from interop._models.runs import Run


@dataclass(eq=False)
class Loose:
    piece: Piece
    is_bare: bool  # or else it is of a layer, whose kind is known
    scope: int = 0
    rank: int | None = None  # of the module that holds it, by when that first ran

    @property
    def path(self) -> str:
        return self.piece.weight.path

    @property
    def is_optional(self) -> bool:
        return self.is_bare and self.piece.weight.is_buffer


def _whole(weight: Weight) -> Loose:
    pieces = [piece for unit in weight.units for piece in unit.pieces.values() if piece.weight is weight]
    return Loose(pieces[0], False) if pieces and pieces[0].is_whole else Loose(Piece.of(weight), True)


def _rank(weight: Weight, run: Run) -> int | None:
    owner = weight.owners[0]
    return next((run.started[path] for path in (owner, *ancestors(owner)) if path in run.started), None)


class LoosePairing:
    def __init__(self, pairing: Pairing) -> None:
        self.pairs = [(_whole(one), _whole(other)) for one, other in pairing.scopes.pinned]
        self.ambiguous: list[tuple[list[str], list[str]]] = []
        self.placed = {loose.piece.weight for pair in self.pairs for loose in pair}
        self._mark_paired(pairing)
        self.left = [self._loose_in(pairing, side) for side in (0, 1)]
        for is_strict in (True, False):  # first a buffer with a buffer, and then with a parameter too
            for shape in (lambda piece: tuple(sorted(squeezed(piece.shape))), lambda piece: piece.size):
                self._pair(shape, is_strict)
        self._untie(pairing)
        pairing.pair_by_kind(self.is_placed)
        self._mark_paired(pairing)

    def _mark_paired(self, pairing: Pairing) -> None:
        groups = (group for pool in pairing.pools for side in pool for group in side)
        self._paired = {use.unit for group in groups for use in group}
        pieces = (piece for unit in self._paired for piece in unit.pieces.values())
        self.placed.update(piece.weight for piece in pieces if piece.is_whole)

    def is_placed(self, unit: Unit) -> bool:
        """As a head is whose weight is tied to an embedding."""
        return any(piece.weight in self.placed for piece in unit.pieces.values())

    def _loose_in(self, pairing: Pairing, side: int) -> list[Loose]:
        model, units = pairing.models[side], (use.unit for group in pairing.left[side] for use in group)
        found = {weight: Loose(Piece.of(weight), True) for weight in model.bare_weights()}
        for unit in units:
            for role, piece in unit.pieces.items():
                if piece.is_whole and role != "count":
                    found.setdefault(piece.weight, Loose(piece, unit.kind == CUSTOM))
        for weight, loose in found.items():
            loose.scope, loose.rank = pairing.scopes.of(model, weight.path), _rank(weight, pairing.runs[side])
        return [loose for weight, loose in found.items() if weight not in self.placed]

    def _take(self, sources: list[Loose], targets: list[Loose]) -> None:
        self.pairs += zip(sources, targets, strict=True)
        self.placed.update(loose.piece.weight for loose in (*sources, *targets))

    def _free(self, items: list[Loose]) -> list[Loose]:
        return [loose for loose in items if loose.piece.weight not in self.placed]

    def _pair(self, shape: Callable[[Piece], Hashable], is_strict: bool) -> None:
        def key(loose: Loose, side: int) -> Hashable:
            kind = kind_of(loose.piece.weight.spec.dtype)
            return loose.scope, kind, shape(loose.piece), is_strict and loose.is_optional

        for sources, targets in grouped(self._free(self.left[0]), self._free(self.left[1]), key):
            has_bare = [any(loose.is_bare for loose in side) for side in (sources, targets)]
            # A layer's weight can only be one that the other model keeps bare.
            sources = [loose for loose in sources if loose.is_bare or has_bare[1]]
            targets = [loose for loose in targets if loose.is_bare or has_bare[0]]
            if sources and targets and _can_fit(sources[0].piece.shape, targets[0].piece.shape):
                self._pair_alike(sources, targets)

    def _pair_alike(self, sources: list[Loose], targets: list[Loose]) -> None:
        rules: list[Callable[[Loose, int], Hashable]] = [
            lambda loose, side: last_name(loose.path),
            lambda loose, side: loose.path,
            lambda loose, side: (),
            lambda loose, side: loose.piece.values().tobytes() if loose.is_optional else None,
        ]
        for rule in rules:
            for both in grouped(self._free(sources), self._free(targets), key=rule):
                is_ordered = all(len({x.rank for x in side} - {None}) == len(side) for side in both)
                if len(both[0]) == len(both[1]) and (len(both[0]) == 1 or is_ordered or _are_equal(both[0])):
                    self._take(*(sorted(side, key=lambda loose: loose.rank or 0) for side in both))
        sources, targets = self._free(sources), self._free(targets)
        if sources and len(sources) == len(targets):
            self.ambiguous.append(([loose.path for loose in sources], [loose.path for loose in targets]))
            self.placed.update(loose.piece.weight for loose in (*sources, *targets))

    def _untie(self, pairing: Pairing) -> None:
        """For a head that one model ties to an embedding, and the other stores apart."""
        ours, theirs = (
            [use.unit.pieces["weight"] for (use, *_) in side if use.unit.kind == "linear" and use.calls(run)]
            for side, run in zip(pairing.left, pairing.runs, strict=True)
        )
        tables = [unit.pieces["weight"] for unit in pairing.models[0].all_units() if unit.kind == "embedding"]
        tied = [Loose(piece, False) for piece in ours if len(piece.weight.units) > 1]
        bare = [loose for loose in self.left[1] if loose.is_bare and not loose.is_optional]
        for sources, targets in (
            (tied, bare),
            ([Loose(piece, False) for piece in tables], [Loose(piece, False) for piece in theirs]),
        ):
            for both in grouped(sources, self._free(targets), lambda x, side: tuple(sorted(x.piece.shape))):
                if len(both[0]) == len(both[1]) == 1:
                    self._take(*both)
        for head in (piece for piece in ours if piece.weight not in self.placed):
            if any(np.array_equal(head.values(), table.values()) for table in tables):
                self.placed.add(head.weight)

    def unplaced(self, model: Model) -> tuple[list[Unit], list[Weight], list[Weight]]:
        """The layers and the bare weights that have no counterpart, and the buffers, which need none."""

        def lacks(unit: Unit) -> bool:
            pieces = (piece for role, piece in unit.pieces.items() if role != "count")
            return unit not in self._paired and any(piece.weight not in self.placed for piece in pieces)

        bare = [weight for weight in model.bare_weights() if weight not in self.placed]
        units = list(filter(lacks, model.all_units()))
        return units, [w for w in bare if not w.is_buffer], [w for w in bare if w.is_buffer]


def _can_fit(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """By another order of the axes, or by splitting or joining some."""
    cuts = [set(np.cumprod(squeezed(shape)).tolist()) for shape in (one, other)]
    return sorted(squeezed(one)) == sorted(squeezed(other)) or cuts[0] <= cuts[1] or cuts[1] <= cuts[0]


def _are_equal(items: list[Loose]) -> bool:
    """Then it does not matter which goes where."""
    first = items[0].piece.values()
    return all(np.array_equal(first, loose.piece.values()) for loose in items[1:])
