# A number, or evenly nested lists of Python's. Anything less plain is read by _convert/numbers.py.

cdef enum:
    MAX_LIST_RANK = 32
    BOOLEANS = 1, INTEGERS = 2, FLOATS = 4, LONG_INTEGERS = 8, OTHERS = 16

cdef int64_t EXACT_IN_FLOATS = 2**53
cdef tuple NUMPY_NUMBERS = (np.number, np.bool_)


cdef inline bint is_row(x) noexcept:
    return type(x) is list or type(x) is tuple


cdef inline int kind_of_number(x) except -1:
    cdef int overflow = 0
    cdef int64_t value
    if type(x) is float:
        return FLOATS
    if type(x) is not int:
        return BOOLEANS if type(x) is bool else OTHERS
    value = PyLong_AsLongLongAndOverflow(x, &overflow)
    return OTHERS if overflow else INTEGERS if -EXACT_IN_FLOATS <= value <= EXACT_IN_FLOATS else LONG_INTEGERS


cdef int kinds_in(x, const int64_t* shape, int rank) except -1:
    if rank == 0:
        return kind_of_number(x)
    if not is_row(x) or len(x) != shape[0]:
        return OTHERS
    cdef int kinds = 0
    for item in x:
        kinds |= kind_of_number(item) if rank == 1 else kinds_in(item, shape + 1, rank - 1)
        if kinds & OTHERS:
            break
    return kinds


cdef int write_numbers(x, Buffer out, int axis, char* place) except -1:
    cdef Py_ssize_t index
    if axis < out.rank:
        for index in range(out.dims[axis]):
            write_numbers(x[index], out, axis + 1, place + index * out.dims[out.rank + axis])
    elif out.number == FLOAT64:
        (<double*>place)[0] = x
    elif out.number == INT64:
        (<int64_t*>place)[0] = x
    else:
        place[0] = x is True
    return 0


cdef Buffer buffer_of_numbers(x):
    """New memory with the dtype that NumPy would choose, or None."""
    cdef int64_t shape[MAX_LIST_RANK]
    cdef int rank = 0
    cdef double count = 1
    if isinstance(x, NUMPY_NUMBERS):
        return buffer_of_array(cnp.PyArray_FROM_O(x))._copy()
    first = x
    while is_row(first):
        if rank == MAX_LIST_RANK or not first:
            return None
        shape[rank] = len(first)
        count *= shape[rank]
        first, rank = first[0], rank + 1
    # A list that repeats one row can stand for more numbers than could be read.
    cdef int kinds = kinds_in(x, shape, rank) if 8 * count < CHECKED_BYTES else OTHERS
    if kinds & OTHERS or (kinds & FLOATS and kinds & LONG_INTEGERS):
        return None
    cdef Buffer out = new_buffer(rank, FLOAT64 if kinds & FLOATS else BOOL if kinds == BOOLEANS else INT64, NULL)
    memcpy(out.dims, shape, rank * sizeof(int64_t))
    out.measure(False)
    give_memory(out, False)
    out.writer = INTEROP
    write_numbers(x, out, 0, out.data)
    return out
