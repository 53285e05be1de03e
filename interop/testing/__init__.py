"""The conformance suite. Run it with `interop check`; docs/backends.md says how to describe a plug-in to it."""

from interop.testing.kit import Kit

__all__ = ["Kit"]
