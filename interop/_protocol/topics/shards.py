"""The hooks for sharded tensors. None of them may communicate with another process."""

from typing import Any

from interop._base.aliases import Tensor
from interop._base.errors import InteropTypeError
from interop._base.sharding import Sharding
from interop._protocol.forms import Sharded
from interop._protocol.topics.dense import DenseHooks


class ShardHooks(DenseHooks):
    def sharding_of(self, x: Tensor) -> Sharding | None:
        """Returns the `Sharding` of `x`, or None if it is whole. It has to be quick.

        If there is one, `describe` gives it too, and `export` gives a `Sharded`.
        """
        return None

    def read_sharding(self, given: Any) -> Sharding | None:
        """Returns the `Sharding` for a `device=` that is the framework's own mesh or sharding, else None."""
        return None

    def adopt_sharding(self, sharding: Sharding) -> Sharding:
        """Returns this framework's own sharding that matches `sharding`, which is another framework's.

        Raises:
            InteropError: There can be none. The default always does.
        """
        if self.capabilities.sharded:
            raise InteropTypeError(
                f"{self.name} can hold the shards of a {sharding.backend} mesh only on a mesh of its own.",
                "Pass one as device=, or a sharded tensor as the target.",
            )
        raise InteropTypeError(f"{self.name} has no sharded tensors.", "Convert the local shards.")

    def import_sharded(self, sharded: Sharded) -> Tensor:
        """Returns the framework's sharded tensor over the shards of `sharded`, which are its own tensors.

        Raises:
            InteropTypeError: The default always does.
        """
        raise InteropTypeError(f"{self.name} has no sharded tensors.", "Pass one device.")
