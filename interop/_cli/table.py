from collections.abc import Callable, Sequence


def markdown(rows: Sequence[Sequence[str]]) -> str:
    """A table that reads well in a terminal and can be pasted into Markdown. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def pair_table(names: Sequence[str], cell: Callable[[str, str], str]) -> str:
    return markdown([["from \\ to", *names], *([a, *(cell(a, b) for b in names)] for a in names)])
