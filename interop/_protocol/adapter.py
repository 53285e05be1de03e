"""The class that an adapter derives from, which joins the topics."""

import inspect
from functools import cached_property

from interop._protocol.fast_paths import FastPaths
from interop._protocol.gradients import FAST_PATHS
from interop._protocol.topics.autodiff import GradientHooks
from interop._protocol.topics.devices import DeviceHooks
from interop._protocol.topics.models import ModelHooks
from interop._protocol.topics.ragged import RaggedHooks
from interop._protocol.topics.shards import ShardHooks
from interop._protocol.topics.sparse import SparseHooks
from interop._protocol.topics.threads import ThreadHooks
from interop._protocol.topics.trees import TreeHooks


class Backend(
    SparseHooks,
    RaggedHooks,
    ShardHooks,
    DeviceHooks,
    GradientHooks,
    ModelHooks,
    TreeHooks,
    ThreadHooks,
    FastPaths,
):
    """A subclass of this is the adapter for one framework.

    Set `name` and `types`, and write `import_dense`. Every other hook has a default that suits a DLPack
    producer on the host. Making an adapter must not start its framework.

    Attributes:
        name: The target's name, in lower case.
        aliases: Other names for the target.
        types: The classes of its tensors.
        optional_types: More classes, each written as "module:name", from modules that need not be imported.
        capabilities: The `Capabilities` that say what memory the framework can take.
    """


def all_fast_paths(adapter: Backend) -> dict[str, bool]:
    """Those of an adapter and its gradients, with any that wait in a cached property proved now."""
    gradients = adapter.gradients()
    for owner in (adapter, gradients):
        for name, _ in inspect.getmembers(type(owner), lambda member: isinstance(member, cached_property)):
            getattr(owner, name)
    return adapter.fast_paths | FAST_PATHS.get(type(gradients), {})
