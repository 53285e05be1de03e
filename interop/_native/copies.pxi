# A Buffer's values, written out in C order as they are or in another dtype.

cdef enum:
    ROWS_AT_ONCE = 512  # that are handed to gather_rows


cdef inline int swapped_bytes(Buffer buffer) except -1:
    if not buffer.swapped:
        return 0
    return buffer.size // 2 if DTYPE_NAMES[buffer.number].startswith("complex") else buffer.size


cdef inline int64_t effort_of(Buffer buffer, int64_t nbytes) noexcept:
    """In the bytes of a plain copy that takes as long."""
    return nbytes if buffer.compact else 3 * min(nbytes, INT64_MAX // 3)


cdef int write_values(Buffer buffer, char* out) except -1:
    cdef int swap = swapped_bytes(buffer), threads
    cdef int64_t* strides = buffer.dims + buffer.rank
    buffer.require_host()
    cdef bint odd_booleans = has_odd_booleans(buffer)
    if buffer.nbytes > KEEP_GIL_BYTES:
        threads = copy_thread_count(effort_of(buffer, buffer.nbytes))
        with nogil:
            strided_copy(out, buffer.data, buffer.rank, buffer.dims, strides, buffer.size, swap, threads)
    elif buffer.nbytes and buffer.compact and not swap:
        memcpy(out, buffer.data, buffer.nbytes)
    elif buffer.nbytes:
        strided_copy(out, buffer.data, buffer.rank, buffer.dims, strides, buffer.size, swap, 1)
    if odd_booleans:
        make_booleans_exact(<uint8_t*>out, buffer.nbytes)
    return 0


cdef inline Cast cast_between(int source, int result, bint checked) noexcept:
    cdef DLDataType given = DLPACK_TYPES[source], wanted = DLPACK_TYPES[result]
    return make_cast(NUMBER_TYPE(given.code, given.bits // 8), NUMBER_TYPE(wanted.code, wanted.bits // 8), checked)


cdef bint write_as(Buffer buffer, char* out, int number, bint checked) except -1:
    """False if the kernels lack the cast, or decline a value."""
    if number == buffer.number:
        write_values(buffer, out)
        return True
    if is_four_bit(number) or is_four_bit(buffer.number):
        return False
    cdef Cast cast = cast_between(buffer.number, number, checked)
    cdef int swap = swapped_bytes(buffer), threads
    cdef int64_t* strides = buffer.dims + buffer.rank
    cdef int64_t count = buffer.nbytes // buffer.size
    cdef bint declined
    buffer.require_host()
    if not cast_exists(cast):
        return False
    if buffer.nbytes > KEEP_GIL_BYTES:
        threads = copy_thread_count(effort_of(buffer, max(buffer.nbytes, count * item_bytes(number))))
        with nogil:
            declined = strided_cast(out, buffer.data, buffer.rank, buffer.dims, strides, cast, swap, threads)
    elif count == 0 or (buffer.compact and not swap):
        declined = cast_items(out, buffer.data, count, cast)
    else:
        declined = strided_cast(out, buffer.data, buffer.rank, buffer.dims, strides, cast, swap, 1)
    return not declined


cdef Buffer copy_as(Buffer buffer, int number, bint checked):
    cdef Buffer copy = new_buffer(buffer.rank, number, NULL)
    memcpy(copy.dims, buffer.dims, buffer.rank * sizeof(int64_t))
    copy.measure(False)
    give_memory(copy, False)
    copy.exact_booleans, copy.writer = True, INTEROP
    return copy if write_as(buffer, copy.data, number, checked) else None
