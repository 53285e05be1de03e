"""Converts tensors. This is all that the layers above import from the package.

A call goes from `request.py`, which reads its arguments, through `classification.py` and `exported.py` to
`planner.py`. That picks a Conversion: `dense.py`, `sparse/`, `ragged/`, `sharded/` or `within.py`.
"""

from interop._convert.buffers import as_own, as_written, copied, kept, part_of
from interop._convert.casts import cast
from interop._convert.classification import classify, describe, guarded
from interop._convert.conversion import choose_dtype
from interop._convert.explanation import explain, spec
from interop._convert.exported import Dense, export, export_copy, export_dense, host_array
from interop._convert.handing import deliver, new_entries, read_entries
from interop._convert.leftovers import warn_of_leftovers
from interop._convert.narrowing import Narrowing, narrowing_of
from interop._convert.numbers import NUMBERS, SEQUENCES, is_number_list
from interop._convert.ragged.deliver import assemble, require_ragged_target
from interop._convert.ragged.fills import Fill, fill_item, read_fill
from interop._convert.ragged.padding import join_rows, pad_in_graph
from interop._convert.ragged.read import read_ragged
from interop._convert.request import example_in, read_device, read_request, target_name
from interop._convert.sharded.placement import Placement, resolve
from interop._convert.sharded_source import assembled
from interop._convert.sparse.compaction import for_lent_parts
from interop._convert.sparse.read import coordinates
from interop._convert.table_export import chunk_cutter
from interop._convert.ties import is_value, tie_of
from interop._convert.unknown import refuse_masked
from interop._convert.upcalls import UPCALLS

__all__ = [
    "NUMBERS",
    "SEQUENCES",
    "Dense",
    "Fill",
    "Narrowing",
    "Placement",
    "as_own",
    "as_written",
    "assemble",
    "assembled",
    "cast",
    "choose_dtype",
    "chunk_cutter",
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
    "fill_item",
    "for_lent_parts",
    "guarded",
    "host_array",
    "is_number_list",
    "is_value",
    "join_rows",
    "kept",
    "narrowing_of",
    "new_entries",
    "pad_in_graph",
    "part_of",
    "read_device",
    "read_entries",
    "read_fill",
    "read_ragged",
    "read_request",
    "refuse_masked",
    "require_ragged_target",
    "resolve",
    "spec",
    "target_name",
    "tie_of",
    "warn_of_leftovers",
]

UPCALLS.install()
