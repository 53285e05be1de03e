# The share-or-copy decision, and the path that a plain call takes from end to end.

cdef enum:
    ANY_STRIDES, FORWARD_STRIDES, PERMUTED_STRIDES, COMPACT_STRIDES

cdef enum:
    CLEAR, FOREIGN_COPY, SWAPPED, PARTIAL_STRIDES, BACKWARD, SCATTERED, PERMUTED, UNALIGNED, IMMUTABLE, CLAIMED

cdef tuple OBSTACLES = (
    None,
    "{name} takes {dtype} only by copying it",
    "the data is not in the machine's byte order",
    "the strides are not whole elements, as in a field of a packed record",
    "{name} cannot take negative strides",
    "{name} takes only contiguous memory, and this view is not",
    "{name} can share a transposed layout (copy=False does), but not all of its functions accept one",
    "{name} needs memory aligned to {alignment} bytes",
    "the memory is read-only and {name} cannot mark it so (copy=False shares it if you will not write)",
    "{name} already holds this device address and cannot track it twice",
)


cdef bint is_permuted(Buffer buffer) noexcept:
    """Whether some order of the axes is contiguous."""
    cdef int64_t step = buffer.size
    cdef int axis
    while step < buffer.nbytes:
        for axis in range(buffer.rank):
            if buffer.dims[axis] > 1 and buffer.dims[buffer.rank + axis] == step:
                step *= buffer.dims[axis]
                break
        else:
            return False
    return True


@cython.final
cdef class Route:
    """A loaded backend, with its capabilities unpacked for the per-call path."""

    cdef readonly object backend, name
    cdef object export, import_dense, is_plain, streams
    cdef uint64_t dtypes, copied, narrowed, compact_only
    cdef int stride_rule, alignment, max_rank, release_mode
    cdef bint writes_anywhere, unique_addresses, on_host

    def __init__(self, backend):
        can = backend.capabilities
        self.backend, self.name = backend, backend.name
        self.export, self.import_dense, self.is_plain = backend.export, backend.import_dense, backend.is_plain
        self.streams = self.stream_for
        self.dtypes, self.copied = dtype_set(can.dtypes if can.dense else ()), dtype_set(can.copied_dtypes)
        self.narrowed, self.compact_only = dtype_set(can.narrowed_dtypes), dtype_set(can.contiguous_dtypes)
        self.stride_rule = ("any", "forward", "permuted", "contiguous").index(can.strides)
        self.release_mode = ("if_gil", "taking_gil", "later").index(can.release)
        self.alignment, self.max_rank = can.alignment, can.max_rank
        if self.alignment < 0 or self.alignment > ALIGNMENT or self.alignment & (self.alignment - 1):
            raise ValueError(f"alignment must be 0 or a power of two up to {ALIGNMENT}")
        if can.memory not in ("writable", "flagged", "immutable"):
            raise ValueError(f"{can.memory!r} is not a kind of memory")
        self.writes_anywhere = can.memory == "writable"
        self.unique_addresses = can.unique_addresses
        self.on_host = backend.has_device("cpu")

    def stream_for(self, device):
        return self.backend.stream(device) if self.backend.has_device(device) else None

    cdef inline int alignment_for(self, Buffer buffer) noexcept:
        return max(self.alignment, buffer.size) if self.alignment else 1

    cdef int find_obstacle(self, Buffer buffer, bint promised) except -1:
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
            if rule == PERMUTED_STRIDES and not promised:
                return PERMUTED
        if <uintptr_t>buffer.data & (self.alignment_for(buffer) - 1):
            return UNALIGNED
        if buffer.readonly and self.writes_anywhere and not promised:
            return IMMUTABLE
        if self.unique_addresses and buffer.place.type != DL_CPU:
            return CLAIMED if <uintptr_t>buffer.data in claimed_addresses else CLEAR
        return CLEAR

    def obstacle(self, Buffer buffer not None, bint promised=False):
        """Why this backend cannot share the Buffer, or None. `promised` stands for copy=False."""
        reason = OBSTACLES[self.find_obstacle(buffer, promised)]
        return reason and reason.format(name=self.name, dtype=buffer.dtype,
                                        alignment=self.alignment_for(buffer))

    cpdef Buffer prepare(self, Buffer buffer):
        """Readies a Buffer to be handed to this backend."""
        cdef DLDevice place = buffer.place
        if buffer.nbytes == 0 and place.type == DL_CPU:
            buffer = buffer._copy()  # consumers trip over the null or odd pointers of empty tensors
            buffer.place = place
        if buffer.on_share is not None:
            hook, buffer.on_share = buffer.on_share, None
            hook()
        buffer.release_mode = self.release_mode
        return buffer

    cpdef object share(self, Buffer buffer):
        """Imports a Buffer that meets no obstacle. The Buffer then belongs to the result."""
        buffer = self.prepare(buffer)
        result = self.import_dense(buffer)
        if buffer.place.type == DL_CPU:
            remember_result(buffer, result)
        return result

    cpdef object copy(self, Buffer buffer):
        """Imports an independent copy of host memory."""
        cdef Buffer copy
        if self.copied >> buffer.number & 1 and buffer.compact and not buffer.swapped:
            if <uintptr_t>buffer.data & (buffer.size - 1) == 0:
                return self.import_dense(buffer)
        copy = buffer._copy()
        copy.place = buffer.place
        return self.share(copy)


cdef dict routes_by_name = {}
cdef dict routes_by_type = {}
cdef object general_module


def caches():
    """The tables of targets and tensor types, which the registry fills."""
    return routes_by_name, routes_by_type


cdef object general():
    """The Python module that handles whatever the path below does not. Loaded on first use."""
    global general_module
    if general_module is None:
        general_module = importlib.import_module("interop._convert")
    return general_module


@cython.final
@cython.no_gc
cdef class Tie:
    """A dictionary key that is equal for Buffers showing the same memory in the same way."""

    cdef Buffer buffer  # held, so that its address cannot be reused while the key lives

    def __cinit__(self, Buffer buffer not None):
        self.buffer = buffer

    def __hash__(self):
        return <Py_ssize_t>(<uintptr_t>self.buffer.data >> 4)

    def __eq__(self, Tie other not None):
        cdef Buffer a = self.buffer, b = other.buffer
        return (a.data == b.data and a.nbytes != 0 and a.number == b.number and a.rank == b.rank
                and a.swapped == b.swapped and a.place.type == b.place.type and a.place.id == b.place.id
                and memcmp(a.dims, b.dims, 2 * a.rank * sizeof(int64_t)) == 0)


@cython.final
@cython.freelist(8)
@cython.no_gc
cdef class Request:
    """The checked arguments of one call."""

    cdef readonly Route target
    cdef readonly object dtype, device, layout, copy
    cdef readonly dict copies  # by memory, within a container; None outside one

    def __init__(self, Route target not None, dtype=None, device=None, layout=None, copy=None, copies=None):
        self.target, self.dtype, self.device, self.layout = target, dtype, device, layout
        self.copy, self.copies = copy, copies

    cpdef object convert(self, x, Route source):
        """Converts one tensor of the backend `source`."""
        try:
            return self.convert_plainly(x, source)
        except (InteropError, Warning):
            raise
        except Exception as error:
            raise conversion_failed(x, self.target.name, error) from error

    cdef object convert_plainly(self, x, Route source):
        cdef Route target = self.target
        cdef bint on_host = target.on_host and (self.device is None or self.device == "cpu")
        if source is target or self.layout is not None or not on_host:
            if (source is target and self.copy is not True and self.dtype is None and self.layout is None
                    and source.is_plain(x) and (self.device is None or source.backend.is_on(x, self.device))):
                return x
            return general().run_plan(x, source, self, None)
        exported = source.export(x, target.streams)
        if type(exported) is not Buffer:
            return general().run_plan(x, source, self, exported)
        cdef Buffer buffer = <Buffer>exported
        if (buffer.place.type != DL_CPU or buffer.place.id != 0 or buffer.rank > target.max_rank
                or not target.dtypes >> buffer.number & 1
                or (self.dtype is not None and self.dtype != DTYPE_NAMES[buffer.number])
                or (target.narrowed >> buffer.number & 1 and target.backend.narrowing() is not None)):
            return general().run_plan(x, source, self, buffer)
        if self.copy is not True and target.find_obstacle(buffer, self.copy is False) == CLEAR:
            shorten_chain(buffer, x)
            return target.share(buffer)
        if self.copy is False:
            return general().run_plan(x, source, self, buffer)
        if self.copies is None:
            return target.copy(buffer)
        key = Tie(buffer)
        result = self.copies.get(key)
        if result is None:
            result = self.copies[key] = target.copy(buffer)
        return result


cdef inline Request plain_request(target, copy):
    """The request for a known name or a host tensor as the target, else None."""
    cdef bint named = type(target) is str
    route = routes_by_name.get(target) if named else routes_by_type.get(type(target))
    if route is None or not (named or (<Route>route).backend.device_of(target) == "cpu"):
        return None
    cdef Request request = Request.__new__(Request)
    request.target, request.copy, request.device = <Route>route, copy, None if named else "cpu"
    return request


def to(x, target, *, dtype=None, device=None, layout=None, copy=None):
    """Returns `x` as a tensor of the framework `target`, sharing its memory where that is safe.

    Args:
        x: A dense or sparse tensor, another object with DLPack or NumPy's array protocols, a number,
            a nested list of numbers, or a container of tensors.
        target: A backend's name, its module, or a tensor or Spec whose backend and device to use.
        dtype: A name or any framework's dtype. Default: the source's.
        device: "cpu", "cuda", "cuda:1" or any framework's spelling. Default: where the data is, or
            the host if the target cannot use that device.
        layout: "dense", "coo" or "csr". Default: dense stays dense, CSR stays CSR where the target
            has it, and other sparse forms become COO.
        copy: None shares where that is safe, False shares or raises, True always copies.

    Raises:
        InteropError: The conversion cannot be done. The message says why and what to do.

    >>> import numpy as np
    >>> to([[1, 2], [3, 4]], "numpy", dtype="float32")
    array([[1., 2.],
           [3., 4.]], dtype=float32)
    """
    cdef Request request = None
    release_drain()
    if dtype is None and device is None and layout is None and (copy is None or copy is False or copy is True):
        request = plain_request(target, copy)
    if request is None:
        request = general().read_request(target, dtype, device, layout, copy)
    source = routes_by_type.get(type(x))
    if source is None:
        return general().convert_other(x, request)
    return request.convert(x, <Route>source)
