# Reading a NumPy array: its layout, who may write its memory, and what keeps that memory in place.


cdef Buffer buffer_of_array(cnp.ndarray array):
    cdef int rank = cnp.PyArray_NDIM(array), axis
    cdef Buffer buffer = new_buffer(rank, dtype_by_numpy(array.descr), cnp.PyArray_BYTES(array))
    for axis in range(rank):
        buffer.dims[axis] = cnp.PyArray_DIM(array, axis)
        buffer.dims[rank + axis] = cnp.PyArray_STRIDE(array, axis)
    buffer.measure(True)
    buffer.swapped = buffer.size > 1 and not cnp.PyArray_ISNOTSWAPPED(array)
    # NumPy marks the results of broadcast_arrays with the top bit: writable, but not for long.
    buffer.readonly = not cnp.PyArray_ISWRITEABLE(array) or cnp.PyArray_FLAGS(array) < 0
    buffer.owner = array
    follow_bases(buffer, array)
    return buffer


cdef int follow_bases(Buffer buffer, holder) except -1:
    """Learns from the object at the end of a chain of views what may happen to the memory."""
    cdef bint is_writable = False  # through some view in the chain
    while cnp.PyArray_Check(holder) or type(holder) is memoryview:
        if type(holder) is memoryview:
            is_writable |= not holder.readonly
            holder = holder.obj
            continue
        is_writable |= cnp.PyArray_ISWRITEABLE(holder)  # as an unpickled array is, over bytes
        if cnp.PyArray_BASE(holder) == NULL:
            buffer.resizable = <PyObject*>holder
            return 0
        holder = <object>cnp.PyArray_BASE(holder)
    if type(holder) is Buffer:
        buffer.inherit_hazards(<Buffer>holder)
    elif type(holder) is bytes or is_immutable_tensor(holder):
        buffer.writer = ANYONE if is_writable else NOBODY
    elif PyObject_CheckBuffer(holder):
        # NumPy lets a map or a bytearray be closed or resized under an array. An open memoryview forbids both.
        view = memoryview(holder)
        buffer.owner = (buffer.owner, view)
        if isinstance(holder, mmap) and view.readonly:
            buffer.writer = NOBODY
    return 0


cdef inline bint is_immutable_tensor(x) except -1:
    backend = backends_by_type.get(type(x))
    return backend is not None and (<LoadedBackend>backend).is_immutable
