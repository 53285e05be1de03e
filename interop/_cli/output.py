"""What the commands on files print with. Text from a file stays text on a terminal."""

import json
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from interop._base.memory import format_bytes

CHECKPOINT = "a checkpoint's file, folder or URL"
_PROGRESS_FROM = 1 << 25


def _encodable(text: str, stream: TextIO) -> str:
    encoding = stream.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def report(message: str, kind: str = "warning") -> None:
    if message:
        text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
        print(f"{kind}: {_encodable(text, sys.stderr)}", file=sys.stderr)


def printable(name: str) -> str:
    return _encodable(name, sys.stdout) if name.isprintable() else ascii(name)


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    table = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(len, column)), 100) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Progress:
    """Redraws one line on a terminal. Elsewhere it prints a line for each tenth, if it is `logged`."""

    def __init__(self, total: int, *, logged: bool) -> None:
        self.total, self.done, self.shown = total, 0, -1
        self.live = sys.stderr.isatty()
        self.is_silent = total < _PROGRESS_FROM or not (self.live or logged)

    def advance(self, count: int) -> None:
        self.done = min(self.done + count, self.total)
        if self.is_silent:
            return
        percent = 100 * self.done // self.total
        step = percent if self.live else percent // 10
        if step > self.shown:
            self.shown = step
            line = f"{percent:3d}% of {format_bytes(self.total)}"
            print(
                f"\r{line}" if self.live else line, end="" if self.live else "\n", file=sys.stderr, flush=True
            )

    def close(self) -> None:
        if self.live and self.shown >= 0:
            print(file=sys.stderr)
