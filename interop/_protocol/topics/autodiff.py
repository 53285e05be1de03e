"""The hooks for a framework that differentiates."""

from interop._protocol.gradients import Gradients
from interop._protocol.own_calls import OwnCalls
from interop._protocol.topics.dense import DenseHooks


class GradientHooks(DenseHooks):
    def gradients(self) -> Gradients | None:
        """Returns the `Gradients` behind `wrap`, or None if the framework does not differentiate."""
        return None

    def own_calls(self) -> OwnCalls:
        """Returns the `OwnCalls` that keep a tensor in the framework's graph. It is called once.

        The default refuses to copy a tensor whose `describe` says that it requires a gradient.
        """
        if self._inherits("describe"):
            return OwnCalls(self.name)
        return OwnCalls(self.name, lambda x: self.describe(x).requires_grad)
