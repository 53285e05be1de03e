"""Finds backends by name and by tensor type, importing as little as it can."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from interop._base.errors import (
    InteropError,
    InteropImportError,
    InteropTypeError,
    InteropValueError,
    missing_package,
    summary,
)
from interop._base.ragged import Ragged
from interop._core import LoadedBackend, caches, settle_thread_limit
from interop._protocol.built_ins import BUILT_INS

if TYPE_CHECKING:
    from interop._protocol.adapter import Backend

ENTRY_POINT_GROUP = "interop.backends"
_CACHED_TYPES = 1024  # a bound, since classes can be made in a loop


@dataclass(eq=False)
class Entry:
    """A backend. It is first only listed, then has an adapter, and is loaded once it is used."""

    name: str
    find_adapter: Callable[[], Any]
    package: str = ""  # what to install; empty for a plug-in
    modules: tuple[str, ...] = ()  # the framework's own first
    aliases: tuple[str, ...] = ()
    adapter: "Backend | None" = None
    loaded: LoadedBackend | None = None


def _built_in_adapter(name: str) -> Any:
    return importlib.import_module(f"interop.backends.{name}").Adapter


_entries = [Entry(name, partial(_built_in_adapter, name), *row) for name, row in BUILT_INS.items()]
_lock = threading.RLock()  # never held across an import, which has a lock of its own
_owners: dict[type, Entry | None] = {}
_backends_by_name, _backends_by_type = caches()
_discovered = False


def _named(name: str) -> Entry | None:
    return next((entry for entry in _entries if name == entry.name or name in entry.aliases), None)


def _packages(modules: Iterable[object]) -> set[str]:
    return {str(module).partition(".")[0] for module in modules}


def _discover() -> None:
    """Lists the installed plug-ins without importing any. One cannot take a name that is in use."""
    global _discovered
    if _discovered:
        return
    from importlib.metadata import entry_points

    points = list(entry_points(group=ENTRY_POINT_GROUP))
    with _lock:
        for point in points:
            if _named(point.name.lower()) is None:
                _entries.append(Entry(point.name.lower(), point.load, modules=(point.name, point.module)))
        _discovered = True


def _is_installed(entry: Entry) -> bool:
    if entry.adapter or not entry.package:
        return True
    top, _, child = entry.modules[0].partition(".")
    if top in sys.modules:
        return sys.modules[top] is not None
    try:
        found = importlib.util.find_spec(top)
    except ImportError:
        return False
    # A stray folder of that name is found too, as a package with no origin.
    return found is not None and (found.origin is not None or bool(child))


def _checked_adapter(adapter: Any) -> "Backend":
    from interop._protocol.adapter import Backend

    if isinstance(adapter, type) and issubclass(adapter, Backend):
        adapter = adapter()
    if not isinstance(adapter, Backend):
        raise InteropTypeError(f"{adapter!r} is not a backend.", "Subclass interop.backend.Backend.")
    name = getattr(adapter, "name", None)
    if not isinstance(name, str) or not name or name != name.lower():
        raise InteropValueError(f"{type(adapter).__name__}.name must be a lower-case string, not {name!r}.")
    if not (isinstance(adapter.types, tuple) and all(isinstance(cls, type) for cls in adapter.types)):
        raise InteropTypeError(f"The types of backend {name!r} must be a tuple of classes.")
    return adapter


def _start(adapter: "Backend") -> LoadedBackend:
    try:
        return LoadedBackend(adapter)
    except (AttributeError, ValueError, TypeError) as error:
        raise InteropValueError(
            f"The capabilities of backend {adapter.name!r} are invalid ({summary(error)}).",
            "See interop.backend.Capabilities.",
        ) from error


def _claimed(adapter: "Backend", attribute: str) -> tuple[Any, ...]:
    """Its aliases or types, unless it only inherits those of a built-in backend."""
    owner = next(base for base in (adapter, *type(adapter).__mro__) if attribute in vars(base))
    inherited = vars(owner).get("name") in BUILT_INS.keys() - {adapter.name}
    return () if inherited else tuple(getattr(adapter, attribute))


def _load_failed(entry: Entry, error: BaseException) -> InteropError:
    return InteropImportError(
        f"The {entry.name} backend failed to load ({summary(error)}).",
        f"Repair or reinstall {entry.package or 'its plug-in'}. Other backends are unaffected.",
    )


def _adapter(entry: Entry) -> "Backend":
    if entry.adapter is not None:
        return entry.adapter
    try:
        adapter = _checked_adapter(entry.find_adapter())
        if adapter.name != entry.name:
            raise ValueError(f"its entry point is named {entry.name!r} but the backend {adapter.name!r}")
    except (Exception, SystemExit) as error:
        raise _load_failed(entry, error) from error
    with _lock:
        if entry.adapter is None:
            entry.adapter = adapter
            entry.aliases += tuple(a for a in map(str.lower, _claimed(adapter, "aliases")) if not _named(a))
            _forget_types()
        return entry.adapter


def _working_adapters(entries: Iterable[Entry]) -> list["Backend"]:
    adapters = []
    for entry in list(entries):
        with suppress(InteropError):  # reported when it is asked for by name
            adapters.append(_adapter(entry))
    return adapters


def _load(entry: Entry) -> LoadedBackend:
    if entry.loaded is None:
        adapter = _adapter(entry)
        settle_thread_limit()
        try:
            loaded = _start(adapter)
        except Exception as error:
            raise _load_failed(entry, error) from error
        with _lock:
            entry.loaded = entry.loaded or loaded
    return entry.loaded


def _forget_types() -> None:
    _owners.clear()
    _backends_by_type.clear()


def _classes(entry: Entry) -> list[type]:
    if entry.adapter is None:
        return []
    paths = (path.partition(":") for path in _claimed(entry.adapter, "optional_types"))
    found = [getattr(sys.modules.get(module), name, None) for module, _, name in paths]
    return [cls for cls in (*_claimed(entry.adapter, "types"), *found) if isinstance(cls, type)]


def _nearest_owner(cls: type) -> Entry | None:
    owners = {owned: entry for entry in _entries for owned in _classes(entry)}
    for base in cls.__mro__:
        if base in owners:
            return owners[base]
    return next((entry for owned, entry in owners.items() if issubclass(cls, owned)), None)


def _find_adapters_for(cls: type) -> None:
    """Those of the backends that are named after, or live in, a package that defines this class."""
    packages = _packages(base.__module__ for base in cls.__mro__)
    packages -= {*sys.stdlib_module_names, "__main__", "interop"}
    for entry in list(_entries):
        if entry.package and packages & _packages(entry.modules) and entry.modules[0] in sys.modules:
            _adapter(entry)
            packages -= _packages(entry.modules)
    if packages:
        _discover()
        _working_adapters(e for e in _entries if not e.package and packages & _packages(e.modules))


def _owner(cls: type) -> Entry | None:
    try:
        return _owners[cls]
    except KeyError:
        _find_adapters_for(cls)
    with _lock:
        if len(_owners) >= _CACHED_TYPES:
            _forget_types()
        owner = _owners[cls] = _nearest_owner(cls)
    return owner


def backend_of_type(cls: type) -> LoadedBackend | None:
    loaded = _backends_by_type.get(cls)
    if loaded is None and (owner := _owner(cls)):
        loaded = _load(owner)
        with _lock:
            if _owners.get(cls) is owner:
                _backends_by_type[cls] = loaded
    return loaded


def entry_named(name: str) -> Entry:
    """An installed backend, which is not loaded for this."""
    if _named(name.lower()) is None:
        _discover()
    if _named(name.lower()) is None:  # only a plug-in's adapter knows its aliases
        _working_adapters(entry for entry in _entries if not entry.package)
    entry = _named(name.lower())
    if entry is None:
        raise _unknown_target(name)
    if not _is_installed(entry):
        raise missing_package(entry.package, f"The {entry.name} backend")
    return entry


def backend_named(name: str) -> LoadedBackend:
    loaded = _backends_by_name.get(name)
    if loaded is None:
        loaded = _backends_by_name[name] = _load(entry_named(name))
    return loaded


def is_framework(module: str) -> bool:
    """Whether this is the very module that a backend is named after."""
    return any(module in (entry.name, *entry.aliases, *entry.modules) for entry in _entries)


def name_of_package(module: str) -> str | None:
    """The backend whose framework a module belongs to."""
    for entry in _entries:
        modules = entry.modules if entry.package else [cls.__module__ for cls in _classes(entry)]
        if _packages([module]) <= _packages(modules):
            return entry.name
    return None


def loaded_backends(name: str | None) -> list[LoadedBackend]:
    """The backend of this name, if it is in use."""
    return [entry.loaded for entry in _entries if entry.loaded and entry.name == name]


def imported_adapters() -> list["Backend"]:
    """The adapters of the frameworks that are imported. None is started for this."""
    _discover()
    return _imported_adapters(state())


# Paddle's tracer takes minutes to look at a large sys.modules, and does not look into these.
imported, _count_modules = sys.modules.get, sys.modules.__len__


@lru_cache(1)
def _imported_adapters(state: object) -> list["Backend"]:
    return _working_adapters(
        e for e in _entries if e.adapter or any(map(imported, e.modules[: 1 if e.package else 2]))
    )


def state() -> tuple[int, int]:
    """Changes whenever `imported_adapters` may have."""
    return _count_modules(), len(_entries)


def _unknown_target(name: str) -> InteropError:
    from difflib import get_close_matches

    spellings = {spelling: entry.name for entry in _entries for spelling in (entry.name, *entry.aliases)}
    close = get_close_matches(name.lower(), spellings, n=1)
    hint = f"Did you mean {spellings[close[0]]!r}? " if close else ""
    return InteropValueError(f"{name!r} is not a backend.", f"{hint}The backends are: {', '.join(known())}.")


def framework_version(name: str) -> str:
    """The version of a loaded backend's framework, if it states one."""
    entry = entry_named(name)
    modules = [*entry.modules, *_packages(cls.__module__ for cls in _classes(entry))]
    versions = (getattr(sys.modules.get(module), "__version__", None) for module in modules)
    return str(next(filter(None, versions), "unknown"))


def known() -> list[str]:
    """Every backend's name, installed or not."""
    _discover()
    return [entry.name for entry in _entries]


def available() -> list[str]:
    """Returns the names of the installed backends, without importing any of them.

    Example:
        >>> "numpy" in available()
        True
    """
    _discover()
    return [entry.name for entry in _entries if _is_installed(entry)]


def backend_of(x: object) -> str | None:
    """Finds the backend that owns a tensor, without importing any framework.

    Args:
        x: Any object.

    Returns:
        The backend's name, or None if `x` belongs to none.

    Example:
        >>> backend_of(np.ones(2)), backend_of([1.0, 2.0])
        ('numpy', None)
    """
    if type(x) is np.ndarray or isinstance(x, np.generic):
        return "numpy"
    if type(x) is Ragged:
        return backend_of(x.values)
    owner = _owner(type(x))
    return owner.name if owner else None


def register(backend: "Backend | type[Backend]") -> None:
    """Adds a backend to this process. It is safe to call from any thread.

    Args:
        backend: A subclass of `interop.backend.Backend`, or an instance of one.

    Raises:
        InteropError: Its name, one of its aliases or one of its tensor types is taken, or what it declares is
            invalid. Nothing is registered then.

    Example:
        >>> from interop.backend import Backend
        >>> class Another(Backend):
        ...     name = "numpy"
        >>> try:
        ...     register(Another)
        ... except ValueError as error:
        ...     print(error)
        The name 'numpy' is already registered, by the numpy backend. Choose another.
    """
    adapter = _checked_adapter(backend)
    aliases = tuple(map(str.lower, _claimed(adapter, "aliases")))
    added = Entry(adapter.name, lambda: adapter, aliases=aliases, adapter=adapter, loaded=_start(adapter))
    _discover()
    for cls in _classes(added):
        _find_adapters_for(cls)
    with _lock:
        for name in (adapter.name, *aliases):
            if taken := _named(name):
                raise InteropValueError(
                    f"The name {name!r} is already registered, by the {taken.name} backend.",
                    "Choose another.",
                )
        for entry in _entries:
            if shared := set(_classes(entry)) & set(_classes(added)):
                raise InteropValueError(
                    f"{shared.pop()!r} is already registered, by the {entry.name} backend.",
                    "Register a subclass.",
                )
        _entries.append(added)
        _forget_types()
