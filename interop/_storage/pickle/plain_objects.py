"""Objects that are plain data. Each is recognised by name, once everything inside it is finished."""

import datetime
import decimal
import fractions
import pathlib
import re
import uuid
import zoneinfo
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from interop._base.opaque import Opaque
from interop._storage.records.matrices import pickled_matrix
from interop._storage.records.paths import records_in
from interop._storage.records.standard_values import put_together
from interop._storage.records.tagged import Tagged
from interop._storage.records.tensors import DenseRecord
from interop._storage.records.values import bounded_key

_LONGEST_TEXT = 4096
_TIME_PARTS = (bytes, int, str, datetime.timedelta, datetime.timezone, zoneinfo.ZoneInfo)
# Not DIA, whose entries have to be read at once, and could be shared by any number of matrices.
_SCIPY_MATRIX = re.compile(r"scipy\.sparse\.[\w.]*\.(csr|csc|bsr|coo)_(?:matrix|array)")


def _is_small(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() <= 128
    return not isinstance(value, str | bytes) or len(value) <= _LONGEST_TEXT


def _call(make: Callable[..., Any], *kinds: type) -> Callable[[Opaque], Any]:
    """`make` is only ever given short values of these kinds."""

    def read(found: Opaque) -> Any:
        is_call = found.args and found.state is None and found.items is None
        if is_call and all(type(value) in kinds and _is_small(value) for value in found.args):
            return make(*found.args)
        return found

    return read


def _attributes(found: Opaque) -> Any:
    is_plain = isinstance(found.state, dict | None) and not found.args and found.items is None
    return found.state or {} if is_plain else found


def _keyed(make: Callable[[Any], Any], key_of: Callable[[Any], Any]) -> Callable[[Opaque], Any]:
    """Tensors cannot be keys, since they are loaded later and not every framework hashes them."""

    def read(found: Opaque) -> Any:
        keys = [bounded_key(key_of(item)) for item in found.items]
        if found.args or found.state is not None or records_in(keys) or len(set(keys)) < len(keys):
            return found
        return make(found.items)

    return read


def _deque(found: Opaque) -> Any:
    start, *bound = found.args or [()]
    if found.state is not None or type(start) not in (list, tuple):  # a short pickle can name a huge range
        return found
    window = deque([*start, *(found.items or ())], *bound)
    return Tagged("deque", enumerate(window), maxlen=window.maxlen)


def _path(kind: type[pathlib.PurePath]) -> Callable[[Opaque], Any]:
    """A path from another system cannot be a concrete one here."""
    make = pathlib.Path if isinstance(pathlib.PurePath(), kind) else kind
    return lambda found: make() if _attributes(found) == {} else _call(make, str)(found)


def _fraction(*parts: Any) -> fractions.Fraction:
    # Its own parser would work out an exponent of any size.
    return fractions.Fraction(*map(int, parts[0].split("/") if isinstance(parts[0], str) else parts))


def _zone(found: Opaque) -> Any:
    """It is pickled as a call of one of its class's methods."""
    match found.args:
        case [Opaque("builtins.getattr", [Opaque("zoneinfo.ZoneInfo"), "_unpickle"]), str(key), _]:
            return put_together("ZoneInfo", [key])
    return found


def _framework_array(backend: str) -> Callable[[Opaque], Any]:
    """A tensor that was pickled as a call on a NumPy array."""

    def read(found: Opaque) -> Any:
        match found.args:
            case [DenseRecord() as array]:
                return DenseRecord(array.dtype, array.shape, array.fetch, backend)
        return found

    return read


_READERS: dict[str, Callable[[Opaque], Any]] = {
    "argparse.Namespace": _attributes,
    "types.SimpleNamespace": _attributes,
    "builtins.dict": _keyed(dict, lambda pair: pair[0]),
    "builtins.set": _keyed(set, lambda member: member),
    "builtins.frozenset": _keyed(frozenset, lambda member: member),
    "builtins.range": _call(range, int),
    "builtins.xrange": _call(range, int),  # its name under protocols 0 to 2
    "builtins.slice": _call(slice, int, type(None)),
    "collections.Counter": _keyed(partial(Tagged, "Counter"), lambda pair: pair[0]),
    "collections.deque": _deque,
    **{
        f"datetime.{name}": _call(getattr(datetime, name), *_TIME_PARTS)
        for name in ("date", "time", "datetime", "timedelta", "timezone")
    },
    "operator.call": _zone,
    "decimal.Decimal": _call(decimal.Decimal, str),
    "fractions.Fraction": _call(_fraction, int, str),
    "uuid.UUID": lambda found: uuid.UUID(int=found.state["int"]),
    **{
        f"{module}.{name}": reader
        for module in ("pathlib", "pathlib._local")
        for name, reader in {
            "PosixPath": _path(pathlib.PurePosixPath),
            "WindowsPath": _path(pathlib.PureWindowsPath),
            "PurePosixPath": _call(pathlib.PurePosixPath, str),
            "PureWindowsPath": _call(pathlib.PureWindowsPath, str),
        }.items()
    },
    "torch.torch_version.TorchVersion": _call(str, str),
    "tensorflow.python.framework.ops.convert_to_tensor": _framework_array("tensorflow"),
}


def interpret(found: Opaque) -> Any:
    """The plain value that an object stands for, or else the object."""
    try:
        if found.name.startswith("__torch__."):  # defined by code in the archive, which is never read
            return _attributes(found)
        if matrix := _SCIPY_MATRIX.fullmatch(found.name):
            return pickled_matrix(matrix[1], found.state)
        return _READERS[found.name](found) if found.name in _READERS else found
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return found  # it is not in the usual form, which must not block the rest
