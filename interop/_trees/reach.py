"""What the nodes of a graph lead to, found in time that is linear however they share or loop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

_END = object()


@dataclass(eq=False, slots=True)
class Group:
    """Nodes that all lead to one another."""

    nodes: list[Any]  # which keeps their ids in use
    leads_to_wanted: bool


@dataclass(slots=True)
class _Visit:
    parts: Iterator[Any]
    place: int  # among the nodes that have no group yet
    earliest: int  # the first such place that it leads to
    leads_to_wanted: bool


class Reach:
    """Tarjan's search for strongly connected components, on demand and without recursion."""

    def __init__(self, parts_of: Callable[[Any], list[Any]], is_wanted: Callable[[Any], bool]) -> None:
        self.parts_of, self.is_wanted = parts_of, is_wanted
        self.groups: dict[int, Group] = {}  # by the id of each node that was reached

    def group_of(self, root: Any) -> Group:
        if id(root) not in self.groups:
            self._search(root)
        return self.groups[id(root)]

    def _search(self, root: Any) -> None:
        waiting: list[Any] = []
        places: dict[int, int] = {}

        def enter(node: Any) -> _Visit:
            place = places[id(node)] = len(waiting)
            waiting.append(node)
            return _Visit(iter(self.parts_of(node)), place, place, self.is_wanted(node))

        path = [enter(root)]
        while path:
            visit = path[-1]
            part = next(visit.parts, _END)
            if part is _END:
                path.pop()
                if visit.earliest == visit.place:
                    group = Group(waiting[visit.place :], visit.leads_to_wanted)
                    del waiting[visit.place :]
                    self.groups.update(dict.fromkeys(map(id, group.nodes), group))
                if path:
                    path[-1].earliest = min(path[-1].earliest, visit.earliest)
                    path[-1].leads_to_wanted |= visit.leads_to_wanted
            elif id(part) in self.groups:
                visit.leads_to_wanted |= self.groups[id(part)].leads_to_wanted
            elif id(part) in places:
                visit.earliest = min(visit.earliest, places[id(part)])
            else:
                path.append(enter(part))
