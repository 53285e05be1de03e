"""The choices that only the outputs can settle, such as which way up a square matrix goes."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


class Guesses:
    def __init__(self, chosen: dict[Hashable, int] | None = None) -> None:
        self.chosen = chosen or {}
        self._counts: dict[Hashable, int] = {}

    def pick(self, question: Hashable, options: Sequence[T]) -> T:
        """The likeliest option comes first. Like questions, as in each block of a model, get one answer."""
        if len(options) > 1:
            self._counts[question] = len(options)
        return options[self.chosen.get(question, 0) % len(options)]

    def others(self) -> Iterator["Guesses"]:
        """Those that differ in one answer, and then the one that differs in all."""
        unanswered = {
            question: count for question, count in self._counts.items() if question not in self.chosen
        }
        for question, count in unanswered.items():
            for option in range(1, count):
                yield Guesses(self.chosen | {question: option})
        if len(unanswered) > 1:
            yield Guesses(self.chosen | dict.fromkeys(unanswered, 1))
