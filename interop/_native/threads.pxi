# How many threads a piece of work gets.

cdef bint limit_is_settled = False


cpdef settle_thread_limit():
    """Finds out once whose limit of one thread it is. The sooner, the less likely that the user has set it again."""
    global limit_is_settled
    if not limit_is_settled and thread_limit() == 1:
        limit_is_settled = True
        if thread_limits.is_paddles():
            ignore_thread_limit()


cdef int thread_count(int64_t nbytes) except -1:
    if nbytes > KEEP_GIL_BYTES:
        settle_thread_limit()
    return threads_to_wake(nbytes)


cdef int copy_thread_count(int64_t nbytes) except -1:
    settle_thread_limit()
    return threads_to_copy(nbytes)


def threads_for(int64_t nbytes):
    """How many threads are worth starting to move this many bytes."""
    return thread_count(nbytes)
