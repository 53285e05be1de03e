"""Orders a layer's features where an image is flattened before it, or made from its output."""

from math import prod

from interop._base.aliases import Array
from interop._models.model import CONVOLUTIONS, ELEMENTWISE, RECURRENT
from interop._models.pairing import rows_of
from interop._models.placing import Link, Placer
from interop._models.reordering import distance, find_order, turned
from interop._models.runs import Call, Entering, Run


class Flattening:
    """`run` is the source's, and `survey` the target's from before it was filled."""

    def __init__(self, run: Run, survey: Run, placer: Placer, tolerance: float) -> None:
        self.run, self.survey, self.tolerance = run, survey, tolerance
        self.guesses, self.channel_shift = placer.guesses, placer.channel_shift
        # For each call, the channels of the latest convolution, and whether no layer has mixed them since.
        self._images: list[tuple[int, bool]] = []
        latest = 0, False
        for call in run.order:
            self._images.append(latest)
            if call.unit.kind in CONVOLUTIONS and call.output is not None:
                latest = call.output.shape[-1], True
            elif call.unit.kind not in ELEMENTWISE:
                latest = latest[0], False

    def _reorderable(self, link: Link) -> tuple[Call, Entering] | None:
        """The source's call and its input, if the layer's weights can follow another order of that."""
        unit, call = link.source.use.unit, link.source.use.first_call(self.run)
        is_fused = link.source.rows is not link.target.rows
        if not call or not call.entering or not (is_fused or unit.form == link.target.use.unit.form):
            return None
        is_flat = unit.kind in ELEMENTWISE and len(call.entering.shape) == 2
        return (call, call.entering) if is_flat or unit.kind in {"linear", *RECURRENT} else None

    def _turn(self, width: int, channels: int) -> Array | None:
        """The target's order of a flattened image, if the two models lay it out differently."""
        if not self.channel_shift or not 1 < channels < width or width % channels:
            return None
        return turned(width, channels if self.channel_shift > 0 else width // channels)

    def _likely_inputs(self, call: Call, entering: Entering) -> Array | None:
        channels, is_direct = self._images[call.position]
        return self._turn(entering.shape[-1], channels) if is_direct else None

    def guess_inputs(self, link: Link) -> Array | None:
        found, surveyed = self._reorderable(link), link.target.use.first_call(self.survey)
        order = self._likely_inputs(*found) if found else None
        if order is None or (surveyed and surveyed.entering):
            return order
        # The target's input is traced, so only the outputs can tell.
        return self.guesses.pick(("flatten", len(order)), [order, None])

    def observed_inputs(self, link: Link, theirs: Entering) -> Array | None:
        """The order that the target's input shows."""
        if not (found := self._reorderable(link)):
            return link.inputs
        (call, ours), likely = found, self._likely_inputs(*found)
        order = find_order(ours, theirs, self.tolerance, likely, self._images[call.position][0])
        # Inputs that differ in every order are no evidence of any.
        return link.inputs if order is None and distance(ours, theirs) > self.tolerance else order

    def guess_outputs(self, link: Link) -> Array | None:
        """For a linear layer whose output is reshaped to an image, as in a decoder."""
        call = link.source.use.first_call(self.run)
        if not call or call.unit.kind != "linear" or link.source.rows or link.target.rows:
            return None
        (width,) = rows_of((link.source.use,))
        for later in self.run.order[call.position + 1 : call.position + 3]:
            shape = later.entering.shape if later.entering else ()
            is_image = later.unit.kind in {*CONVOLUTIONS, "batch norm", "group norm"} and len(shape) > 2
            order = self._turn(width, shape[-1]) if is_image and prod(shape[1:]) == width else None
            if order is not None:
                return self.guesses.pick(("unflatten", width), [order, None])
            if later.unit.kind not in ELEMENTWISE:
                break
        return None
