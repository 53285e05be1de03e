cdef inline bint is_laid_out_like(const DLTensor* tensor, Buffer other) noexcept:
    """For a compact Buffer that is not empty."""
    cdef int axis
    if (tensor.data == NULL or tensor.ndim != other.rank or tensor.device.type != other.place.type
            or memcmp(&tensor.dtype, &DLPACK_TYPES[other.number], sizeof(DLDataType))):
        return False
    for axis in range(other.rank):
        if tensor.shape[axis] != other.dims[axis] or (tensor.strides != NULL and other.dims[axis] > 1 and
                                                      tensor.strides[axis] != other.dims[other.rank + axis] // other.size):
            return False
    return True


@cython.final
cdef class Exchange:
    """Wraps a tensor type's DLPack C exchange API. It synchronises nothing, and checks no lazy flags.

    Args:
        tensor_type: A class that has `__dlpack_c_exchange_api__`.

    Raises:
        InteropBufferError: The class does not offer version 1 of that API.
    """

    cdef DLExchange* table
    cdef object capsule

    def __cinit__(self, tensor_type):
        self.capsule = tensor_type.__dlpack_c_exchange_api__
        self.table = <DLExchange*>PyCapsule_GetPointer(self.capsule, "dlpack_exchange_api")
        while self.table != NULL and self.table.version.major != 1:
            self.table = self.table.older
        if self.table == NULL:
            raise InteropBufferError(f"{tensor_type!r} has no version 1 of the DLPack exchange API.")

    def export(self, tensor):
        """Returns a `Buffer` over the memory of `tensor`, which its framework keeps alive."""
        cdef DLVersioned* managed = NULL
        self.table.export_owned(<void*>tensor, &managed)
        try:
            return buffer_of_versioned(managed)
        except BaseException:
            call_deleter(NULL, managed)
            raise

    def borrow(self, tensor, owner):
        """Returns a `Buffer` over the memory of `tensor`, which `owner` keeps alive.

        Raises:
            InteropBufferError: The framework's API cannot lend a tensor.
        """
        cdef DLTensor described
        if self.table.export_borrowed == NULL:
            raise InteropBufferError("This exchange API cannot lend a tensor.", "Use Exchange.export.")
        self.table.export_borrowed(<void*>tensor, &described)
        cdef Buffer buffer = buffer_of_tensor(&described)
        buffer.owner = owner
        return buffer

    def stack(self, list tensors not None, list ends not None):
        """Returns a `Buffer` with a copy of `tensors` along a new first axis, or None.

        It is None unless they are small, contiguous, on the host and of one shape and dtype, and each lies
        before the address that `ends` has for it.
        """
        cdef Buffer first = self.borrow(tensors[0], None), joined
        cdef Py_ssize_t count = len(tensors), index
        cdef DLTensor row
        cdef const char* starts[ROWS_AT_ONCE]
        cdef int waiting = 0
        if not (0 < first.nbytes <= KEEP_GIL_BYTES and first.compact and first.place.type == DL_CPU):
            return None
        joined = own_memory((count, *first.shape), first.number)
        for index in range(count):
            self.table.export_borrowed(<void*>tensors[index], &row)
            starts[waiting] = <char*>row.data + row.byte_offset
            if not is_laid_out_like(&row, first) or <uintptr_t>starts[waiting] + first.nbytes > <uintptr_t>ends[index]:
                return None
            waiting += 1
            if waiting == ROWS_AT_ONCE or index == count - 1:
                gather_rows(joined.data + (index + 1 - waiting) * first.nbytes, starts, waiting, first.nbytes,
                            copy_thread_count(waiting * first.nbytes))
                waiting = 0
        if joined.number == BOOL:
            make_booleans_exact(<uint8_t*>joined.data, joined.nbytes)
        return joined

    def import_dense(self, Buffer buffer not None):
        """Returns a tensor of that type over the memory of `buffer`."""
        cdef Loan* loan = new_loan(buffer, True)
        cdef void* made = NULL
        set_count(&loan.holds, 2)
        try:
            self.table.import_owned(&loan.versioned, &made)
        except BaseException:
            release_request(&loan.release, loan.mode)
            raise
        finally:
            drop_hold(loan)
        tensor = <object>made
        Py_DECREF(tensor)  # the cast added to the reference that we were given
        return tensor
