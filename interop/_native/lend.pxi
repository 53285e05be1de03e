# Lending a Buffer to a consumer as a DLPack tensor.

cdef struct Loan:
    Release release
    int mode
    Count holds  # the consumer's, and ours during an import
    PyObject* buffer
    PyObject* sole_owner  # all that the Buffer holds, or NULL if it holds more
    bint is_versioned
    DLLegacy legacy
    DLVersioned versioned
    # The shape and the strides follow.

cdef dict claimed_addresses = {}


cdef bint claim(Buffer buffer) except -1:
    cdef object address = <uintptr_t>buffer.data, claimant = identity(buffer)
    if claimed_addresses.setdefault(address, claimant) is not claimant:  # one step, so only one thread wins
        return False
    with cython.critical_section(buffer):
        buffer.claimed = address
    return True


cdef inline void drop_claim(Buffer buffer) noexcept:
    with cython.critical_section(buffer):
        address, buffer.claimed = buffer.claimed, None
    if address is not None:
        del claimed_addresses[address]


cdef void drop_hold(Loan* loan) noexcept:
    if count_down(&loan.holds) == 0:
        free(loan)


cdef void end_loan(Release* release) noexcept:
    cdef PyObject* buffer = (<Loan*>release).buffer
    if HAS_GIL:
        (<Loan*>release).sole_owner = NULL
    drop_hold(<Loan*>release)
    drop_claim(<Buffer>buffer)
    Py_XDECREF(buffer)


cdef void delete_loan(Loan* loan) noexcept nogil:
    cdef int mode = loan.mode
    # While the source is still in use, a release only lowers a count, which is safe under any lock.
    if mode == RELEASE_LATER and loan.sole_owner and release_holds_gil() and outlives_reference(loan.sole_owner):
        mode = RELEASE_IF_GIL
    release_request(&loan.release, mode)


cdef void delete_legacy(DLLegacy* managed) noexcept nogil:
    delete_loan(<Loan*>managed.context)


cdef void delete_versioned(DLVersioned* managed) noexcept nogil:
    delete_loan(<Loan*>managed.context)


cdef Loan* new_loan(Buffer buffer, bint versioned) except NULL:
    if buffer.swapped or not buffer.whole_strides or is_four_bit(buffer.number):
        raise InteropBufferError(f"DLPack cannot describe {buffer!r}.", "Convert it with interop.to.")
    cdef int rank = buffer.rank, axis
    cdef Loan* loan = <Loan*>malloc(sizeof(Loan) + 2 * rank * sizeof(int64_t))
    if loan == NULL:
        raise MemoryError
    cdef int64_t* dims = <int64_t*>(loan + 1)
    for axis in range(rank):
        dims[axis] = buffer.dims[axis]
        dims[rank + axis] = buffer.dims[rank + axis] // buffer.size
    cdef DLTensor tensor = DLTensor(buffer.data, buffer.place, rank, DLPACK_TYPES[buffer.number],
                                    dims, dims + rank, 0)
    if buffer.handle != NULL and has_handles(buffer.place):
        tensor.data, tensor.byte_offset = buffer.handle, <uintptr_t>buffer.data - <uintptr_t>buffer.handle
    loan.legacy = DLLegacy(tensor, loan, delete_legacy)
    loan.versioned = DLVersioned(DLVersion(1, 1), loan, delete_versioned,
                                 DL_READ_ONLY if buffer.readonly else 0, tensor)
    loan.is_versioned, loan.mode = versioned, buffer.release_mode
    set_count(&loan.holds, 1)
    release_init(&loan.release, end_loan)
    Py_INCREF(buffer)
    loan.buffer = <PyObject*>buffer
    loan.sole_owner = NULL
    if HAS_GIL and buffer.legacy == NULL and buffer.versioned == NULL and buffer.on_share is None:
        loan.sole_owner = <PyObject*>buffer.owner
    return loan


cdef void destroy_capsule(capsule) noexcept:
    # A consumer renames the capsule when it takes the tensor over.
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_legacy(<DLLegacy*>PyCapsule_GetPointer(capsule, "dltensor"))
    elif PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(<DLVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))


cdef object capsule_of_loan(Loan* loan):
    try:
        if loan.is_versioned:
            return PyCapsule_New(&loan.versioned, "dltensor_versioned", destroy_capsule)
        return PyCapsule_New(&loan.legacy, "dltensor", destroy_capsule)
    except MemoryError:
        release_request(&loan.release, loan.mode)
        raise


cdef int require_stream(Buffer buffer, stream) except -1:
    if stream is None:
        return 0
    if buffer.place.type == DL_CPU:
        raise InteropBufferError(
            f"Host memory has no streams, and stream={stream!r} was given.", "Pass None."
        )
    if buffer.place.type == DL_CUDA and (not isinstance(stream, int) or stream == 0 or stream < -1):
        raise InteropBufferError(
            f"stream={stream!r} is not a CUDA stream.",
            "Pass None, -1, 1 for the default stream, or a handle.",
        )
    return 0


cdef object capsule_on_request(Buffer buffer, bint versioned, dl_device, copy):
    cdef bint moves = dl_device is not None and tuple(dl_device) != buffer.__dlpack_device__()
    cdef bint describable = buffer.whole_strides and not buffer.swapped
    if moves and tuple(dl_device) != (DL_CPU, 0):
        raise InteropBufferError(
            f"A Buffer on {buffer.device} can be exported there or to the host, not to {dl_device}.",
            "Move it with interop.to.",
        )
    if moves and buffer.place.type == DL_CPU:
        buffer, moves = buffer.view(device="cpu"), False
    # A legacy capsule cannot say that it is a copy, so it is one only when that was asked for.
    cdef bint copies = copy or (copy is None and (moves or (versioned and not describable)))
    if moves and not copies:
        raise InteropBufferError(f"copy=False, but the memory is on {buffer.device}.", "Leave copy=None.")
    if copies and buffer.place.type != DL_CPU:
        if not (moves and buffer.place.type == DL_CUDA):
            raise InteropBufferError(f"A Buffer cannot copy itself on {buffer.device}.", "Use interop.to.")
        buffer = upcalls().download(buffer)
    elif copies:
        place = buffer.place
        buffer = buffer._copy()
        buffer.place = place
    elif buffer.readonly and not versioned and not buffer.handed_over:
        raise InteropBufferError(
            "The memory is read-only, which a legacy DLPack capsule cannot say.",
            "Pass max_version=(1, 0), or copy=True.",
        )
    cdef Loan* loan = new_loan(buffer._pin(), versioned)
    if copies:
        loan.versioned.flags |= DL_IS_COPIED
    return capsule_of_loan(loan)


cdef object feed_capsule(Buffer buffer, consumer, tuple args):
    cdef Loan* loan = new_loan(buffer, False)
    capsule = capsule_of_loan(loan)
    set_count(&loan.holds, 2)
    try:
        # Spelt out, the calls that adapters make need no argument tuple.
        if len(args) == 1:
            return consumer(capsule, args[0])
        if len(args) == 3:
            return consumer(capsule, args[0], args[1], args[2])
        return consumer(capsule, *args)
    finally:
        if PyCapsule_IsValid(capsule, "dltensor"):
            PyCapsule_SetName(capsule, "used_dltensor")
            release_request(&loan.release, loan.mode)
        drop_hold(loan)


cpdef drain():
    """Runs the releases that deleters have queued."""
    request_passing()
    release_drain()


def close():
    release_close()


def after_fork():
    stranded.extend(dropped_fences)  # a child cannot use its parent's GPU
    dropped_fences.clear()
    release_after_fork()
