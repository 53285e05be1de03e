"""The argument `like`: fills a template tree with what was stored."""

import enum
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from interop._base.aliases import Target, Tree
from interop._base.errors import InteropError, InteropValueError, type_name
from interop._base.opaque import Opaque
from interop._convert import NUMBERS
from interop._protocol.registry import backend_of
from interop._storage.failures import listed, shown
from interop._storage.records.asides import (
    is_dtype,
    is_machinery,
    is_static_machinery,
    stand_in,
    static_fields,
)
from interop._storage.records.capture import is_storable
from interop._storage.records.like_containers import can_hold, entries_for, is_collection, is_positional
from interop._storage.records.like_tensors import TemplateTensors, wanted_by
from interop._storage.records.paths import Path, dotted, key_text, records_in
from interop._storage.records.restore import Restorer
from interop._storage.records.tagged import CONTEXT, Tagged
from interop._storage.records.tensors import DenseRecord, Record
from interop._trees import containers
from interop._trees.attributes import METADATA, Attribute, cached_names, has_room_for, state_of
from interop._trees.containers import NO_CONTEXT, Items, Opened
from interop._trees.walk import flatten

Make = Callable[[], Any]


def _needs_nothing(template: Any) -> bool:
    """Whether it holds only None and code, which writers leave out."""
    return all(leaf is None or not (wanted_by(leaf) or is_storable(leaf)) for leaf in flatten(template))


def _takes_attribute(template: Any, opened: Opened, name: str) -> bool:
    """Whether it can be given an attribute that it lacks so far."""
    is_own_kind = opened.has_attributes or type(template) in (dict, list, tuple)
    return is_own_kind and has_room_for(template, name) and name not in state_of(template)


def _made(template: Any, makers: dict[Any, Make]) -> Items:
    made = {}
    for key, maker in makers.items():
        try:
            made[key] = maker()
        except InteropError as error:
            error.path = containers.step_name(template, key) + error.path
            raise
    return made


def _kind(stored: Any) -> str:
    if type(stored) is Tagged:
        return f"a {stored.kind}"
    return f"a tensor of shape {stored.shape}" if isinstance(stored, Record) else f"a {type_name(stored)}"


class Filling:
    """Matches the whole tree when it is made, so that a mismatch costs no reading."""

    def __init__(self, template: Tree, stored: Tree, restorer: Restorer, to: Target) -> None:
        self.restorer, self.tensors = restorer, TemplateTensors(restorer, to)
        self.problems: dict[str, list[str]] = {"Missing": [], "Extra": [], "Misshapen": []}
        self.taken_whole: dict[str, Any] = {}  # what the template gave no form to, by path
        self.survey = containers.Survey()
        self.unfilled: list[str] = []  # the template's attributes that hold tensors, and that the file lacks
        flatten(template)  # refuses a cycle
        self.make = self._match(template, stored, ())
        if lists := [f"{kind}: {listed(found)}." for kind, found in self.problems.items() if found]:
            raise InteropValueError(
                f"What is stored does not fit like=. {' '.join(lists)}",
                "Make the template match, or choose a part with keys=.",
            )

    @property
    def notes(self) -> list[str]:
        note = (
            f"The file has no value for the attributes {listed(self.unfilled)}, so they are the template's."
        )
        return [note] if self.unfilled else []

    def _report(self, kind: str, path: Path, detail: str = "") -> Make:
        self.problems[kind].append((shown(dotted(path)) if path else "the whole") + detail)
        return lambda: None

    def _misshapen(self, path: Path, stored: Any, wanted: str) -> Make:
        return self._report("Misshapen", path, f" (stored as {_kind(stored)}, and the template has {wanted})")

    def _match(self, template: Any, stored: Any, path: Path, aside: bool = False) -> Make:
        """In an attribute, a static field or a context, what is stored decides the form too."""
        if aside and (stored is None or isinstance(stored, Opaque)) and self._is_left_out(template):
            return lambda: template
        if wanted := wanted_by(template):
            if aside and stored is None:
                return lambda: None
            make = self.tensors.maker(wanted, stored, path)
            return make or self._misshapen(path, stored, f"a tensor of shape {wanted.spec.shape}")
        if stored is None and not aside and _needs_nothing(template):
            return lambda: template
        opened = None if isinstance(template, Opaque) else containers.open_container(template)
        if opened and not (aside and entries_for(template, opened.items, stored) is None):
            return self._match_container(template, opened, stored, path, aside)
        if isinstance(template, NUMBERS) and isinstance(stored, DenseRecord) and not stored.shape:
            # A count of steps starts as 0, and is an array after the first compiled step.
            is_numpy = isinstance(template, np.generic)
            return lambda: stored.fetch().to_numpy()[()] if is_numpy else stored.fetch().to_numpy().item()
        if not (aside or isinstance(template, Opaque)) and records_in(stored):
            return self._misshapen(path, stored, f"a {type_name(template)}")
        if stored is not None and (isinstance(template, enum.Enum) or is_dtype(template)):
            return self._match_named(template, stored, path)
        return self._take(stored, path)

    def _take(self, stored: Any, path: Path) -> Make:
        self.taken_whole[dotted(path)] = stored
        return partial(self.restorer.restore, stored)

    def _is_left_out(self, template: Any) -> bool:
        """Whether `save` stores nothing for this part of an aside, since it is code or a link."""
        if is_machinery(template) or is_static_machinery(template) or self.survey.is_in_loop(template):
            return True
        leaves = [leaf for leaf in flatten(template) if leaf is not None]
        return bool(leaves) and all(is_machinery(leaf) or is_static_machinery(leaf) for leaf in leaves)

    def _match_named(self, template: Any, stored: Any, path: Path) -> Make:
        """The file has an enum's value or a dtype's name, and the template has the class."""
        value = stored.args[0] if isinstance(stored, Opaque) and len(stored.args) == 1 else stored
        if isinstance(template, enum.Enum):
            try:
                member = type(template)(value)
            except (TypeError, ValueError):
                pass
            else:
                return lambda: member
        elif isinstance(value, str) and value == stand_in(template):
            return lambda: template
        detail = f" (stored as {shown(value)}, and the template has {template!r})"
        return self._report("Misshapen", path, detail)

    def _match_container(self, template: Any, opened: Opened, stored: Any, path: Path, aside: bool) -> Make:
        found = entries_for(template, opened.items, stored)
        if found is None:
            return self._misshapen(path, stored, f"a {type_name(template)}")
        entries, attributes = found
        follows_stored = (aside or not opened.items) and can_hold(template, entries)
        unused = dict(entries)
        makers = self._match_items(template, opened.items, unused, path, aside)
        own = containers.attributes_of(template, opened)
        if not is_collection(template):
            # A pickle has the attributes among the fields, and the cached properties too.
            attributes |= {name: unused.pop(name) for name in own if name in unused}
            unused = {key: entry for key, entry in unused.items() if key not in cached_names(template)}
        more = self._match_more(template, unused, path, follows_stored)
        context = []
        if opened.context is not NO_CONTEXT and CONTEXT.name in attributes:
            context.append(self._match(opened.context, attributes.pop(CONTEXT.name), (*path, CONTEXT), True))
        makers |= self._match_attributes(template, opened, own, attributes, path)
        start = opened.items
        if follows_stored:
            is_keyed = not is_positional(template)
            start = {k: v for k, v in start.items() if k in makers or (is_keyed and self._is_left_out(v))}
        if context or follows_stored:  # a context may list the keys, in the order in which they were stored
            start = {key: None for key in entries if key in start} | start

        def make() -> Any:
            filled = start | _made(template, makers) | more()
            has_versions = METADATA in filled and type(template) is dict
            if has_versions and "torch" not in map(backend_of, filled.values()):
                del filled[METADATA]  # only torch reads it, and JAX would take the result for another tree
            twin = containers.rebuild(template, filled, *(maker() for maker in context))
            self.survey.relink(template, twin)
            return twin

        return make

    def _match_more(self, template: Any, unused: Items, path: Path, follows_stored: bool) -> Make:
        """The entries that the template lacks."""
        if unused and (follows_stored or getattr(template, "__pydantic_extra__", None) is not None):
            self.taken_whole |= {dotted((*path, key)): entry for key, entry in unused.items()}
            return partial(self.restorer.restore, unused)  # in one go, so that ties among them hold
        for key in unused:
            self._report("Extra", (*path, key))
        return dict

    def _match_items(
        self, template: Any, items: Items, unused: Items, path: Path, aside: bool
    ) -> dict[Any, Make]:
        """Takes what it matches out of `unused`."""
        # Flax and Orbax write positions as text, and name the fields of a named tuple.
        by_text = {key_text(key): key for key in unused if key not in items}
        names = getattr(template, "_fields", ()) if isinstance(template, tuple) else ()
        static, makers = static_fields(template), {}
        for key, child in items.items():
            name = names[key] if names else key
            found = key if key in unused else by_text.get(key_text(name), by_text.get(key_text(key), key))
            if found in unused:
                makers[key] = self._match(child, unused.pop(found), (*path, name), aside or key in static)
            elif aside and (is_collection(template) or self._is_left_out(child)):
                continue
            elif key not in static and not _needs_nothing(child):
                self._report("Missing", (*path, name))
        return makers

    def _match_attributes(
        self, template: Any, opened: Opened, own: dict[str, Any], stored: dict[str, Any], path: Path
    ) -> dict[Any, Make]:
        makers = {}
        for name, value in stored.items():
            key = Attribute(name)
            if name in own and key != METADATA:
                makers[key] = self._match(own[name], value, (*path, key), True)
            elif name in own or _takes_attribute(template, opened, name):
                makers[key] = self._take(value, (*path, key))
            elif name not in cached_names(template) and key != METADATA:
                self._report("Extra", (*path, key))
        for key, child in self.survey.children(template, opened).items() if own else ():
            if type(key) is Attribute and key not in makers and not is_machinery(child):
                self.unfilled.append(shown(dotted((*path, key))))
        return makers
