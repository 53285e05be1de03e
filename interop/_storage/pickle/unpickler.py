"""Interprets a pickle as data. Nothing is imported, and only the functions of an allow-list are called.

Any other call is only recorded, as an Opaque.

pickle.Unpickler would not do even with find_class restricted: a few bytes make it allocate gigabytes or
overflow the C stack, it sets attributes on whatever it is given, and it cannot leave bulk data unread.
"""

import os
import pickletools
from collections.abc import Callable, Mapping, Sized
from typing import Any

from interop._base.errors import InteropValueError
from interop._base.opaque import Opaque
from interop._storage.failures import corrupt
from interop._storage.io.random_access import Reader, Section, Source
from interop._storage.pickle.finishing import Finisher
from interop._storage.pickle.stand_ins import Annotated, Global, LongBytes, NotRebuilt, Pending
from interop._storage.records.tagged import is_loadable, kind_of
from interop._storage.records.values import bounded_key
from interop._trees.attributes import Attribute

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    "SHORT_BINBYTES",
}
_SINCE_MARK = {"TUPLE", "LIST", "DICT", "FROZENSET", "APPENDS", "SETITEMS", "ADDITEMS", "POP_MARK", "OBJ"}
_ESCAPED = {"GLOBAL", "INST", "STRING", "PERSID"}  # pickletools would warn about their odd backslashes
_LENGTH_BYTES = {"BINBYTES": 4, "BINBYTES8": 8, "BYTEARRAY8": 8}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTIES = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_UNREAD_FROM = 1 << 12  # longer byte strings stay in the file until they are needed
_SPARE_ITEMS = 1 << 22  # what sharing may add to the items that a pickle's own length accounts for


class Unpickler:
    """Reads consecutive pickles from a source."""

    def __init__(
        self,
        source: Source,
        allowed: Mapping[str, Global],
        notes: list[str],
        persistent: Callable[[Any], Any] | None = None,
    ) -> None:
        self.source, self.allowed, self.notes, self.persistent = source, allowed, notes, persistent
        self.attributes: list[Any] = []  # of tensors, which cannot keep them
        self.reader = Reader(source)
        self.stack: list[Any] = []
        self.marks: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.work = 0

    def load(self) -> Any:
        """The next pickle's object, which may still hold Pending ones."""
        self.stack, self.marks, self.memo = [], [], {}
        while True:
            code = self.reader.read(1)
            if code not in _OPCODES:
                raise corrupt(
                    f"the pickle has the invalid opcode {code!r}" if code else "the pickle stops early"
                )
            opcode = _OPCODES[code]
            if opcode.name == "STOP":
                if self.marks or len(self.stack) != 1:
                    raise corrupt("the pickle does not end with one object")
                return self.stack.pop()
            if opcode.name in _LENGTH_BYTES:
                self.stack.append(self._read_bytes(opcode.name))
            elif opcode.name in _ESCAPED:
                self._execute_on_objects(opcode.name)
            else:
                self._execute(opcode.name, opcode.arg.reader(self.reader) if opcode.arg else None)

    def finish(self, tree: Any) -> Any:
        """A loaded object as a checked tree of records."""
        finisher = Finisher(self.reader.tell() + _SPARE_ITEMS)
        finished = finisher.rebuilt(tree)
        if count := finisher.count_left_out(self.attributes):
            self.notes.append(
                f"Tensors that are attributes of other tensors were not read ({count} in all). "
                "Only the tool that wrote the file restores those."
            )
        return finished

    def _read_bytes(self, name: str) -> Any:
        count = int.from_bytes(self.reader.read(_LENGTH_BYTES[name]), "little")
        section = Section(self.source, self.reader.tell(), count)
        kind = bytearray if name == "BYTEARRAY8" else bytes
        if count < _UNREAD_FROM:
            return kind(self.reader.read(count))
        self.reader.seek(count, os.SEEK_CUR)
        return LongBytes(section, kind)

    def _execute(self, name: str, argument: Any) -> None:
        stack = self.stack
        if name in _LITERALS:
            stack.append(argument)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            self.memo[len(self.memo) if argument is None else argument] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(self.memo[argument])
        elif name == "MARK":
            self.marks.append(stack)
            self.stack = []
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in _EMPTIES:
            stack.append(_EMPTIES[name]())
        elif name in ("TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple([stack.pop() for _ in range(int(name[-1]))][::-1]))
        elif name in _SINCE_MARK:
            self.stack = self.marks.pop()
            self._gather(name, stack)
        elif name in ("APPEND", "SETITEM"):
            self._gather(f"{name}S", [stack.pop() for _ in range(1 + (name == "SETITEM"))][::-1])
        elif name not in ("PROTO", "FRAME", "READONLY_BUFFER"):
            self._execute_on_objects(name)

    def _gather(self, name: str, items: list[Any]) -> None:
        stack = self.stack
        if name in ("TUPLE", "LIST"):
            stack.append(tuple(items) if name == "TUPLE" else items)
        elif name == "OBJ":
            stack.append(self._call(items[0], tuple(items[1:])))
        elif name == "FROZENSET":
            stack.append(frozenset(map(bounded_key, items)))
        elif name == "APPENDS":
            list.extend(_receiver(stack[-1], list), items)  # unbound, so that any other receiver is an error
        elif name == "ADDITEMS":
            set.update(stack[-1], map(bounded_key, items))
        elif name != "POP_MARK":
            if name == "DICT":
                stack.append({})
            pairs = zip(map(bounded_key, items[::2]), items[1::2], strict=True)
            dict.update(_receiver(stack[-1], dict), pairs)

    def _execute_on_objects(self, name: str) -> None:
        stack = self.stack
        if name in ("GLOBAL", "INST"):
            module, attribute = (self.reader.readline(1000) for _ in range(2))
            if not attribute.endswith(b"\n"):
                raise corrupt("the pickle stops early, or names an endless global")
            found = self._global(module[:-1].decode(), attribute[:-1].decode())
            if name == "INST":
                self.stack = self.marks.pop()
            self.stack.append(self._call(found, tuple(stack)) if name == "INST" else found)
        elif name == "STACK_GLOBAL":
            attribute, module = stack.pop(), stack.pop()
            stack.append(self._global(module, attribute))
        elif name in ("REDUCE", "NEWOBJ"):
            arguments = stack.pop()
            stack.append(self._call(stack.pop(), arguments))
        elif name == "NEWOBJ_EX":
            keywords, arguments = stack.pop(), stack.pop()
            stack.append(self._call(stack.pop(), (*arguments, keywords)))
        elif name == "BUILD":
            state = self._charged(stack.pop())
            self._build(stack[-1], state)
        elif name == "BINPERSID" and self.persistent:
            stack.append(self.persistent(stack.pop()))
        elif name == "PERSID" and self.persistent:
            raise InteropValueError(
                "It was saved with pickle_protocol=0, which torch cannot read back either.",
                "Save it again with the default protocol.",
            )
        elif name == "POP":
            stack.pop()
        elif name == "DUP":
            stack.append(stack[-1])
        else:
            raise InteropValueError(
                f"Its pickle uses the opcode {name}, which no checkpoint needs. It is corrupt, or holds "
                "objects: load it with the tool that wrote it, and save only tensors and plain values."
            )

    def _global(self, module: Any, attribute: Any) -> Global:
        if not (isinstance(module, str) and isinstance(attribute, str)):
            raise corrupt("the pickle names a global by something other than strings")
        self._charged((module, attribute))
        name = f"{_OLD_MODULES.get(module, module)}.{attribute}"
        if name.startswith(("joblib.numpy_pickle", "sklearn.externals.joblib.numpy_pickle")):
            raise InteropValueError(
                "It is a joblib file, whose arrays lie outside its pickle.",
                "If you trust it, read it with joblib.load, and pass the arrays to interop.save.",
            )
        return self.allowed.get(name) or Global(name)

    def _call(self, function: Any, arguments: Any) -> Any:
        if not (isinstance(function, Global | Opaque) and isinstance(arguments, tuple)):
            raise corrupt("the pickle calls something that is not a function")
        self._charged(arguments)
        if isinstance(function, Opaque):  # such as a bound method
            return Opaque("operator.call", (function, *arguments))
        try:
            made = function.call(*arguments) if function.call else Opaque(function.name, arguments)
        except Exception as error:
            if not (isinstance(error, NotRebuilt) or any(map(self._is_foreign, arguments))):
                raise
            return Opaque(function.name, arguments)
        if not isinstance(made, Annotated):
            return made
        self.attributes.append(made.attributes)
        return made.value

    def _is_foreign(self, argument: Any) -> bool:
        return isinstance(argument, Opaque) or (
            isinstance(argument, Global) and argument.name not in self.allowed
        )

    def _build(self, target: Any, state: Any) -> None:
        if isinstance(target, Pending):
            target.build(state)
        elif isinstance(target, Opaque) and target.state is None:
            target.state = state
        elif isinstance(target, dict):  # usually a state_dict's _metadata
            self._add_attributes(target, state)
        else:
            raise corrupt("the pickle gives state to an object that takes none")

    def _add_attributes(self, target: dict[Any, Any], state: Any) -> None:
        for name, value in list(state.items()) if isinstance(state, dict) else [(None, state)]:
            if not is_loadable(name, kind_of(target)):
                self.attributes.append(value)
            elif target.get(name, state) is not value:
                target[Attribute(str(name))] = value

    def _charged(self, arguments: Any) -> Any:
        """Calls copy their arguments, so one large value used again and again would multiply."""
        parts = arguments if isinstance(arguments, tuple) else (arguments,)
        self.work += sum(1 + len(part) if isinstance(part, Sized) else 1 for part in parts)
        if self.work > 8 * self.reader.tell() + _SPARE_ITEMS:
            raise corrupt("the pickle copies the same values over and over, as a decompression bomb does")
        return arguments


def _receiver(target: Any, kind: type) -> Any:
    """Where items go that the pickle adds to `target`."""
    if not isinstance(target, Opaque):
        return target
    if target.items is None:
        target.items = kind()
    return target.items
