"""The conformance suite. `interop check` runs it, and a Kit describes a plug-in to it."""

from interop.testing.kit import Kit

__all__ = ["Kit"]
