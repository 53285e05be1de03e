"""Says why a pair of layers most likely differs, and what to do about it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from interop._base.aliases import Array
from interop._models.activations import GELUS, functions_between
from interop._models.checks import REORDERED, Check
from interop._models.guesses import Guesses
from interop._models.loose import LoosePairing
from interop._models.measuring import Tolerance, gap_between
from interop._models.model import CUSTOM, RECURRENT, Piece, Unit, one_of
from interop._models.placing import Link, Misfit, Placer, wrong_pieces
from interop._models.reordering import has_same_values
from interop._models.runs import as_numbers
from interop._models.settings import Difference, decisive_settings, differing_settings

_RECENT = 8  # layers before a difference, among which a wrong pair is looked for
_SET_ALIKE = "Give both models the same setting."


class Cause(NamedTuple):
    problem: str
    remedy: str
    culprit: tuple[Unit, Unit | None] | None = None  # a layer with no weights, if it is to blame
    is_vague: bool = False


def _units(link: Link) -> tuple[Unit, Unit]:
    return link.source.use.unit, link.target.use.unit


def _listed(differences: list[Difference]) -> str:
    return f"Its {', and its '.join(map(str, differences))}."


def _activations(check: Check, tolerance: Tolerance) -> list[list[str]]:
    """Those that may have led to this check in each model, if they are known to differ."""
    if not check.approaches:
        return []
    rounding = max(tolerance.limit / 25, 2e-6) if tolerance.limit < 1e-3 else tolerance.limit / 3
    found = [functions_between(x.lead_up.sample, x.sample, rounding) for x in check.approaches]
    return found if all(found) and set(found[0]).isdisjoint(found[1]) else []


def _padding_row(link: Link) -> Cause | None:
    rows = [unit.layer.settings.get("zero row") for unit in _units(link)]
    for side, name, row in zip((link.target, link.source), ("target", "source"), rows, strict=True):
        if row is not None and rows[0] != rows[1] and side.pieces["weight"].values()[row : row + 1].any():
            return Cause(
                f"Paddle's padding_idx is {rows[0]} in the source and {rows[1]} in the target. It gives "
                f"zeros for that id, where row {row} of the {name}'s weight is not zero.",
                "Leave padding_idx out, or make that row zero.",
            )
    return None


def certain_cause(check: Check, tolerance: Tolerance) -> Cause | None:
    """One that makes the models differ however small the error is on these inputs."""
    if check.link and check.link.misfit:
        return Cause(*check.link.misfit.args)
    if not tolerance.is_default:
        return None
    if check.link and (differences := decisive_settings(*_units(check.link))):
        return Cause(_listed(differences), _SET_ALIKE)
    if check.link and {unit.kind for unit in _units(check.link)} == {"embedding"}:
        return _padding_row(check.link)
    if not check.gap or check.gap.error > 5e-7 * check.gap.scale:
        found = _activations(check, tolerance)
        if found and all(set(names) <= set(GELUS) for names in found):
            return _activation_cause(check, found)
    return None


def _last_of(check: Check, kind: str) -> list[Unit | None]:
    return [
        next((unit for unit in reversed(approach.lead_up.weightless) if unit.kind == kind), None)
        for approach in check.approaches or ()
    ]


def _activation_cause(check: Check, found: list[list[str]]) -> Cause:
    ours, theirs = _last_of(check, "activation")
    subject = "The activation" if ours else "The activation before it"
    problem = f"{subject} is {found[0][0]} in the source and {found[1][0]} in the target."
    return Cause(problem, "Use the same function in both.", (ours, theirs) if ours else None)


def _between_layers(check: Check, tolerance: Tolerance) -> Cause | None:
    if found := _activations(check, tolerance):
        return _activation_cause(check, found)
    ours, theirs = _last_of(check, "pool") or (None, None)
    if ours and theirs and (differences := differing_settings(ours, theirs)):
        return Cause(_listed(differences), _SET_ALIKE, (ours, theirs))
    return None


def _is_close(one: Array, other: Array) -> bool:
    gap = gap_between(one, other) if one.shape == other.shape else None
    return gap is not None and gap.error <= 1e-2 * gap.scale


def _mistake(link: Link, piece: Piece, wanted: Array) -> str:
    """How a weight that was ported by hand is wrong."""
    held, unit = piece.values(), link.target.use.unit
    plain = {role: source.values() for role, source in link.source.pieces.items()}
    if held.ndim > 1 and _is_close(held, wanted.swapaxes(0, 1)):
        return "is transposed"
    if held.ndim > 2 and _is_close(held, np.flip(wanted, tuple(range(2, held.ndim)))):
        return "is flipped along its spatial axes"
    if held.ndim > 2 and _is_close(held, wanted.swapaxes(-1, -2)):
        return "has its spatial axes transposed"
    if unit.kind in RECURRENT and any(_is_close(held, values) for values in plain.values()):
        return "has its gates in another order"
    if link.inputs is not None and any(_is_close(held, values) for values in plain.values()):
        return "was not reordered for the flatten before it, which has the channels on another axis"
    if _is_close(*(np.sort(as_numbers(x), None) for x in (held, wanted))):
        return "has the source's values in another order"
    return f"differs from the source's by up to {gap_between(wanted, held).error:.2g}"


def _weights(links: list[Link], channel_shift: int) -> Cause | None:
    for link in links:
        try:
            placements = Placer(Guesses(), channel_shift).place(link)
        except Misfit as misfit:
            return Cause(*misfit.args)
        # The two biases of a gate may be split in any way, so a matrix says more.
        for piece, wanted in sorted(wrong_pieces(placements), key=lambda pair: -pair[1].ndim):
            problem = f"The target's weight {piece.weight.path} {_mistake(link, piece, wanted)}."
            return Cause(problem, "interop.transfer fills it from the source.")
    return None


def _bare_weights(loose: LoosePairing) -> Cause | None:
    for one, other in loose.pairs:
        if not _is_close(*(np.sort(as_numbers(x.piece.values()), None) for x in (one, other))):
            problem = f"The target's {other.path} differs from the source's {one.path}."
            return Cause(problem, "interop.transfer fills it from the source.")
    return None


def _inside(links: list[Link]) -> Cause | None:
    for ours, theirs in map(_units, links):
        if ours.kind != theirs.kind and CUSTOM not in (ours.kind, theirs.kind):
            problem = f"It is {one_of(ours.kind)} in the source and {one_of(theirs.kind)} in the target."
            return Cause(problem, "Use the same kind of layer in both, or name its counterpart in pairs=.")
        if differences := differing_settings(ours, theirs):
            return Cause(_listed(differences), _SET_ALIKE)
    return None


def _rivals(recent: list[Check]) -> Iterator[dict[str, str]]:
    """Other pairs for layers that had one input and one shape, so that only their order paired them."""
    alike = defaultdict(list)
    for check in recent:
        if check.link and check.approaches and (entering := check.approaches[0].entering):
            ours, theirs = _units(check.link)
            if (
                not (ours.layer.name and theirs.layer.name)
                and check.link.source.rows is check.link.target.rows
            ):
                alike[entering.columns.tobytes(), ours.form].append((ours.place, theirs.place))
    for pairs in alike.values():
        for (a, b), (c, d) in itertools.islice(itertools.pairwise(dict.fromkeys(pairs)), 1):
            yield {a: d, c: b}


def _symptom(check: Check, near: list[Check], inputs_agree: bool) -> str:
    if check.symptom:
        return check.symptom
    units = [unit for each in near if each.link for unit in _units(each.link)]
    if inputs_agree and any("heads" in unit.layer.settings for unit in units):
        return "Its weights and inputs agree, so look at its mask, its scale, and which axis is the batch's."
    if inputs_agree:
        return "Its weights agree, and so do the values that come in, but perhaps not their positions."
    ours, theirs, *_ = *(approach.entering for each in near for approach in each.approaches or ()), None, None
    if ours and theirs and has_same_values(ours, theirs, 1e-6):
        return REORDERED
    return "The layers before it agree, so the cause is in the code between them and it."


def _advice(check: Check, recent: list[Check], tolerance: Tolerance) -> str:
    lines = ["Compare the two models' code there."]
    lines += [
        f"Some layers before it have one input and one shape. If they are swapped, pass pairs={pairs!r}."
        for pairs in _rivals(recent)
    ]
    if check.gap and tolerance.may_be_rounding(check.gap):
        lines += [
            "So small an error can also come from GELU's form, or from rounding, which rtol= can allow."
        ]
    return " ".join(lines)


def cause_of(
    check: Check, checks: list[Check], loose: LoosePairing, tolerance: Tolerance, channel_shift: int
) -> Cause:
    """`checks` are all those of its trial."""
    if cause := certain_cause(check, tolerance):
        return cause
    end = checks.index(check) + 1
    recent = checks[max(0, end - _RECENT) : end]
    path = check.link and check.link.source.use.unit.path
    # The projections of attention have the inputs, and its last layer has the output.
    near = [c for c in recent if c is check or (c.link and c.link.source.use.unit.path == path and not c.gap)]
    links = [each.link for each in near if each.link]
    distances = [apart for each in near if (apart := each.input_distance()) is not None]
    error = check.gap.error / check.gap.scale if check.gap and check.gap.scale else np.inf
    inputs_agree = bool(links) and max(distances, default=0) <= min(tolerance.loose, error / 30)
    for each in near if max(distances, default=1) > tolerance.limit / 25 else ():
        if cause := _between_layers(each, tolerance):
            return cause
    return (
        _weights(links, channel_shift)
        or _inside(links)
        or _bare_weights(loose)
        or Cause(_symptom(check, near, inputs_agree), _advice(check, recent, tolerance), is_vague=True)
    )
