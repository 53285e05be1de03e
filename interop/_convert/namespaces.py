"""Array API namespaces as targets."""

from contextlib import suppress
from typing import Any

from interop._base.aliases import Tensor
from interop._base.dtypes import ALL_DTYPES, NARROWER, itemsize
from interop._base.errors import InteropValueError, summary
from interop._base.quiet import without_warnings
from interop._convert.classification import guarded
from interop._convert.unknown import UNKNOWN, Unknown
from interop._core import Buffer, LoadedBackend, Request, allocate
from interop._protocol.capabilities import Capabilities
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_of, name_of_package

_PROBED_BYTES = 64
_names: dict[int, tuple[Any, str | None]] = {}  # by id, with the namespace, which keeps that id in use
_backends: dict[tuple[int, str], LoadedBackend] = {}


def is_namespace(x: object) -> bool:
    return hasattr(x, "asarray") and not (isinstance(x, type) or has_protocol(x))


def namespace_of(x: Any) -> Any:
    """The namespace of an array that has one, else None."""
    return x.__array_namespace__() if hasattr(type(x), "__array_namespace__") else None


def wrapped_backend(namespace: Any) -> str | None:
    """The backend whose own tensors a namespace makes. Its name cannot tell, since it may be vendored."""
    if id(namespace) not in _names:
        made = guarded(namespace, None, lambda: namespace.asarray([0]))
        name = backend_of(made)
        modules = type(made).__module__, getattr(namespace, "__name__", "")
        _names[id(namespace)] = namespace, name if name in map(name_of_package, modules) else None
    return _names[id(namespace)][1]


class NamespaceAdapter(Unknown):
    """One device of a namespace that has no adapter. What it can take is found by trying it."""

    def __init__(self, namespace: Any, device: Any) -> None:
        self.namespace, self.name = namespace, getattr(namespace, "__name__", "the namespace")
        self.placement = {} if device is None else {"device": device}
        try:
            namespace.asarray([0], **self.placement)
        except Exception as error:
            raise InteropValueError(
                f"{self.name} has no device {device!r} ({summary(error)}).",
                "Pass one of its own device objects.",
            ) from error
        held = frozenset(filter(self._holds, ALL_DTYPES))
        narrowed = frozenset(wide for wide, narrow in NARROWER.items() if wide not in held and narrow in held)
        self.capabilities = Capabilities(
            dtypes=held | narrowed,
            narrowed_dtypes=narrowed,
            copied_dtypes=frozenset(dtype for dtype in held if not self._shares(dtype)),
        )

    def _made(self, array: Tensor, dtype: str) -> bool:
        on_device = not self.placement or getattr(array, "device", None) == self.placement["device"]
        return bool(array.dtype == getattr(self.namespace, dtype) and on_device)

    def _by_copying(self, buffer: Buffer) -> Tensor:
        dtype = getattr(self.namespace, buffer.dtype)
        return self.namespace.asarray(buffer._copy().to_numpy(), dtype=dtype, **self.placement)

    def _holds(self, dtype: str) -> bool:
        with suppress(Exception), without_warnings():  # it may warn as it narrows
            return hasattr(self.namespace, dtype) and self._made(self._by_copying(_sample(dtype)), dtype)
        return False

    def _shares(self, dtype: str) -> bool:
        sample = _sample(dtype)
        with suppress(Exception):
            array = self.namespace.from_dlpack(sample, **self.placement)
            back = UNKNOWN.export(array)
            return self._made(array, dtype) and isinstance(back, Buffer) and back.address == sample.address
        return False

    def import_dense(self, buffer: Buffer) -> Tensor:
        if buffer.dtype in self.capabilities.copied_dtypes:
            return self._by_copying(buffer)
        return self.namespace.from_dlpack(buffer, **self.placement)

    def narrowing(self) -> str | None:
        return "choose a device or a setting of the target that has it"


def _sample(dtype: str) -> Buffer:
    """It is aligned to its items and no further, as the memory that is shared later may be."""
    size = itemsize(dtype)
    return allocate((_PROBED_BYTES // size,), dtype, zeroed=True)._rows(1, _PROBED_BYTES // size)


def namespace_backend(namespace: Any, device: Any) -> LoadedBackend:
    key = id(namespace), repr(device)  # not every device can be hashed
    if key not in _backends:
        _backends[key] = LoadedBackend(NamespaceAdapter(namespace, device))
    return _backends[key]


def within_namespace(x: Tensor, source: LoadedBackend, request: Request) -> tuple[LoadedBackend, Request]:
    """An array of the target namespace is the target's own, and by default it keeps its device."""
    adapter = request.target.adapter
    if (
        source is not UNKNOWN
        or not isinstance(adapter, NamespaceAdapter)
        or namespace_of(x) is not adapter.namespace
    ):
        return source, request
    own = namespace_backend(adapter.namespace, getattr(x, "device", None))
    return own, request if adapter.placement else request.replace(target=own)
