"""Reads the backends and devices that a pytest run was asked for."""

import warnings

import pytest

import interop
from interop._convert import read_device
from interop._protocol.registry import backend_named
from interop.testing.kit import Kit
from interop.testing.kits import kit_for


def listed(config: pytest.Config, option: str) -> list[str]:
    names = (name.strip() for given in config.getoption(option) or () for name in given.split(","))
    return list(filter(None, names))


def kits_named(asked: list[str]) -> list[Kit]:
    """With no names, those of every installed backend."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the frameworks' own, as they are imported
            names = [backend_named(name).name for name in asked or interop.available()]
        return list(dict.fromkeys(map(kit_for, names)))
    except interop.InteropError as error:
        raise pytest.UsageError(str(error)) from error


def _exact_device(kit: Kit, device: str) -> str | None:
    try:
        name = read_device(device, backend_named(kit.name))
    except interop.InteropError:
        return None
    return name if name == "cpu" or ":" in name else f"{name}:0"


def devices_named(asked: list[str], kits: list[Kit]) -> list[str]:
    devices = []
    for device in asked:
        found = {_exact_device(kit, device) for kit in kits} - {None}
        if not found:
            raise pytest.UsageError(f"The device {device!r} is missing: none of {kits} can use it.")
        devices.append(str(found.pop()))
    return list(dict.fromkeys(devices))
