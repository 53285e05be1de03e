"""Converts tensors. This is all that the layers above import from the package.

A call goes from `request.py`, which reads its arguments, through `classification.py` and `exported.py` to
`planner.py`. That picks a Conversion: `dense.py`, `sparse/`, `sharded/` or `within.py`.
"""

from interop._convert.buffers import as_own, as_written, copied, kept, part_of
from interop._convert.casts import cast
from interop._convert.classification import classify, describe, guarded
from interop._convert.explanation import explain, spec
from interop._convert.exported import Dense, export, export_copy, export_dense, host_array
from interop._convert.handing import deliver, new_entries, read_entries
from interop._convert.leftovers import warn_of_leftovers
from interop._convert.narrowing import Narrowing, narrowing_of
from interop._convert.numbers import NUMBERS, SEQUENCES, is_number_list
from interop._convert.request import example_in, read_device, read_request, target_name
from interop._convert.sharded.placement import Placement, resolve
from interop._convert.sharded_source import assembled
from interop._convert.sparse.compaction import for_lent_parts
from interop._convert.sparse.read import coordinates
from interop._convert.ties import is_value, tie_of
from interop._convert.unknown import refuse_masked
from interop._convert.upcalls import UPCALLS

__all__ = [
    "NUMBERS",
    "SEQUENCES",
    "Dense",
    "Narrowing",
    "Placement",
    "as_own",
    "as_written",
    "assembled",
    "cast",
    "classify",
    "coordinates",
    "copied",
    "deliver",
    "describe",
    "example_in",
    "explain",
    "export",
    "export_copy",
    "export_dense",
    "for_lent_parts",
    "guarded",
    "host_array",
    "is_number_list",
    "is_value",
    "kept",
    "narrowing_of",
    "new_entries",
    "part_of",
    "read_device",
    "read_entries",
    "read_request",
    "refuse_masked",
    "resolve",
    "spec",
    "target_name",
    "tie_of",
    "warn_of_leftovers",
]

UPCALLS.install()
