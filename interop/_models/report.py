"""Puts what the checks found into a table and into words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from interop._models.causes import Cause
from interop._models.checks import Check, scales_of
from interop._models.comparison import Row
from interop._models.loose import LoosePairing
from interop._models.model import Model, Unit
from interop._models.placing import Link
from interop._models.settings import depends_on_size, differing_in_training, differing_settings
from interop._models.trials import Trials

_NAMED = 5  # paths in a sentence


def shown(path: str) -> str:
    return path or "(the model)"


def some(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _labels(check: Check) -> tuple[str, str, str]:
    if not check.link:
        return f"(output{check.output[0]})", f"(output{check.output[1]})", ""
    ours, theirs = check.link.source.use.unit, check.link.target.use.unit
    is_attention = "heads" in ours.layer.settings or (not check.gap and "heads" in theirs.layer.settings)
    return shown(ours.path), shown(theirs.path), "attention" if is_attention else ours.kind


def rows_of(trials: Sequence[list[Check]], first: Check | None, cause: Cause | None) -> list[Row]:
    scales, rows = scales_of(trials), dict[tuple[str, ...], Row]()
    for check in (check for checks in trials for check in checks):
        labels = _labels(check)
        row = rows.get(labels[:2], Row(*labels))
        if check.gap:
            scale = scales[check.key]
            relative = check.gap.error / scale if scale else check.gap.error and np.inf
            row = row._replace(
                absolute=max(row.absolute or 0, check.gap.error), relative=max(row.relative or 0, relative)
            )
        rows[labels[:2]] = row
    table = list(rows.values())
    if first:
        index = list(rows).index(_labels(first)[:2])
        if cause and cause.culprit:
            ours, theirs = cause.culprit
            table.insert(index, Row(shown(ours.path), shown(theirs.path) if theirs else "", ours.kind))
        table[index] = table[index]._replace(is_first=True)
    return table


def first_path(check: Check, cause: Cause) -> str:
    return cause.culprit[0].path if cause.culprit else check.link.source.use.unit.path if check.link else ""


def difference_text(check: Check, cause: Cause) -> str:
    ours, theirs, _ = _labels(check)
    if cause.culprit:
        sentences = [f"The first layer that differs is {shown(cause.culprit[0].path)}."]
    elif check.link:
        sentences = [f"The first layer that differs is {ours}, which is the target's {theirs}."]
    else:
        sentences = [f"The layers agree, and the models' output{check.output[0]} differs."]
    if check.link or not check.obstacle:
        sentences.append(cause.problem)
    if check.obstacle:
        sentences.append(f"{check.obstacle[:-1]}, on {check.trial}.")
    if check.gap and check.gap.error:
        subject = f"{ours if check.link else 'the output'} then" if cause.culprit else "it"
        sentences.append(f"On {check.trial}, {subject} differs by up to {check.gap.error:.2g}.")
    return " ".join(sentences)


def unplaced_text(loose: LoosePairing, models: Sequence[Model]) -> str:
    sentences = []
    for model, other in (models, models[::-1]):
        units, weights, _ = loose.unplaced(model)
        names = [f"{shown(unit.place)} ({unit})" for unit in units]
        names += [f"{weight.path} {list(weight.spec.shape)}" for weight in weights]
        if names:
            sentences.append(f"The {other.role} has no counterpart for the {model.role}'s {some(names)}.")
    return " ".join(sentences)


def weightless_pairs(trials: Trials, kind: str) -> list[list[Unit]]:
    return [
        [unit for unit in run.weightless if unit.kind == kind] for run in (trials.lead.run, trials.survey)
    ]


def size_dependent_pairs(trials: Trials, links: list[Link]) -> list[tuple[Unit, Unit]]:
    pairs = [(link.source.use.unit, link.target.use.unit) for link in links]
    return [
        pair
        for pair in (*pairs, *zip(*weightless_pairs(trials, "pool"), strict=False))
        if depends_on_size(*pair)
    ]


def notes(trials: Trials, links: list[Link], loose: LoosePairing, is_ok: bool) -> Iterator[str]:
    paths: defaultdict[str, list[str]] = defaultdict(list)  # by a sentence with a gap for them
    pairs = [(link.source.use.unit, link.target.use.unit) for link in links]
    dropouts = [
        [u for u in units if u.layer.training["rate"]] for units in weightless_pairs(trials, "dropout")
    ]
    if len(dropouts[0]) == len(dropouts[1]):
        pairs += zip(*dropouts, strict=True)
    else:
        rates = [[unit.layer.training["rate"] for unit in units[:_NAMED]] for units in dropouts]
        yield (
            f"In training, the source has {len(dropouts[0])} dropout layers and the target "
            f"{len(dropouts[1])}. Their first rates are {rates[0]} and {rates[1]}."
        )
    for ours, theirs in pairs:
        for difference in differing_in_training(ours, theirs):
            name = "dropout " * (ours.kind == "dropout")
            paths[f"In training, {name}{difference}, at"].append(shown(ours.path))
    for ours, theirs in size_dependent_pairs(trials, links) if is_ok else ():
        for difference in differing_settings(ours, theirs):
            paths[f"The models agree at the sizes that were tried, though {difference}, at"].append(
                shown(ours.path)
            )
    ran = trials.lead.run.calls
    for link in links:
        unit = link.source.use.unit
        for note in link.notes:
            paths[f"{note}, at"].append(shown(unit.path))
        if not all(any(u in ran for u in piece.weight.units) for piece in unit.pieces.values()):
            paths["These layers did not run, so they are not checked:"].append(shown(unit.path))
        for difference in differing_settings(unit, link.target.use.unit) if is_ok else ():
            if difference.name == "epsilon":  # which a tolerance of the caller's allowed
                paths[f"Within the tolerance, {difference}, at"].append(shown(unit.path))
    for model in (trials.source, trials.target):
        for weight in loose.unplaced(model)[2]:
            paths[f"These buffers of the {model.role} have no counterpart:"].append(weight.path)
    yield from (f"{sentence} {some(names)}." for sentence, names in paths.items())
