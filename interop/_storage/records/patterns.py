"""Matches a name against many `fnmatch` patterns, trying only those that start and end as it does."""

import fnmatch
import re
from collections import defaultdict


class Patterns:
    def __init__(self, meanings: dict[str, str]) -> None:
        """`meanings` has, for each pattern as it was given, the one that is matched."""
        self.meanings = meanings
        self.by_ends: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for given, pattern in meanings.items():
            self.by_ends[re.split(r"[*?\[]", pattern)[0]][re.split(r"[*?\[\]]", pattern)[-1]].append(given)
        self.stem_lengths = sorted(set(map(len, self.by_ends)))
        self.tail_lengths = {stem: set(map(len, tails)) for stem, tails in self.by_ends.items()}

    def _stems_of(self, name: str) -> list[str]:
        return [name[:n] for n in self.stem_lengths if n <= len(name) and name[:n] in self.by_ends]

    def has_stem_of(self, name: str) -> bool:
        return bool(self._stems_of(name))

    def matching(self, name: str) -> list[str]:
        found = []
        for stem in self._stems_of(name):
            for length in self.tail_lengths[stem]:
                for given in self.by_ends[stem].get(name[max(len(name) - length, 0) :], ()):
                    pattern = self.meanings[given]
                    if pattern == f"{stem}*" or fnmatch.fnmatchcase(name, pattern):
                        found.append(given)
        return found
