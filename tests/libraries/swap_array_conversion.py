"""A pytest plug-in that puts interop.to in the place of Gymnasium's own `array_conversion`."""

import importlib

import interop

calls = 0


def array_conversion(value, xp, device=None):
    """What is left here is Gymnasium's own policy: None stays, and a list or a tuple is never one array."""
    global calls
    calls += 1
    if type(value) in (list, tuple):
        return type(value)(array_conversion(item, xp, device) for item in value)
    return None if value is None else interop.to(value, xp, device=device, numbers=True)


# Its other wrappers import the function from here when they are first used.
importlib.import_module("gymnasium.wrappers.array_conversion").array_conversion = array_conversion


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"interop.to served {calls} calls of array_conversion")
