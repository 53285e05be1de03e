"""A call that a compiled program makes later, through a host callback."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from interop._base.aliases import Array, Tensor, Tree
from interop._base.dtypes import NARROWER, read_dtype, to_numpy
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.spec import Spec
from interop._convert import classify
from interop._gradients.derivatives import NO_TICKET, Derivatives, StagedOperation
from interop._gradients.handover import Side
from interop._gradients.pending import Pending
from interop._gradients.recording import Playback, Recording, record
from interop._gradients.reruns import repeats, unrepeatable
from interop._gradients.run import Call, Run
from interop._protocol.gradients import Subset
from interop._trees.walk import Slot, flatten, take_leaves

_OUT_FORMS = "It takes an interop.Spec for each tensor, such as Spec(dtype='float32', shape=(2, 3))."


def declared_results(out: Any, caller: Side) -> tuple[Any, list["Declared"]]:
    """The skeleton that `out` describes, and what goes in its slots."""
    specs, skeleton, _ = take_leaves(out, lambda leaf: classify(leaf, numeric=True) or hasattr(leaf, "shape"))
    for leaf in specs:
        if not isinstance(leaf, Spec):
            raise InteropTypeError(f"out= holds a {type_name(leaf)}.", _OUT_FORMS)
    if not specs:
        raise InteropTypeError(f"out= gave {out!r}, which has no Spec in it.", _OUT_FORMS)
    return skeleton, [Declared(given, caller) for given in specs]


class Declared:
    """One result as `out=` gives it, in the dtype that the caller can hold."""

    def __init__(self, given: Spec, caller: Side) -> None:
        if given.layout != "dense" or not all(
            isinstance(extent, numbers.Integral) and extent >= -1 for extent in given.shape
        ):
            raise InteropValueError(
                f"out= holds {given}. A traced result is dense, and its extents are whole numbers or -1."
            )
        # Asked now, since a callback's thread may have other settings.
        self.narrowings = {wide: found for wide in NARROWER if (found := caller.narrowing_of(wide))}
        dtype = read_dtype(given.dtype)
        dtype = NARROWER[dtype] if dtype in self.narrowings else dtype
        self.spec = replace(given, dtype=dtype, shape=tuple(map(int, given.shape)))
        self.dtype = to_numpy(dtype)

    def is_met_by(self, value: Any, batch: tuple[int, ...]) -> bool:
        """A quick yes if it needs no change."""
        return (
            type(value) is np.ndarray and value.shape == batch + self.spec.shape and value.dtype == self.dtype
        )

    def accept(self, value: Any, batch: tuple[int, ...]) -> Array | None:
        """The value as declared, or None if it is something else."""
        if self.is_met_by(value, batch):
            return cast(Array, value)
        dtype, shape = self.spec.dtype, (*batch, *self.spec.shape)
        if isinstance(value, np.generic):
            value = np.asarray(value)
        elif isinstance(value, numbers.Number) and np.can_cast(type(value), to_numpy(dtype), "same_kind"):
            value = np.asarray(value, to_numpy(dtype))
        if not isinstance(value, np.ndarray) or value.ndim != len(shape):
            return None
        if any(extent not in (-1, found) for extent, found in zip(shape, value.shape, strict=True)):
            return None
        wide = value.dtype.name
        if wide in self.narrowings and NARROWER[wide] == dtype:
            narrow = np.empty(value.shape, dtype)
            self.narrowings[wide].cast_into(narrow, value)
            self.narrowings[wide].warn_if_rounding()
            return narrow
        return value if wide == dtype else None


class StagedCall(StagedOperation):
    """The forward callback keeps its pull-back for the backward one, so the function runs once."""

    def __init__(self, call: Call, count: int, skeleton: Tree, declared: list[Declared]) -> None:
        """The call has `count` inputs."""
        self._call, self._name, self._count, self._declared = call, call.function.name, count, declared
        self.skeleton = skeleton
        self.must_repeat = False  # a checkpoint may run the program again, where we cannot see it
        self._expected = dict(flatten(skeleton, with_paths=True))
        self._pending: Pending[Recording] = Pending()
        self._wanted = Subset([False] * count)  # by any pass so far
        self.specs = [result.spec for result in declared]

    def expect(self, count: int) -> None:
        self._pending.reserve(count)

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives(self._call.caller, self._recall, self._count + len(self.specs) + 1)

    def run(
        self, inputs: Sequence[Array], wanted: Subset, device: str, batch: tuple[int, ...]
    ) -> tuple[list[Array], int]:
        outputs, recording = self._pass(Run(self._call, inputs, wanted, device), batch)
        if recording is None:
            return outputs, NO_TICKET
        self._wanted |= wanted
        if self.must_repeat:
            with self._call.again(None) as call:
                if not all(map(repeats, outputs, self._pass(Run(call, inputs, wanted, device), batch)[0])):
                    alternative = "Or call it from the checkpoint directly, with no graph or loop between."
                    raise unrepeatable(self._name, "an activation checkpoint", alternative)
        return outputs, self._pending.keep(recording, recording.random)

    def _recall(self, residuals: Sequence[Tensor], device: str | None) -> Recording:
        ticket = np.asarray(residuals[-1])
        if recording := self._pending.claim(int(ticket.flat[0])):
            return recording
        inputs, outputs = [np.asarray(x) for x in residuals[: self._count]], residuals[self._count : -1]
        wanted = self._wanted if any(self._wanted) else Subset([x.dtype.kind not in "biu" for x in inputs])
        device, random = device or "cpu", self._pending.note_of(int(ticket.flat[0]))
        # Twice, since a random function can give the same outputs by chance: the sum of a mask, say.
        with self._call.again(random) as call:
            found, first = self._pass(Run(call, inputs, wanted, device), ticket.shape)
            _, second = self._pass(Run(call, inputs, wanted, device), ticket.shape)
        if first and second:
            before, after = (Playback(recording, inputs, device).probed() for recording in (first, second))
            if all(map(repeats, [*outputs, *before], [*found, *after])):
                return first
        self._pending.reserve_recent()
        raise unrepeatable(self._name, "its backward pass")

    def _pass(self, run: Run, batch: tuple[int, ...]) -> tuple[list[Array], Recording | None]:
        tensors, recording = record(run)
        if type(self.skeleton) is type(run.results.skeleton) is Slot and self._declared[0].is_met_by(
            tensors[0], batch
        ):
            return tensors, recording
        found = dict(flatten(run.results.skeleton, with_paths=True))
        if found.keys() != self._expected.keys():
            raise self._mismatch(f"returned {_listed(found)}", _listed(self._expected))
        outputs: list[Tensor] = []
        order: list[int | None] = []
        for path, expected in self._expected.items():
            leaf = found[path]
            value = tensors[leaf.index] if type(leaf) is Slot else leaf
            if type(expected) is not Slot:
                if type(leaf) is Slot or not (leaf is expected or leaf == expected):
                    raise self._mismatch(f"returned {_shown(value)} as result{path}", repr(expected))
                continue
            declared = self._declared[expected.index]
            accepted = declared.accept(value, batch)
            if accepted is None:
                raise self._mismatch(
                    f"returned {_shown(value)} as result{path}",
                    _shown(replace(declared.spec, shape=(*batch, *declared.spec.shape))),
                )
            order.append(leaf.index if type(leaf) is Slot else None)
            outputs.append(accepted)
        if recording:  # the function may return its results in another order than they were declared
            recording.order = order
        return outputs, recording

    def _mismatch(self, found: str, expected: str) -> InteropValueError:
        return InteropValueError(f"{self._name} {found}, but out= says {expected}.", "Make the two agree.")


def _listed(leaves: dict[str, Any]) -> str:
    return ", ".join(f"result{path}" for path in leaves) or "an empty container"


def _shown(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else repr(value)
