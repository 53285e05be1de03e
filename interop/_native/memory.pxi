# New host memory. Fresh pages cost more than a copy into them, so a few freed blocks are kept for the next.

cdef enum:
    SPARE_BLOCKS = 64
    SPARE_BYTES = (64 << 20) + SPARE_BLOCKS * ALIGNMENT

cdef PyObject* spare_blocks[SPARE_BLOCKS]  # NumPy arrays of bytes, the oldest first
cdef int spare_count = 0
cdef int64_t spare_bytes = 0
cdef Guard spare_guard
cdef unsigned int TRACED_AS = np.lib.tracemalloc_domain  # tracemalloc is told of a reuse as of any allocation


cdef inline int64_t block_bytes(PyObject* block) noexcept:
    return cnp.PyArray_DIM(<cnp.ndarray>block, 0)


cdef PyObject* remove_spare(int index) noexcept:
    """The caller holds the guard, and takes over the reference."""
    global spare_count, spare_bytes
    cdef PyObject* block = spare_blocks[index]
    spare_count, spare_bytes = spare_count - 1, spare_bytes - block_bytes(block)
    memmove(spare_blocks + index, spare_blocks + index + 1, (spare_count - index) * sizeof(PyObject*))
    return block


cdef void free_spares(int64_t wanted) noexcept:
    """Frees the oldest, until that many bytes are freed or none is left."""
    cdef PyObject* block
    while wanted > 0:
        enter_guard(&spare_guard)
        block = remove_spare(0) if spare_count else NULL
        leave_guard(&spare_guard)
        if block == NULL:
            return
        wanted -= block_bytes(block)
        Py_XDECREF(block)


cdef void keep_spare(PyObject* block) noexcept:
    """Takes over the reference."""
    global spare_count, spare_bytes
    PyTraceMalloc_Untrack(TRACED_AS, <uintptr_t>cnp.PyArray_BYTES(<cnp.ndarray>block))
    while True:
        enter_guard(&spare_guard)
        if spare_count < SPARE_BLOCKS and spare_bytes + block_bytes(block) <= SPARE_BYTES:
            spare_blocks[spare_count] = block
            spare_count, spare_bytes = spare_count + 1, spare_bytes + block_bytes(block)
            leave_guard(&spare_guard)
            return
        leave_guard(&spare_guard)
        free_spares(1)


cdef PyObject* take_spare(int64_t length) noexcept:
    """The latest that fits closely, since that is the likeliest to be in a cache. NULL if none does."""
    cdef PyObject* block = NULL
    cdef int index
    enter_guard(&spare_guard)
    for index in reversed(range(spare_count)):
        if 0 <= block_bytes(spare_blocks[index]) - length <= length // 8:
            block = remove_spare(index)
            break
    leave_guard(&spare_guard)
    if block != NULL:
        PyTraceMalloc_Track(TRACED_AS, <uintptr_t>cnp.PyArray_BYTES(<cnp.ndarray>block), block_bytes(block))
    return block


@cython.final
@cython.no_gc
cdef class Block:
    """Owns memory that becomes a spare when nothing holds it any more."""

    cdef PyObject* array

    def __dealloc__(self):
        if self.array != NULL:
            keep_spare(self.array)


cdef cnp.ndarray fresh_block(cnp.npy_intp length, bint zeroed):
    free_spares(length)  # so that spares never add to the most memory that our results take
    # NumPy's allocator asks for huge pages.
    return cnp.PyArray_ZEROS(1, &length, cnp.NPY_UINT8, 0) if zeroed else cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)


cdef int give_memory(Buffer buffer, bint zeroed) except -1:
    cdef int64_t length = buffer.nbytes + ALIGNMENT
    cdef Block block
    if buffer.nbytes >= CHECKED_BYTES:
        memory.require_tensor(buffer.shape, buffer.dtype)
    if length <= KEEP_GIL_BYTES:  # which comes quickest as a bytes object that no one else sees
        buffer.owner = PyBytes_FromStringAndSize(NULL, length)
        buffer.data = PyBytes_AS_STRING(buffer.owner)
        if zeroed:
            memset(buffer.data, 0, length)
    elif zeroed or length > SPARE_BYTES:
        buffer.owner = fresh_block(length, zeroed)
        buffer.data = cnp.PyArray_BYTES(buffer.owner)
    else:
        buffer.owner = block = Block.__new__(Block)
        block.array = take_spare(length)
        if block.array == NULL:
            array = fresh_block(length, False)
            Py_INCREF(array)
            block.array = <PyObject*>array
        buffer.data = cnp.PyArray_BYTES(<cnp.ndarray>block.array)
    buffer.data += -<uintptr_t>buffer.data % ALIGNMENT
    return 0


def after_collection(phase, info):
    """A full collection empties Python's own free lists, and ours."""
    drain()
    if phase == "stop" and info["generation"] == 2:
        free_spares(INT64_MAX)


def allocate(shape, dtype, *, bint zeroed=False):
    """Returns a `Buffer` of new host memory that every backend can share, in C order and aligned to 64 bytes.

    Args:
        shape: Its shape.
        dtype: The name of its dtype.
        zeroed: Whether to fill it with zeros. Otherwise it is uninitialised.

    Raises:
        InteropError: It would not fit in the memory that is free.

    Example:
        >>> allocate((2,), "int8", zeroed=True).to_numpy()
        array([0, 0], dtype=int8)
    """
    cdef Buffer buffer = buffer_of_shape(shape, None, dtype_by_name(dtype), NULL)
    give_memory(buffer, zeroed)
    return buffer
