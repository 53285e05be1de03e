"""Stores and sends trees of tensors. docs/format.md specifies the format and the limits.

Everything passes through one neutral form: plain containers whose tensors are lazy records.

    the caller's tree -> capture -> records -> a format's writer
    a format's reader -> records -> restore -> the caller's tree

`records/` has that form, `native/` our own format and `formats/` the others. `io/` and `pickle/` serve them.
"""
