"""Writes a tree of records as a pickle that names a framework's functions, without importing them."""

import io
import pickle
import struct
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from interop._base.aliases import Tree
from interop._base.errors import InteropError, InteropTypeError, InteropValueError, type_name
from interop._storage.failures import OWN_FORMAT
from interop._storage.records.tagged import CONTEXT, Tagged, without_attributes
from interop._storage.records.tensors import DenseRecord, Record
from interop._trees.attributes import split
from interop._trees.containers import step_name

_LONGEST_INTEGER = 255  # bytes, which is all that torch's safe reader takes
_NUMBERS = frozenset({int, float})


def global_code(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def tuple_code(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def call_code(module: str, name: str, *arguments: bytes) -> bytes:
    return global_code(module, name) + tuple_code(*arguments) + pickle.REDUCE


def int_code(value: int) -> bytes:
    if -(2**31) <= value < 2**31:
        return pickle.BININT + struct.pack("<i", value)
    size = 8 if -(2**63) <= value < 2**63 else value.bit_length() // 8 + 1  # libtorch reads only 8
    if size > _LONGEST_INTEGER:
        raise InteropValueError(f"This format's integers have at most {_LONGEST_INTEGER} bytes.", OWN_FORMAT)
    return pickle.LONG1 + bytes([size]) + value.to_bytes(size, "little", signed=True)


def ints_code(values: Iterable[int]) -> bytes:
    return tuple_code(*map(int_code, values))


def float_code(value: float) -> bytes:
    return pickle.BINFLOAT + struct.pack(">d", value)


def text_code(text: str, errors: str = "surrogatepass") -> bytes:
    data = text.encode(errors=errors)
    return pickle.BINUNICODE + struct.pack("<I", len(data)) + data


def _numbers_code(numbers: list[Any]) -> bytes:
    output = io.BytesIO()
    pickler = pickle.Pickler(output, 2)
    pickler.fast = True  # so that it leaves the memo alone
    pickler.dump(numbers)
    return output.getvalue()[2:-1]


class Pickler:
    """Gathers `parts`, which are opcodes and the records whose bytes go between them.

    It uses only what `torch.load(weights_only=True)` runs. A subclass says how a tensor is rebuilt.
    """

    what: str  # the file, as the start of a sentence
    empty_counter = pickle.EMPTY_DICT  # for a reader that refuses the class

    def __init__(self) -> None:
        self.parts: list[bytes | DenseRecord] = []
        self.memo: dict[Record, bytes] = {}

    def add_tensor(self, record: Record) -> None:
        raise NotImplementedError

    def add_attributes(self, attributes: dict[str, Any]) -> None:
        self._add_pairs(attributes)
        self.parts.append(pickle.BUILD)

    def refusal(self, what: str, remedy: str = "") -> InteropError:
        return InteropTypeError(f"{self.what} cannot hold {what}.", f"{remedy} {OWN_FORMAT}".strip())

    def add(self, node: Tree) -> None:
        if type(node) is str:
            self.parts.append(text_code(node))
        elif isinstance(node, Record):
            self._add_once(node)
        elif isinstance(node, dict):
            self._add_keyed(node)
        elif type(node) is list and _NUMBERS.issuperset(map(type, node)) and _are_short(node):
            self.parts.append(_numbers_code(node))
        elif type(node) in (list, tuple):
            self._add_items(node, pickle.EMPTY_LIST * (type(node) is list))
        elif type(node) is set:
            self.parts.append(global_code("builtins", "set"))
            self.add(sorted(node, key=repr))
            self.parts.append(pickle.TUPLE1 + pickle.REDUCE)
        else:
            self.parts.append(self.value_code(node.item() if isinstance(node, np.generic) else node))

    def value_code(self, value: Any) -> bytes:
        match value:
            case None:
                return pickle.NONE
            case bool():
                return pickle.NEWTRUE if value else pickle.NEWFALSE
            case int():
                return int_code(value)
            case float():
                return float_code(value)
            case complex():
                return call_code("builtins", "complex", float_code(value.real), float_code(value.imag))
        raise self.refusal(f"a {type_name(value)}", "Store it as text or numbers.")

    def _add_once(self, record: Record) -> None:
        if record in self.memo:
            self.parts.append(pickle.LONG_BINGET + self.memo[record])
            return
        self.add_tensor(record)
        self.memo[record] = struct.pack("<I", len(self.memo))
        self.parts.append(pickle.LONG_BINPUT + self.memo[record])

    def _add_child(self, parent: Any, key: Any, child: Tree) -> None:
        try:
            self.add(child)
        except InteropError as error:
            error.path = step_name(parent, key) + error.path
            raise

    def _add_items(self, sequence: Any, start: bytes) -> None:
        self.parts.append(start + pickle.MARK)
        for position, item in enumerate(sequence):
            self._add_child(sequence, position, item)
        self.parts.append(pickle.APPENDS if start else pickle.TUPLE)

    def _add_pairs(self, items: dict[Any, Any], start: bytes = pickle.EMPTY_DICT) -> None:
        self.parts.append(start + pickle.MARK)
        for key, item in items.items():
            self.add(key)
            self._add_child(items, key, item)
        self.parts.append(pickle.SETITEMS)

    def _add_keyed(self, node: dict[Any, Any]) -> None:
        items, attributes = split(node)
        if type(node) is Tagged:
            if node.kind == "deque":
                raise self.refusal("a deque", "Make it a list.")
            if node.kind != "record" and attributes.keys() - {CONTEXT.name}:
                raise self.refusal(f"the attributes {list(attributes)} of a {node.kind}", "Use a dict.")
            self.add(without_attributes(node))
        elif isinstance(node, Counter):
            self._add_pairs(items, self.empty_counter)
        elif attributes:
            self._add_pairs(items, call_code("collections", "OrderedDict"))
            self.add_attributes(attributes)
        else:
            self._add_pairs(items)


def _are_short(numbers: list[Any]) -> bool:
    return not any(type(number) is int and number.bit_length() > 63 for number in numbers)
