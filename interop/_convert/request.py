"""Reads the arguments of `to` and `explain` into a Request."""

from types import ModuleType
from typing import Any

import numpy as np

from interop._base.aliases import Target
from interop._base.devices import parse_device
from interop._base.dtypes import ALL_DTYPES, read_dtype
from interop._base.errors import InteropTypeError, InteropValueError, type_name
from interop._base.ragged import Ragged
from interop._base.sharding import Sharding
from interop._base.spec import Spec
from interop._convert.classification import classify
from interop._convert.namespaces import (
    NamespaceAdapter,
    is_namespace,
    namespace_backend,
    namespace_of,
    wrapped_backend,
)
from interop._convert.numbers import NUMBERS, SEQUENCES, holds_only_numbers
from interop._convert.ragged.fills import read_fill
from interop._convert.sharded.placement import Placement, for_target
from interop._core import LoadedBackend, Request
from interop._protocol.producers import has_protocol
from interop._protocol.registry import backend_named, backend_of, is_framework, name_of_package
from interop._trees.containers import is_container
from interop._trees.walk import flatten

LAYOUTS = ("dense", "coo", "csr", "csc", "bsr")


def target_name(target: Target) -> str | None:
    """The backend that a target stands for, or None for a namespace that has none. It is not loaded."""
    if isinstance(target, str):
        return target
    if isinstance(target, ModuleType) and (is_framework(target.__name__) or not is_namespace(target)):
        return name_of_package(target.__name__) or target.__name__
    if name := target.backend if isinstance(target, Spec) else backend_of(target):
        return name
    namespace = target if is_namespace(target) else namespace_of(target)
    if namespace is not None:
        return wrapped_backend(namespace)
    if has_protocol(target) or isinstance(target, (*NUMBERS, *SEQUENCES)) or is_container(target):
        return "numpy"
    raise InteropTypeError(
        "The target must be a backend's name, a framework's module, an Array API namespace, a Spec that "
        f"has a backend, or something that can be converted; it is a {type_name(target)}."
    )


def example_in(target: Target) -> Target:
    """A container stands for its tensors, which must then agree."""
    if type(target) is Ragged:
        return target.values
    if holds_only_numbers(target) or not is_container(target):
        return target
    tensors = [x for x in flatten(target) if classify(x, numeric=True)]
    tensors = [x.values if type(x) is Ragged else x for x in tensors]
    examples = {target_name(x) or id(namespace_of(x)): x for x in reversed(tensors)}
    if len(examples) > 1:
        raise InteropValueError(
            "The target is a container of tensors from several frameworks.", "Pass one of them, or a name."
        )
    return next(iter(examples.values()), target)


def _owner_of(device: Any) -> LoadedBackend | None:
    name = name_of_package(type(device).__module__)
    return backend_named(name) if name else None


def _read_placement(example: Any, device: Any, target: LoadedBackend) -> Placement | None:
    if isinstance(device, Placement):
        return device
    if device is not None:
        owner = _owner_of(device)
        sharding = device if isinstance(device, Sharding) else owner and owner.adapter.read_sharding(device)
        if sharding is None or (
            sharding.backend != target.name and len(sharding.processes) == len(sharding.devices) == 1
        ):
            return None
        return for_target(Placement(sharding), target)
    if isinstance(example, Spec):
        sharding = example.sharding
        if sharding and not (target.capabilities.sharded or sharding.backend == target.name):
            return None
    else:
        sharding = target.adapter.sharding_of(example) if backend_of(example) == target.name else None
    if sharding is None:
        return None
    return for_target(Placement(sharding, True, tuple(example.shape), len(example.shape)), target)


def _read_target(target: Target, device: Any) -> Request:
    """The backend and the device."""
    name = target_name(target)
    is_example = not (isinstance(target, str | ModuleType) or is_namespace(target))
    if name is None:
        if device is None and is_example:
            device = getattr(target, "device", None)
        namespace = namespace_of(target) if is_example else target
        return Request(
            namespace_backend(namespace, None if isinstance(device, str) and device == "cpu" else device)
        )
    loaded = backend_named(name)
    if placement := _read_placement(target if is_example else None, device, loaded):
        first = next(iter(placement.sharding.devices), None)
        return Request(loaded, device=first, placement=placement)
    if device is not None:
        return Request(loaded, device=read_device(device, loaded), commit=True)
    if isinstance(target, Spec):  # which cannot say, so only another device than the default is asked for
        device = parse_device(target.device)
        commit = device != "cpu"
    elif is_example and backend_of(target) == loaded.name:
        device, commit = loaded.adapter.device_of(target), loaded.adapter.is_committed(target)
    else:
        return Request(loaded)
    if device != "cpu":
        return Request(loaded, device=read_device(device, loaded), commit=commit)
    # A Spec's default must not stand in the way of a backend that has no host tensors.
    return Request(loaded, device=device if loaded.adapter.has_device(device) else None, commit=commit)


def read_device(given: Any, target: LoadedBackend) -> str:
    """A device's name. A bare "cuda" is kept, since it depends on where the data is."""
    if type(given) is int and given >= 0:
        given = f"cuda:{given}"
    owner = target if type(given) is str else _owner_of(given)
    device = owner and owner.adapter.read_device(given)
    if device is None:
        if not isinstance(given, str) and owner is None:
            raise InteropTypeError(f"device={given!r} is not a device.", 'Use "cpu", "cuda" or "cuda:1".')
        device = parse_device(str(given))
    if device.startswith("cuda") and target.adapter.has_device("rocm:0"):
        device = device.replace("cuda", "rocm")  # as ROCm builds of the frameworks spell it
    exact = device if device == "cpu" or ":" in device else f"{device}:0"
    if not target.adapter.has_device(exact):
        raise InteropValueError(
            f"{target.name} has no device {given!r} in this process.",
            'Use device="cpu", or check that the device exists and that this build of the framework '
            "supports it.",
        )
    return device


def read_request(
    target: Target, *, dtype: Any = None, device: Any = None, layout: Any = None, copy: Any = None
) -> Request:
    example = target if type(target) is str else example_in(target)
    place = _read_target(example, device)
    placement = place.placement
    if placement and placement.is_example and example is not target:
        # A container's tensors have only their mesh in common.
        placement = Placement.beside(placement.sharding)
    if layout is not None and not (isinstance(layout, str) and layout in LAYOUTS):
        raise InteropValueError(
            f"layout={layout!r} is not a layout.", f"Use None or one of {', '.join(LAYOUTS)}."
        )
    if copy is not None and not isinstance(copy, bool | np.bool_):
        raise InteropTypeError(f"copy={copy!r} is not understood.", "Use None, False or True.")
    if dtype is not None and isinstance(adapter := place.target.adapter, NamespaceAdapter):
        dtype = next((name for name in ALL_DTYPES if getattr(adapter.namespace, name, None) is dtype), dtype)
    dtype, copy = None if dtype is None else read_dtype(dtype), None if copy is None else bool(copy)
    return Request(
        place.target,
        dtype=dtype,
        device=place.device,
        layout=layout,
        copy=copy,
        commit=place.commit,
        placement=placement,
    )


def with_options(request: Request, pad: Any, numbers: Any) -> Request:
    if not isinstance(numbers, bool | np.bool_):
        raise InteropTypeError(f"numbers={numbers!r} is not understood.", "Use False or True.")
    return request.replace(pad=None if pad is None else read_fill(pad), numbers=bool(numbers))
