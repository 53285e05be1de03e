"""Fills the target's weights from their counterparts, and keeps tied ones consistent."""

from collections import Counter, defaultdict
from math import prod

from interop._models.loose import LoosePairing
from interop._models.model import Unit, Weight
from interop._models.placing import Link, Misfit, Placements, Placer, wrong_pieces
from interop._models.writing import Writer


class Filler:
    def __init__(self, placer: Placer, writer: Writer) -> None:
        self.placer, self.writer = placer, writer
        # For each weight that was filled whole: the source's weight, and the layer that asked for it.
        self._origins: dict[Weight, tuple[Weight, Unit]] = {}

    def fill_loose(self, loose: LoosePairing) -> None:
        for one, other in loose.pairs:
            self._write([(other.piece, self.placer.fit(one.piece.values(), one.piece, other.piece))])

    def fill(self, links: list[Link]) -> None:
        placements: Placements = []
        for link in links:
            try:
                wanted = self.placer.place(link)
            except Misfit as misfit:
                link.misfit = misfit.with_traceback(None)
            else:
                placements += [pair for pair in wanted if not self._is_filled(link, pair[0].weight)]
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
            self.writer.write(weight, pieces)

    def check_ties(self, links: list[Link]) -> None:
        """Marks each link whose weight was overwritten with other values, through a tie in the target."""
        filled = Counter[Weight]()
        origins: defaultdict[Weight, set[str]] = defaultdict(set)
        for link in links:
            for role, piece in link.target.pieces.items():
                filled[piece.weight] += piece.size
                if role in link.source.pieces:
                    origins[piece.weight].add(link.source.pieces[role].weight.path)
        tied = {w for w, size in filled.items() if size > prod(w.spec.shape) and len(origins[w]) > 1}
        for link in links:
            if link.misfit or tied.isdisjoint(piece.weight for piece in link.target.pieces.values()):
                continue
            for piece, _ in wrong_pieces(self.placer.place(link)):
                link.misfit = Misfit(
                    f"The target has one tied weight, {piece.weight.path}, for the source's "
                    f"{' and '.join(sorted(origins[piece.weight]))}, which differ.",
                    "Give the target a weight for each.",
                )
