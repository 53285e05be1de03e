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
