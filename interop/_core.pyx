# cython: language_level=3, cdivision=True, auto_pickle=False, embedsignature=False, freethreading_compatible=True
"""The compiled core: Buffer, the per-call path, the strided copy, the casts and the sparse index kernels."""

import atexit
import functools
import gc
import os
from collections import OrderedDict
from mmap import mmap
from types import ModuleType

import numpy as np

from interop._base import cuda, devices, dtypes, errors, memory, thread_limits
from interop._base.errors import InteropBufferError, InteropError, InteropMemoryError, InteropTypeError
from interop._base.ragged import Ragged

include "_native/declarations.pxi"
include "_native/upcalls.pxi"
include "_native/dtypes.pxi"
include "_native/buffer.pxi"
include "_native/memory.pxi"
include "_native/threads.pxi"
include "_native/arrays.pxi"
include "_native/layout.pxi"
include "_native/copies.pxi"
include "_native/numbers.pxi"
include "_native/borrow.pxi"
include "_native/lend.pxi"
include "_native/exchange.pxi"
include "_native/chains.pxi"
include "_native/backend.pxi"
include "_native/request.pxi"
include "_native/call.pxi"
include "_native/exported.pxi"
include "_native/fences.pxi"
include "_native/shield.pxi"
include "_native/walk.pxi"
include "_native/rows.pxi"
include "_native/gather.pxi"
include "_native/padding.pxi"
include "_native/indices.pxi"
include "_native/sparse.pxi"

cnp.import_array()
fill_dtype_tables()
settle_thread_limit()
release_init(&passing, pass_fences)
atexit.register(close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=after_fork)
# Pending calls run only on the main thread, which may be blocked while others drop results.
gc.callbacks.append(after_collection)
