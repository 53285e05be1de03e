"""Works out the values that each of a target layer's weights is to have."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TypeAlias

import numpy as np

from interop._base.aliases import Array
from interop._models.guesses import Guesses
from interop._models.model import CUSTOM, ELEMENTWISE, RECURRENT, Piece, last_name, one_of
from interop._models.pairing import Use, grouped
from interop._models.runs import as_numbers

Placements: TypeAlias = list[tuple[Piece, Array]]
# What the frameworks call their weights, and so what hand-written layers tend to.
_ROLES = {
    **dict.fromkeys(("kernel", "gamma", "scale", "w", "g"), "weight"),
    **dict.fromkeys(("beta", "b"), "bias"),
    **dict.fromkeys(("running_mean", "moving_mean"), "mean"),
    **dict.fromkeys(("running_var", "moving_variance", "var"), "variance"),
}


class Misfit(Exception):
    """The target's layer cannot hold the source's weights. Its arguments are the cause and the remedy."""


@dataclass(eq=False)
class Side:
    use: Use
    rows: slice | None = None  # its share of a fused layer

    @cached_property
    def pieces(self) -> dict[str, Piece]:
        pieces = self.use.unit.pieces
        return pieces if self.rows is None else {role: piece.cut(self.rows) for role, piece in pieces.items()}


@dataclass(eq=False)
class Link:
    """A layer of the source and its counterpart."""

    source: Side
    target: Side
    # For each of the target's input and output features, which of the source's it is.
    inputs: Array | None = None
    outputs: Array | None = None
    misfit: Misfit | None = None
    notes: list[str] = field(default_factory=list)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(extent for extent in shape if extent != 1)


@dataclass
class Placer:
    guesses: Guesses
    channel_shift: int  # 1 if only the source has its channels first, -1 if only the target, else 0

    def fit(self, values: Array, source: Piece, target: Piece) -> Array:
        """Gives `values` the target's shape, where nothing says how their axes correspond."""
        have, want = squeezed(values.shape), squeezed(target.shape)
        axes = tuple(range(len(have)))
        likeliest = tuple(np.roll(axes, -self.channel_shift)) if len(have) == 3 else axes
        orders = [likeliest, *(itertools.permutations(axes) if len(axes) <= 5 else ())]
        orders = [order for order in dict.fromkeys(orders) if tuple(have[axis] for axis in order) == want]
        question = last_name(source.weight.path), last_name(target.weight.path), len(have)
        order = self.guesses.pick(question, orders) if orders else axes
        return values.reshape(have).transpose(order).reshape(target.shape)

    def place(self, link: Link) -> Placements:
        source, target = link.source.use.unit, link.target.use.unit
        link.notes.clear()
        if CUSTOM in (source.kind, target.kind):
            pairs = _match_by_name(link)
            return [(other, self.fit(one.values(), one, other)) for one, other in pairs]
        if source.kind == target.kind and source.kind not in ELEMENTWISE:
            _require_shapes(link)
        values = {role: piece.values() for role, piece in link.source.pieces.items()}
        if source.kind in RECURRENT:
            _move_biases(values, link)
        _reorder(values, link)
        _zero_padding_row(values, link)
        _require_same_roles(values, link)
        return [
            (piece, self._shaped(values[role], role, link))
            for role, piece in link.target.pieces.items()
            if role in values
        ]

    def _shaped(self, values: Array, role: str, link: Link) -> Array:
        piece, kind = link.target.pieces[role], link.target.use.unit.kind
        if values.shape == piece.shape and (kind not in ELEMENTWISE or values.ndim < 2):
            return values
        if values.size == piece.size:
            return self.fit(values, link.source.pieces[role], piece)
        spread = _spread_slopes(values, piece.shape) if kind == "prelu" else None
        if spread is not None:
            link.notes.append(f"PReLU has {values.size} slopes in the source and {piece.size} in the target")
            return spread
        raise _other_shape(link)


def wrong_pieces(placements: Placements) -> Placements:
    """Those whose values the target does not hold, but for the rounding of its dtype."""

    def is_held(piece: Piece, values: Array) -> bool:
        held = piece.values()
        return np.allclose(as_numbers(held), as_numbers(values.astype(held.dtype)), 1e-5, 0, equal_nan=True)

    return [pair for pair in placements if not is_held(*pair)]


def _spread_slopes(values: Array, shape: tuple[int, ...]) -> Array | None:
    """Frameworks share one slope among different numbers of elements."""
    if values.ndim > 1:  # Keras has one for each element, with the channels last
        rows = values.reshape(-1, values.shape[-1])
        values = rows[0] if (rows == rows[0]).all() else values
    if (values == values.flat[0]).all():
        return np.full(shape, values.flat[0])
    return np.broadcast_to(values, shape) if shape[-1:] == values.shape else None


def _other_shape(link: Link) -> Misfit:
    ours, theirs = (one_of(side.use.unit) for side in (link.source, link.target))
    return Misfit(
        f"It is {ours} in the source and {theirs} in the target.",
        "Give it the same sizes in both, or name its counterpart in pairs=.",
    )


def _require_shapes(link: Link) -> None:
    ours, theirs = link.source.pieces, link.target.pieces
    if any(ours[role].shape != theirs[role].shape for role in ours.keys() & theirs.keys()):
        raise _other_shape(link)


def _match_by_name(link: Link) -> list[tuple[Piece, Piece]]:
    """For a hand-written layer, whose weights are told apart by their sizes and then by their names."""

    def role(item: tuple[str, Piece], side: int) -> str:
        return _ROLES.get(item[0].lstrip("_"), item[0].lstrip("_"))

    pairs = []
    for both in grouped(
        link.source.pieces.items(), link.target.pieces.items(), lambda item, side: item[1].size
    ):
        named = [(a[0], b[0]) for a, b in grouped(*both, key=role) if len(a) == len(b) == 1]
        rest = [
            [item for item in side if all(item is not pair[i] for pair in named)]
            for i, side in enumerate(both)
        ]
        if len(rest[0]) > 1:
            suggested = {a.weight.path: b.weight.path for (_, a), (_, b) in zip(*rest, strict=True)}
            raise Misfit(*ambiguity(suggested))
        pairs += [(a[1], b[1]) for a, b in (*named, *zip(*rest, strict=True))]
    return pairs


def ambiguity(suggested: dict[str, str]) -> tuple[str, str]:
    """The problem and the remedy."""
    return (
        f"Neither shapes, names nor the order of running tell apart the source's {', '.join(suggested)}.",
        f"If they were defined in the same order in both models, pass pairs={suggested!r}.",
    )


def _move_biases(values: dict[str, Array], link: Link) -> None:
    """A gate adds its two biases, so a framework that keeps one holds their sum."""
    wanted = link.target.pieces
    for role in [role for role in values if "bias" in role and role not in wanted]:
        side, _, gate = role.partition(".")
        other = f"{'hidden' if side == 'input_bias' else 'input'}_bias.{gate}"
        if other not in wanted:
            continue
        bias = values.pop(role)
        if gate == "n" and link.target.use.unit.layer.settings.get("reset_after", True) and bias.any():
            raise Misfit(
                "The source's GRU has a hidden bias in its gate n, which the reset gate multiplies, and the "
                "target's has no such bias.",
                "Use a GRU cell that has it. With Flax, set "
                "cell.dense_h = nnx.Linear(size, 3 * size, rngs=rngs).",
            )
        values[other] = as_numbers(values[other]) + as_numbers(bias) if other in values else bias


def _reorder(values: dict[str, Array], link: Link) -> None:
    is_elementwise = link.source.use.unit.kind in ELEMENTWISE
    for role, x in values.items():
        takes_inputs = is_elementwise or role.partition(".")[0] in ("weight", "input")
        if takes_inputs and link.inputs is not None and x.shape[-1:] == link.inputs.shape:
            x = x.take(link.inputs, -1)
        values[role] = x if link.outputs is None or is_elementwise else x.take(link.outputs, 0)


def _zero_padding_row(values: dict[str, Array], link: Link) -> None:
    row, other = (side.use.unit.layer.settings.get("zero row") for side in (link.source, link.target))
    if row in (None, other) or len(link.source.pieces["weight"].weight.units) > 1:
        return
    if values["weight"][row].any():
        values["weight"] = values["weight"].copy()
        values["weight"][row] = 0
        link.notes.append(f"The source gives zeros for its padding_idx, so row {row} is zero in the target")


def _require_same_roles(values: dict[str, Array], link: Link) -> None:
    wanted, unit = link.target.pieces, link.target.use.unit
    for role in values.keys() - wanted.keys() - {"count"}:
        name = role.partition(".")[0].replace("_", " ")
        raise Misfit(
            f"It has a {name} in the source, and none in the target.", "Build the target's with one."
        )
    for role in sorted(wanted.keys() - values.keys() - {"count"}):
        # These layers have their biases all or none, or have more of them in some frameworks.
        if "bias" not in role or not (unit.kind in RECURRENT or "heads" in unit.layer.settings):
            raise Misfit(
                f"It has a {role} in the target, and none in the source.", "Build the target's with none."
            )
        values[role] = np.zeros(prod(wanted[role].shape), np.float32)
