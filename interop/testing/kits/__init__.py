"""A Kit for each built-in backend."""

import functools
import importlib
import importlib.util
import warnings
from importlib.metadata import entry_points

from interop._registry import route_named
from interop.testing.kit import Kit

KIT_GROUP = "interop.kits"


@functools.cache
def kit_for(name: str) -> Kit:
    kit: Kit
    with warnings.catch_warnings(action="ignore"):  # the frameworks' own, as they are imported
        name = route_named(name).name
        for point in entry_points(group=KIT_GROUP, name=name):
            kit = point.load()(name)
            return kit
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            kit = importlib.import_module(f"{__name__}.{name}").NativeKit(name)
            return kit
    return Kit(name)
