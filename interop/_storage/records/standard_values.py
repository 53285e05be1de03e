"""The standard library's values that a file can hold, each as a name and a few plain parts."""

import datetime
import decimal
import fractions
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Callable
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

from interop._base.errors import InteropError, InteropValueError, type_name
from interop._storage.failures import corrupt

MAX_BITS = 1 << 14  # a Fraction or a range divides its integers, which takes quadratic time
_ZONE_KEY = re.compile(r"[\w+-]{1,64}(/[\w+-]{1,64}){0,3}", re.ASCII)
_ZONE = (datetime.timezone, zoneinfo.ZoneInfo, NoneType)
_DAY = ("year", "month", "day")
_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")


class _Kind(NamedTuple):
    cls: type
    parts_of: Callable[[Any], tuple[Any, ...]]
    make: Callable[..., Any]
    types: tuple[Any, ...]  # of the parts


def _text(value: Any) -> tuple[str]:
    return (str(value),)


def _decimal(text: str) -> decimal.Decimal:
    # The caller's context may turn nonsense into a NaN. Neither context rounds here.
    return decimal.Decimal(text, decimal.Context(traps=[decimal.InvalidOperation]))


def _zone(key: str) -> zoneinfo.ZoneInfo:
    if not _ZONE_KEY.fullmatch(key):
        raise ValueError(key)
    try:
        return zoneinfo.ZoneInfo(key)
    except zoneinfo.ZoneInfoNotFoundError as error:
        raise InteropValueError(
            f"This system does not know the time zone {key!r}.", "Run: pip install --upgrade tzdata"
        ) from error


def _offset_and_name(zone: Any) -> tuple[Any, ...]:
    return (*zone.__getinitargs__(), None)[:2]


def _fixed_zone(offset: datetime.timedelta, name: str | None) -> datetime.timezone:
    return datetime.timezone(offset) if name is None else datetime.timezone(offset, name)


def _folded(cls: type) -> Callable[..., Any]:
    return lambda *parts: cls(*parts[:-1], fold=parts[-1])


def _path(concrete: type, pure: type) -> _Kind:
    """A path of another system cannot be a concrete one here, but its pure form is equal."""
    return _Kind(concrete, _text, concrete if isinstance(pathlib.PurePath(), pure) else pure, (str,))


_BOUNDS = attrgetter("start", "stop", "step")
# A subclass stands before its base.
_KINDS = {
    "Decimal": _Kind(decimal.Decimal, _text, _decimal, (str,)),
    "Fraction": _Kind(
        fractions.Fraction, lambda x: tuple(map(int, x.as_integer_ratio())), fractions.Fraction, (int, int)
    ),
    "UUID": _Kind(uuid.UUID, _text, uuid.UUID, (str,)),
    "PosixPath": _path(pathlib.PosixPath, pathlib.PurePosixPath),
    "WindowsPath": _path(pathlib.WindowsPath, pathlib.PureWindowsPath),
    "PurePosixPath": _Kind(pathlib.PurePosixPath, _text, pathlib.PurePosixPath, (str,)),
    "PureWindowsPath": _Kind(pathlib.PureWindowsPath, _text, pathlib.PureWindowsPath, (str,)),
    "datetime": _Kind(
        datetime.datetime, attrgetter(*_DAY, *_CLOCK), _folded(datetime.datetime), (*[int] * 7, _ZONE, int)
    ),
    "date": _Kind(datetime.date, attrgetter(*_DAY), datetime.date, (int,) * 3),
    "time": _Kind(datetime.time, attrgetter(*_CLOCK), _folded(datetime.time), (*[int] * 4, _ZONE, int)),
    "timedelta": _Kind(
        datetime.timedelta, attrgetter("days", "seconds", "microseconds"), datetime.timedelta, (int,) * 3
    ),
    "timezone": _Kind(datetime.timezone, _offset_and_name, _fixed_zone, (datetime.timedelta, str | None)),
    "ZoneInfo": _Kind(zoneinfo.ZoneInfo, lambda zone: (zone.key,), _zone, (str,)),
    "range": _Kind(range, _BOUNDS, range, (int,) * 3),
    "slice": _Kind(slice, _BOUNDS, slice, (object,) * 3),
}
NAMES = frozenset(_KINDS)
CLASSES = tuple(kind.cls for kind in _KINDS.values())


def _fit(parts: Any, kind: _Kind) -> bool:
    return len(parts) == len(kind.types) and all(
        isinstance(part, wanted) and (wanted is not int or part.bit_length() <= MAX_BITS)
        for part, wanted in zip(parts, kind.types, strict=True)
    )


def take_apart(value: Any) -> tuple[str, tuple[Any, ...]]:
    """The name and the parts of an instance of one of `CLASSES`."""
    name = next(name for name, kind in _KINDS.items() if isinstance(value, kind.cls))
    return name, _KINDS[name].parts_of(value)


def put_together(name: str, parts: Any) -> Any:
    """From what a file says, which is checked first."""
    kind = _KINDS[name]
    try:
        if _fit(parts, kind):
            return kind.make(*parts)
    except InteropError:
        raise
    except (ArithmeticError, OSError, TypeError, ValueError):
        pass
    raise corrupt(f"it has an invalid {name}")


def as_it_returns(value: Any) -> Any:
    """What a load would give for `value`, unless that is not equal to it."""
    name, parts = take_apart(value)
    try:
        made = put_together(name, [as_it_returns(p) if isinstance(p, CLASSES) else p for p in parts])
        if type(made) is type(value) or (made == value and not getattr(value, "__dict__", None)):
            return made
    except InteropError:
        pass
    remedy = f"Store it as text, or as a plain {name}."
    if name in ("Fraction", "range"):
        remedy = f"Its integers can have {MAX_BITS:,} bits. Store longer ones in a tuple."
    elif name == "ZoneInfo" or not isinstance(getattr(value, "tzinfo", None), datetime.timezone | None):
        remedy = "Use a datetime.timezone, or a zoneinfo.ZoneInfo that was made from its key."
    raise InteropValueError(f"This {type_name(value)} would not come back equal.", remedy)
