"""What the tests' programs do: they make tensors, take them into a framework, and go on working."""

import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import interop
from interop.testing.kit import Kit, Views
from interop.testing.samples import Array, counting
from interop.testing.suite.expectations import result_device
from interop.testing.suite.producer import settle

VALUES = counting("float32", (16, 64))

# The ways to take a tensor into the backend of a name. The first kind may share its memory.
Ways = dict[str, Callable[[Any, str], Any]]
SHARING: Ways = {
    "to": interop.to,
    "a container": lambda x, name: interop.to({"x": [(x,)]}, name)["x"][0][0],
    "batches": lambda x, name: next(interop.batches(x, interop.spec(x).shape[0], to=name)),
    "unpack": lambda x, name: interop.unpack(interop.pack(x), to=name),
}
COPYING: Ways = {
    "copy=True": lambda x, name: interop.to(x, name, copy=True),
    "stack": lambda x, name: interop.stack(interop.unstack(x), to=name),
    "loads": lambda x, name: interop.loads(interop.dumps(x), to=name),
}


def each_view(kit: Kit, values: Array, device: str = "cpu") -> Views:
    """Each on memory of its own, which a test may write to."""
    yield "contiguous", kit.make(values, device), values
    for index in itertools.count():
        view = next(itertools.islice(kit.views(values, device), index, None), None)
        if view is None:
            return
        yield view


def is_refused(step: Callable[[Any], Any], x: Any) -> bool:
    with suppress(ValueError, RuntimeError, BufferError):
        step(x)
        return False
    return True


def reuse_freed_memory(*kits: Kit, like: Array = VALUES, device: str = "cpu") -> list[Any]:
    """Tensors of zeros, which the allocators put where tensors of this size have just been freed."""
    settle(thorough=False)
    return [kit.make(np.zeros_like(like), result_device(kit, device)) for kit in kits for _ in range(8)]
