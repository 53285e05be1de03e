"""The conformance tests, which `interop check` runs, and their helpers."""
