"""The result of interop.transfer and interop.compare."""

import html
from collections.abc import Sequence
from typing import NamedTuple

_HEADER = ("", "source", "target", "kind", "absolute error", "relative error")


class Row(NamedTuple):
    source: str
    target: str
    kind: str
    absolute: float | None = None
    relative: float | None = None
    is_first: bool = False


def printable(text: str) -> str:
    """A layer's name could otherwise break a line, or move a terminal's cursor."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Comparison:
    """Says whether two models agree. `transfer` and `compare` return one.

    Printing it gives a table of each pair of layers, with the largest absolute error of their outputs and
    that error relative to the largest output. The first pair that differs is marked, and the likely cause
    and any notes follow. A notebook shows the same table. It is true if `ok` is.

    Attributes:
        ok: Whether the layers and the outputs agree.
        first: The dotted path in the source of the first layer that differs, or None. It is `""` if that is
            the model itself.
    """

    __module__ = "interop"

    def __init__(self, first: str | None, rows: Sequence[Row], lines: Sequence[str]) -> None:
        self.ok, self.first = first is None, first
        self._rows, self._lines = tuple(rows), tuple(map(printable, lines))

    def __bool__(self) -> bool:
        return self.ok

    def _cells(self) -> list[tuple[str, ...]]:
        return [
            (
                "differs" if row.is_first else "",
                *map(printable, row[:3]),
                *("-" if error is None else f"{error:.1e}" for error in (row.absolute, row.relative)),
            )
            for row in self._rows
        ]

    def __repr__(self) -> str:
        table = [cells[self.ok :] for cells in (_HEADER, *self._cells())]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
        return "\n".join([*lines, "", *self._lines])

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            style = "text-align: left" + ("; font-weight: bold" if cells[0] else "")
            return "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells)

        rows = "".join(f"<tr>{line(cells, 'td')}</tr>" for cells in self._cells())
        paragraphs = "".join(f"<p>{html.escape(text)}</p>" for text in self._lines)
        table = f"<table><thead><tr>{line(_HEADER, 'th')}</tr></thead><tbody>{rows}</tbody></table>"
        # The classes keep a notebook from reading dollar signs in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'
