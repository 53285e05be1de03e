"""The hook for a framework that has layers."""

from interop._protocol.layers import Models


class ModelHooks:
    def models(self) -> Models | None:
        """Returns the `Models` behind `transfer` and `compare`, or None if the framework has no modules."""
        return None
