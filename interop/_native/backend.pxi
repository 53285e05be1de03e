# A loaded backend, and the rule for whether it can share a Buffer.

cdef enum:
    ANY_STRIDES, FORWARD_STRIDES, PERMUTED_STRIDES, COMPACT_STRIDES

# Why memory is copied. The first row comes from the request, and the others from the target.
cdef enum:
    CLEAR, ASKED, PRODUCER_COPY, CAST, NARROWED, MOVED
    FOREIGN_COPY, SWAPPED, PARTIAL_STRIDES, BACKWARD, SCATTERED, MISHANDLED, UNALIGNED, IMMUTABLE
    OVERLAPPING, ODD_BOOLEANS, CLAIMED, REUSED, CHANGEABLE, TRACKED, MOVABLE

# The names by which _convert/reasons.py words them.
cdef tuple REASONS = (
    None, "asked", "producer copy", "cast", "narrowed", "moved",
    "foreign copy", "swapped", "partial strides", "backward", "scattered", "mishandled", "unaligned", "immutable",
    "overlapping", "odd booleans", "claimed", "reused", "changeable", "tracked", "movable",
)


@cython.final
cdef class SharingStreams:
    """The `streams` of an export under copy=False, which a DLPack producer has to be told."""

    cdef object streams

    def __init__(self, streams):
        self.streams = streams

    def __call__(self, device):
        return self.streams(device)


def no_stream(device):
    return None


cdef bint overrides(adapter, str name, str instead_of) except -1:
    """Whether the attribute `name` is set nearer to the adapter than `instead_of` is."""
    for namespace in (getattr(adapter, "__dict__", ()), *map(vars, type(adapter).__mro__)):
        if instead_of in namespace or name in namespace:
            return instead_of not in namespace
    return False


@cython.final
cdef class LoadedBackend:
    """An adapter that is in use, with its capabilities and shortcuts unpacked for the per-call path."""

    cdef readonly object adapter, name, capabilities, own_calls
    cdef object export_shortcut, read_shortcut, import_shortcut, is_plain, requires_grad, in_graph, streams, sharing_streams
    cdef object stack_shortcut, commit, is_committed
    cdef dict dtype_names
    cdef uint64_t dtypes, copied, narrowed, compact_only, packed
    cdef int stride_rule, alignment, max_rank, release_mode
    cdef bint mishandles_views, writes_anywhere, exact_booleans, unique_addresses, reuses_imports
    cdef readonly bint reviews, is_immutable, on_host

    def __init__(self, adapter, *, bint with_shortcuts=True):
        # A subclass that overrides a method is not bypassed by the shortcuts that it inherits.
        shortcuts = adapter.shortcuts()
        if with_shortcuts and not overrides(adapter, "export", "shortcuts"):
            self.export_shortcut, self.read_shortcut = shortcuts.export, shortcuts.read or shortcuts.export
            self.stack_shortcut = shortcuts.stack
        if with_shortcuts and not (overrides(adapter, "import_dense", "shortcuts")
                                   or overrides(adapter, "review", "shortcuts")):
            self.import_shortcut = shortcuts.import_dense
        self.adapter, self.name, self.is_plain = adapter, adapter.name, adapter.is_plain
        self.dtype_names = {}
        self.commit, self.is_committed = adapter.commit, adapter.is_committed
        self.reviews = not adapter._inherits("review")
        self.on_host, self.streams = adapter.has_device("cpu"), self.stream_for
        self.sharing_streams = SharingStreams(self.streams)
        self.capabilities = declared = adapter.capabilities
        self.dtypes = dtype_set(declared.dtypes if declared.dense else ())
        self.copied, self.narrowed = dtype_set(declared.copied_dtypes), dtype_set(declared.narrowed_dtypes)
        self.compact_only, self.packed = dtype_set(declared.contiguous_dtypes), dtype_set(declared.packed_dtypes)
        self.stride_rule = ("any", "forward", "permuted", "contiguous").index(declared.strides)
        self.mishandles_views = declared.mishandles_views or declared.strides == "permuted"
        self.release_mode = ("if_gil", "taking_gil", "later").index(declared.release)
        self.writes_anywhere = ("writable", "flagged", "immutable").index(declared.memory) == 0
        self.is_immutable = declared.memory == "immutable"
        self.own_calls = adapter.own_calls()
        self.in_graph = None if self.own_calls._has_no_graph() else self.own_calls.in_graph
        self.requires_grad = None if self.is_immutable else self.own_calls.requires_grad
        self.exact_booleans, self.unique_addresses = declared.exact_booleans, declared.unique_addresses
        self.reuses_imports = declared.reuses_device_imports
        self.alignment, self.max_rank = declared.alignment, declared.max_rank
        if self.alignment < 0 or self.alignment > ALIGNMENT or self.alignment & (self.alignment - 1):
            raise ValueError(f"alignment must be 0 or a power of two up to {ALIGNMENT}")

    def stream_for(self, device):
        stream = self.adapter.stream(device) if self.adapter.has_device(device) else None
        # torch and Paddle refuse the per-thread stream, and on another thread its number means another one.
        return None if stream is None or stream == cuda.PER_THREAD_STREAM else int(stream)

    cpdef object export(self, x, LoadedBackend target=None, bint must_share=False):
        """A tensor's neutral form. With no target, device memory is complete on return."""
        exported = self.export_quickly(x)
        if exported is None:
            streams = no_stream if target is None else target.sharing_streams if must_share else target.streams
            exported = self.adapter.export(x, streams)
            if type(exported) is Buffer:
                (<Buffer>exported).exact_booleans |= self.exact_booleans
                self.name_writer(<Buffer>exported, x)
        return exported

    cdef inline Buffer read_quickly(self, x):
        """Memory that is only to be copied from, or None."""
        cdef Buffer buffer = None if self.read_shortcut is None else self.read_shortcut(x)
        if buffer is not None:
            buffer.exact_booleans |= self.exact_booleans
        return buffer

    cdef Buffer stack_quickly(self, list tensors):
        """New memory that holds them all, or None."""
        try:
            return None if self.stack_shortcut is None else self.stack_shortcut(tensors)
        except Exception:  # which the other way meets too, and explains
            return None

    cdef inline Buffer export_quickly(self, x):
        cdef Buffer buffer = None if self.export_shortcut is None else self.export_shortcut(x)
        if buffer is not None:
            buffer.exact_booleans |= self.exact_booleans
            self.name_writer(buffer, x)
        return buffer

    cdef inline bint has_in_graph(self, tensors) except -1:
        return self.in_graph is not None and self.in_graph(tensors)

    cdef inline int name_writer(self, Buffer buffer, x) except -1:
        if buffer._copied:
            return 0
        if self.is_immutable:
            buffer.writer, buffer.readonly = NOBODY, True
        elif self.requires_grad is not None and self.requires_grad(x):
            buffer.writer, buffer.readonly = AUTOGRAD, True
        return 0

    cpdef object dtype_of(self, x):
        """As `describe` says, which is asked once for each of the framework's dtype objects."""
        own = getattr(x, "dtype", None)
        cdef bint hashable = own is not None and is_hashable(own)
        name = self.dtype_names.get(own) if hashable else None
        if name is None:
            try:
                name = self.adapter.describe(x).dtype
            except InteropError:
                raise
            except Exception as error:
                raise errors.conversion_failed(x, None, error) from error
            if hashable and name in DTYPE_NUMBERS:
                self.dtype_names[own] = name
        return name

    cdef bint has_other_dtype(self, x, name) except -1:
        """A quick yes, which never asks the adapter."""
        own = None if name is None else getattr(x, "dtype", None)
        return own is not None and is_hashable(own) and self.dtype_names.get(own, name) != name

    cdef inline int alignment_for(self, Buffer buffer) noexcept:
        return max(self.alignment, buffer.size) if self.alignment else 1

    cdef int find_obstacle(self, Buffer buffer, bint must_share) except -1:
        cdef int rule = self.stride_rule
        if buffer.nbytes == 0:
            return CLEAR
        if self.copied >> buffer.number & 1:
            return FOREIGN_COPY
        if buffer.swapped:
            return SWAPPED
        if not buffer.compact:
            if self.compact_only >> buffer.number & 1:
                rule = COMPACT_STRIDES
            if not buffer.whole_strides and self.alignment:
                return PARTIAL_STRIDES
            if buffer.low < 0 and rule != ANY_STRIDES:
                return BACKWARD
            if rule == COMPACT_STRIDES or (rule == PERMUTED_STRIDES and not is_permuted(buffer)):
                return SCATTERED
        if <uintptr_t>buffer.data & (self.alignment_for(buffer) - 1):
            return UNALIGNED
        if self.unique_addresses and buffer.place.type != DL_CPU and <uintptr_t>buffer.data in claimed_addresses:
            return CLAIMED
        if must_share:
            return CLEAR
        # The rest can be shared, but not safely.
        if self.reuses_imports and buffer.place.type != DL_CPU:
            return REUSED
        if self.mishandles_views and not buffer.compact:
            return MISHANDLED
        if has_odd_booleans(buffer):
            return ODD_BOOLEANS
        if self.is_immutable and buffer.writer != NOBODY and buffer.writer != INTEROP:
            return CHANGEABLE
        if self.writes_anywhere and buffer.readonly:
            return TRACKED if buffer.writer == AUTOGRAD else IMMUTABLE
        if buffer.movable:
            return MOVABLE
        return OVERLAPPING if self.writes_anywhere and may_overlap(buffer) else CLEAR

    def can_share(self, Buffer buffer not None, bint must_share=False):
        """`must_share` stands for copy=False."""
        return self.find_obstacle(buffer, must_share) == CLEAR

    cpdef Buffer prepare(self, Buffer buffer, bint must_share=False):
        """Readies a Buffer to be handed to this backend."""
        cdef DLDevice place = buffer.place
        if buffer.nbytes == 0 and place.type == DL_CPU:
            buffer = buffer._copy()  # consumers trip over the null or odd pointers of empty tensors
            buffer.place = place
        if not must_share and may_overlap(buffer):
            buffer.readonly = True  # as NumPy makes its own broadcasts
        buffer.release_mode, buffer.handed_over = self.release_mode, True
        if buffer.writer == INTEROP:
            buffer.writer = ANYONE
        return buffer._pin()

    cdef object take(self, Buffer buffer, bint reviewed):
        """Imports a prepared Buffer. None if the backend has to review the conversion first."""
        # A private entry point can be proved only on the host, so a GPU takes the public route.
        is_quick = self.import_shortcut is not None and buffer.place.type == DL_CPU and not is_four_bit(buffer.number)
        result = self.import_shortcut(buffer) if is_quick else None
        if result is None:
            if self.reviews and not reviewed:
                return None
            result = self.adapter.import_dense(buffer)
        if buffer.place.type == DL_CPU:
            remember_result(buffer, result)
        return result

    def share(self, Buffer buffer not None, bint must_share=False):
        """Imports a Buffer that meets no obstacle. The Buffer then belongs to the result."""
        return self.take(self.prepare(buffer, must_share), True)

    cdef object take_copy(self, Buffer buffer, bint reviewed):
        cdef Buffer copy
        if (self.copied >> buffer.number & 1 and buffer.compact and not buffer.swapped
                and <uintptr_t>buffer.data & (buffer.size - 1) == 0 and not has_odd_booleans(buffer)):
            copy = buffer.alias()  # the backend makes the copy
            copy.on_share = None
        else:
            copy = buffer._copy()
            copy.place = buffer.place
        return self.take(self.prepare(copy), reviewed)

    def copy(self, Buffer buffer not None):
        """Imports an independent copy of host memory."""
        return self.take_copy(buffer, True)
