# Keeps a loop of round trips flat. When a tensor that we made comes back in, showing the memory that
# we gave it, the new result holds that memory's first owner instead of the tensor in between.

cdef enum:
    RECENT_RESULTS = 1024

cdef PyObject* recent_results[RECENT_RESULTS]  # borrowed: a Buffer clears its slot as it dies
cdef Guard result_guards[RECENT_RESULTS]


cdef inline size_t result_slot(PyObject* result) noexcept:
    return (<uint64_t><uintptr_t>result * 0x9E3779B97F4A7C15ULL >> 32) % RECENT_RESULTS


cdef inline void remember_result(Buffer buffer, result) noexcept:
    cdef size_t slot = result_slot(<PyObject*>result)
    forget_result(buffer)
    enter_guard(&result_guards[slot])
    buffer.result, recent_results[slot] = <PyObject*>result, <PyObject*>buffer
    leave_guard(&result_guards[slot])


cdef inline void forget_result(Buffer buffer) noexcept:
    if buffer.result == NULL:
        return
    cdef size_t slot = result_slot(buffer.result)
    enter_guard(&result_guards[slot])
    if recent_results[slot] == <PyObject*>buffer:
        recent_results[slot] = NULL
    leave_guard(&result_guards[slot])


cdef Buffer first_owner(PyObject* earlier):
    """A Buffer that holds what keeps the memory alive. `earlier` may be dying on another thread, so it cannot be held."""
    cdef Buffer holder
    if not (<Buffer>earlier).is_link:
        holder = new_buffer(0, 0, NULL)
        holder.owner, holder.release_later = (<Buffer>earlier).owner, (<Buffer>earlier).release_later
        holder.guard = (<Buffer>earlier).guard
        holder.legacy, holder.versioned = (<Buffer>earlier).legacy, (<Buffer>earlier).versioned
        (<Buffer>earlier).legacy, (<Buffer>earlier).versioned = NULL, NULL
        (<Buffer>earlier).owner, (<Buffer>earlier).is_link = holder, True
    return <Buffer>(<Buffer>earlier).owner


cdef inline int shorten_chain(Buffer buffer, source) except -1:
    cdef size_t slot = result_slot(<PyObject*>source)
    cdef PyObject* earlier
    enter_guard(&result_guards[slot])
    try:
        earlier = recent_results[slot]
        if (earlier == NULL or (<Buffer>earlier).result != <PyObject*>source or (<Buffer>earlier).data != buffer.data
                or (<Buffer>earlier).low != buffer.low or (<Buffer>earlier).high != buffer.high):
            return 0
        owner = first_owner(earlier)
    finally:
        leave_guard(&result_guards[slot])
    drop_owner(buffer)
    buffer.owner, buffer.is_link = owner, True
    buffer.on_share, buffer.resizable = None, NULL  # the first owner is pinned already
    return 0
