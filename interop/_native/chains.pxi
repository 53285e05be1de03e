# Keeps a loop of round trips flat. When a tensor that we made comes back in, showing the memory that
# we gave it, the new result holds that memory's first owner instead of the tensor in between.

cdef enum:
    RECENT_RESULTS = 1024

cdef PyObject* recent_results[RECENT_RESULTS]  # borrowed: a Buffer clears its slot as it dies


cdef inline size_t result_slot(PyObject* result) noexcept:
    return (<uint64_t><uintptr_t>result * 0x9E3779B97F4A7C15ULL >> 32) % RECENT_RESULTS


cdef inline void remember_result(Buffer buffer, result) noexcept:
    forget_result(buffer)
    buffer.result = <PyObject*>result
    recent_results[result_slot(buffer.result)] = <PyObject*>buffer


cdef inline void forget_result(Buffer buffer) noexcept:
    if recent_results[result_slot(buffer.result)] == <PyObject*>buffer:
        recent_results[result_slot(buffer.result)] = NULL


cdef inline void shorten_chain(Buffer buffer, source) noexcept:
    cdef PyObject* found = recent_results[result_slot(<PyObject*>source)]
    if found == NULL or (<Buffer>found).result != <PyObject*>source:
        return
    cdef Buffer earlier = <Buffer>found
    if earlier.data == buffer.data and earlier.low == buffer.low and earlier.high == buffer.high:
        drop_owner(buffer)
        buffer.owner = earlier.owner if earlier.is_link else earlier
        buffer.is_link = True
