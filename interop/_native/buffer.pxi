# Buffer: the neutral form of a dense tensor.

cdef enum:
    INLINE_RANK = 5
    ALIGNMENT = 64
    KEEP_GIL_BYTES = 1 << 16

# Who may write a Buffer's memory from now on. Whether we may is another fact, which `readonly` holds.
cdef enum:
    ANYONE
    AUTOGRAD  # only the source's framework, which would give wrong gradients after a write that it did not see
    INTEROP  # we made it, and have given it to no one
    NOBODY

cdef tuple WRITERS = ("anyone", "autograd", "interop", "nobody")
cdef int64_t CHECKED_BYTES = memory.CHECKED_BYTES


@cython.final
@cython.freelist(8)
@cython.no_gc  # a cycle through a Buffer also passes through a tensor that the collector cannot see into
cdef class Buffer:
    """This is the neutral form of a dense tensor: strided memory, what keeps it alive, and who may write it.

    Adapters export to it and import from it. It is a DLPack producer by the rules of the Array API, and it
    refuses to export read-only memory as a legacy capsule, except to the adapter that is importing it.

    Attributes:
        nbytes: The size of its elements together, in bytes.
        readonly: Whether interop and the result may not write it.
        movable: Set this if the source's framework can free the memory while interop holds it. It is then
            shared only under `copy=False`.
        on_share: Set this to a function that prevents that instead. interop calls it before it holds the
            memory, and keeps what it returns alive.
        release_later: Set this if the source must never be released from within another framework's deleter.
    """

    cdef char* data
    cdef char* handle  # on a device that has no addresses; `data` is then this plus the offset in bytes
    cdef int64_t* dims  # the extents, then the strides in bytes
    cdef int64_t inline_dims[2 * INLINE_RANK]
    cdef int64_t low, high  # the span that the items cover, relative to `data`
    cdef int rank, number, size, writer
    cdef DLDevice place
    cdef bint swapped, compact, whole_strides
    cdef bint exact_booleans  # every byte is known to be 0 or 1
    cdef bint handed_over  # to an adapter, whose capabilities allow for read-only memory
    cdef object owner
    cdef PyObject* resizable  # the NumPy array that has the memory, until it is pinned; `owner` keeps it alive
    cdef object guard  # a weak reference, for which NumPy refuses to resize that array even under refcheck=False
    cdef DLLegacy* legacy
    cdef DLVersioned* versioned
    cdef int release_mode
    cdef object claimed  # the address, while it is reserved
    cdef bint is_link
    cdef PyObject* result  # only ever compared; see chains.pxi

    cdef readonly int64_t nbytes
    cdef readonly bint _copied  # its producer made this memory for the export
    cdef public bint readonly
    cdef public bint release_later
    cdef public bint movable  # its source can free it, and nothing can prevent that
    cdef public object on_share  # called before the memory is held; what it returns is kept alive too
    cdef public object _stream  # on which device memory is ready, unless it is complete

    def __init__(self):
        raise InteropTypeError("A Buffer is made by Buffer.from_numpy, from_capsule or from_address.")

    def __dealloc__(self):
        forget_result(self)
        if self.claimed is not None:
            drop_claim(self)
        drop_owner(self)
        if self.dims != self.inline_dims:
            free(self.dims)

    @staticmethod
    def from_numpy(cnp.ndarray array not None, bint readonly=False):
        """Returns a view of `array`, of any layout and byte order. It is read-only if the array is, or if asked."""
        cdef Buffer buffer = buffer_of_array(array)
        buffer.readonly |= readonly
        return buffer

    @staticmethod
    def from_capsule(capsule, bint readonly=False):
        """Takes over a DLPack `capsule` of either kind. Pass `readonly` where a legacy capsule cannot say so.

        Raises:
            InteropError: The capsule is used, malformed or of an unknown dtype. It then stays unused.
        """
        cdef Buffer buffer = buffer_of_capsule(capsule)
        buffer.readonly |= readonly
        return buffer

    @staticmethod
    def from_address(uintptr_t address, dtype, shape, strides=None, *, owner, device="cpu",
                     bint readonly=False):
        """Returns a view of the memory at `address` on `device`, which `owner` keeps alive.

        `dtype` is a name. `strides` are in bytes, and None stands for C order.

        Raises:
            InteropError: The shape and the strides are malformed, or the address is null.
        """
        cdef Buffer buffer = buffer_of_shape(shape, strides, dtype_by_name(dtype), <char*>address)
        buffer.require_memory()
        buffer.owner = owner
        buffer.readonly = readonly
        if type(owner) is Buffer:
            buffer.inherit_hazards(<Buffer>owner)
        buffer.place.type, buffer.place.id = devices.to_dlpack(device)
        return buffer

    @property
    def address(self):
        """This is the address of the first element."""
        return <uintptr_t>self.data

    @property
    def end_address(self):
        """This is one past the last byte of any element."""
        return <uintptr_t>self.data + self.high

    @property
    def dtype(self):
        """This is the name of the dtype."""
        return DTYPE_NAMES[self.number]

    @property
    def itemsize(self):
        """This is the size of one element in bytes."""
        return self.size

    @property
    def shape(self):
        """This is the shape, as a tuple."""
        return tuple([self.dims[axis] for axis in range(self.rank)])

    @property
    def strides(self):
        """These are the strides, in bytes."""
        return tuple([self.dims[self.rank + axis] for axis in range(self.rank)])

    @property
    def contiguous(self):
        """This says whether the elements lie in C order with no gaps."""
        return self.compact

    @property
    def device(self):
        """This is the name of the device that the memory is on."""
        if self.place.type == DL_CPU and self.place.id == 0:
            return "cpu"
        return devices.from_dlpack(self.place.type, self.place.id)

    @property
    def _writer(self):
        return WRITERS[self.writer]

    def _as_own(self):
        """Says that we made this memory and have given it to no one, so that any target can be handed it."""
        self.writer, self.readonly, self.movable, self.on_share = INTEROP, False, False, None
        self.resizable = NULL
        return self

    def _as_lent(self):
        """Says that memory of our own is now within someone else's reach."""
        if self.writer == INTEROP:
            self.writer = ANYONE
        return self

    cpdef bint _is_value(self):
        """Whether it cannot be written through, so that showing it twice does not tie two tensors."""
        return self.readonly and self.writer != AUTOGRAD

    def __repr__(self):
        return f"<Buffer {self.dtype}{list(self.shape)} on {self.device}, strides {self.strides}>"

    def view(self, dtype=None, *, device=None, keep=None):
        """Returns the same memory, relabelled with `dtype` or `device`, in a Buffer that also keeps `keep` alive.

        Raises:
            InteropTypeError: The dtype has another width.
        """
        cdef Buffer other = self.alias()
        if dtype is not None:
            other.number, other.exact_booleans = dtype_by_name(dtype), False
            if item_bytes(other.number) != self.size:
                raise InteropTypeError(f"{self.dtype} cannot be viewed as {dtype}: their widths differ.")
        if device is not None:
            other.place.type, other.place.id = devices.to_dlpack(device)
        if keep is not None:
            other.owner = (self, keep)  # a tuple drops its last item first
        return other

    cpdef Buffer _pin(self):
        """Stops the source from moving or freeing this memory. Whoever holds it past a call does this first."""
        with cython.critical_section(self):
            hook, self.on_share = self.on_share, None
            if self.resizable != NULL:
                self.guard, self.resizable = PyWeakref_NewRef(<object>self.resizable, None), NULL
        if hook is not None and (kept := hook()) is not None:
            with cython.critical_section(self):
                self.owner = (self.owner, kept)
        return self

    def _kept(self):
        """Host memory with these values that can be held past a call: this, or a copy if it may be freed."""
        return self._copy()._as_lent() if self.movable else self._pin()

    cdef inline void inherit_hazards(self, Buffer under) noexcept:
        """For memory that has passed through other hands, which is why it is never taken for our own."""
        self.writer = ANYONE if under.writer == INTEROP else under.writer
        self.movable, self.resizable, self.on_share = under.movable, under.resizable, under.pending_hook()

    cdef inline object pending_hook(self):
        with cython.critical_section(self):
            return self.on_share

    def _is_canonical(self):
        """Whether the memory holds the very bytes that a copy would."""
        return self.compact and not self.swapped and not has_odd_booleans(self)

    def _row(self, int64_t index):
        if not (self.rank and 0 <= index < self.dims[0]):
            raise IndexError(index)
        return self.part(index, 1, 1)

    def _rows(self, int64_t start, int64_t stop):
        if not (self.rank and 0 <= start <= stop <= self.dims[0]):
            raise IndexError((start, stop))
        return self.part(start, stop - start, 0)

    def _box(self, tuple box):
        """A view of the part that has this start and stop in each dimension."""
        cdef Buffer other = self.derive(self.rank)
        cdef int64_t start, stop, offset = 0
        cdef int axis
        memcpy(other.dims, self.dims, 2 * self.rank * sizeof(int64_t))
        for axis in range(self.rank):
            start, stop = box[axis]
            if not 0 <= start <= stop <= self.dims[axis]:
                raise IndexError(box)
            other.dims[axis] = stop - start
            offset += start * self.dims[self.rank + axis]
        other.measure(True)
        if other.nbytes:
            other.data += offset
        return other

    def to_numpy(self):
        """Returns a NumPy view of the memory, which is read-only if this Buffer is.

        Raises:
            InteropBufferError: The memory is not on the host.
        """
        self.require_host()
        cdef cnp.dtype dtype = numpy_dtype(self.number)
        if self.swapped:
            dtype = (<object>dtype).newbyteorder()
        cdef cnp.npy_intp* dims = <cnp.npy_intp*>self.dims
        Py_INCREF(dtype)
        array = new_array(&PyArray_Type, dtype, self.rank, dims, dims + self.rank,
                          self.data if self.data else <char*>self.inline_dims,
                          0 if self.readonly else cnp.NPY_ARRAY_WRITEABLE, NULL)
        cnp.set_array_base(array, self)
        return array

    def feed(self, consumer, *args):
        """Returns `consumer(capsule, *args)` for a legacy capsule.

        If the consumer fails, the memory is released exactly once, whether or not it called the deleter.
        """
        return feed_capsule(self, consumer, args)

    def claim_address(self):
        """Reserves this address until the import is released. Returns False if another import holds it."""
        return claim(self)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A DLPack capsule, by the rules of the Array API."""
        require_stream(self, stream)
        if self._stream is not None and stream != -1 and self.place.type == DL_CUDA:
            cuda.order_streams(self.device, self._stream, stream or cuda.LEGACY_STREAM)
        return capsule_on_request(self, max_version is not None and max_version[0] >= 1, dl_device, copy)

    def __dlpack_device__(self):
        return self.place.type, self.place.id

    cdef int require_host(self) except -1:
        if self.place.type != DL_CPU:
            raise InteropBufferError(f"This memory is on {self.device}.", 'Move it with device="cpu" first.')
        return 0

    cdef int require_memory(self) except -1:
        if self.nbytes and self.data == NULL:
            raise InteropBufferError(
                "The tensor has elements but a null data pointer, so it holds no values.",
                "Convert a tensor that has memory of its own.",
            )
        return 0

    cdef int measure(self, bint strided) except -1:
        """Derives the size and layout from `dims`, and writes C-order strides unless `strided`."""
        cdef int64_t* strides = self.dims + self.rank
        cdef int64_t step = self.size, reach
        cdef bint empty = False, overflow = False
        cdef int axis
        for axis in range(self.rank):
            if self.dims[axis] < 0:
                raise malformed(f"its shape is {self.shape}")
            empty |= self.dims[axis] == 0
        self.compact = self.whole_strides = True
        self.low, self.high = 0, self.size
        for axis in reversed(range(self.rank)):
            # A stride that is never stepped along can be anything, and some consumers mind.
            if empty or not strided or self.dims[axis] == 1:
                strides[axis] = step
            elif strides[axis] != step:
                self.compact = False
                self.whole_strides &= strides[axis] & (self.size - 1) == 0
            if self.dims[axis] > 1:
                overflow |= multiply_overflows(strides[axis], self.dims[axis] - 1, &reach)
                if reach < 0:
                    overflow |= add_overflows(self.low, reach, &self.low)
                else:
                    overflow |= add_overflows(self.high, reach, &self.high)
                overflow |= multiply_overflows(step, self.dims[axis], &step)
        if overflow:
            raise InteropMemoryError(
                f"A {self.dtype} tensor of shape {self.shape} spans more than 2**63 bytes.",
                "Check its shape and strides, or convert a slice.",
            )
        self.nbytes = 0 if empty else step
        return 0

    cdef Buffer derive(self, int rank):
        cdef Buffer other = new_buffer(rank, self.number, self.data)
        other.place, other.swapped, other.readonly = self.place, self.swapped, self.readonly
        other.owner, other.on_share, other.release_mode = self, self.pending_hook(), self.release_mode
        other.exact_booleans, other.handed_over, other._stream = self.exact_booleans, self.handed_over, self._stream
        other.writer, other.movable, other.resizable = self.writer, self.movable, self.resizable
        other.handle = self.handle
        return other

    cdef Buffer alias(self):
        cdef Buffer other = self.derive(self.rank)
        memcpy(other.dims, self.dims, 2 * self.rank * sizeof(int64_t))
        other.measure(True)
        return other

    cdef Buffer part(self, int64_t start, int64_t count, int dropped):
        cdef Buffer other = self.derive(self.rank - dropped)
        memcpy(other.dims, self.dims + dropped, other.rank * sizeof(int64_t))
        memcpy(other.dims + other.rank, self.dims + self.rank + dropped, other.rank * sizeof(int64_t))
        if not dropped:
            other.dims[0] = count
        other.measure(True)
        if other.nbytes:
            other.data += start * self.dims[self.rank]
        return other

    cpdef Buffer _copy(self):
        """A writable, aligned, C-order copy in native byte order."""
        return copy_as(self, self.number, False)

    def _cast(self, dtype, bint checked=False):
        """Such a copy in another dtype, or None if the kernels leave this cast to NumPy."""
        return copy_as(self, dtype_by_name(dtype), checked)

    def _copy_into(self, Buffer out not None):
        out.require_host()
        if out.readonly or not out.compact or out.nbytes != self.nbytes or out.number != self.number:
            raise InteropBufferError(f"{self!r} cannot be copied into {out!r}.")
        write_values(self, out.data)


cdef Buffer new_buffer(int rank, int number, char* data):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.dims = buffer.inline_dims
    if rank > INLINE_RANK:
        buffer.dims = <int64_t*>malloc(2 * <size_t>rank * sizeof(int64_t))
        if buffer.dims == NULL:
            raise MemoryError
    buffer.rank, buffer.number, buffer.data = rank, number, data
    buffer.size = item_bytes(number)
    buffer.place.type = DL_CPU
    return buffer


cdef Buffer buffer_of_shape(shape, strides, int number, char* data):
    cdef Buffer buffer = new_buffer(len(shape), number, data)
    if strides is not None and len(strides) != buffer.rank:
        raise malformed(f"its shape is {shape} and its strides are {strides}")
    for axis in range(buffer.rank):
        buffer.dims[axis] = shape[axis]
        buffer.dims[buffer.rank + axis] = 0 if strides is None else strides[axis]
    buffer.measure(strides is not None)
    return buffer
