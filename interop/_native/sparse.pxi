# Quick steps of the sparse route. A tensor that is not canonical is read, or refused, by _convert/sparse/read.py.


def rewrite_indices(list parts not None, given, wanted, int rank, int64_t count, dtype):
    """New COO indices as "vectors" or "axes_first", from Buffers on the host in the `given` form."""
    cdef int number = dtype_by_name(dtype), axis
    cdef list shapes = [(count,)] * rank if wanted == "vectors" else [(rank, count)]
    cdef list made = [buffer_of_shape(shape, None, number, NULL) for shape in shapes]
    cdef Buffer vector, out
    for out in made:
        give_memory(out, False)
        out.writer = INTEROP
    for axis in range(rank):
        vector = parts[axis if given == "vectors" else 0]
        if given != "vectors":
            vector = vector._row(axis) if given == "axes_first" else vector._box(((0, count), (axis, axis + 1)))
        if vector.nbytes != count * vector.size:
            raise ValueError(f"expected {count} indices")
        out = made[axis if wanted == "vectors" else 0]
        write_as(vector, out.data + (0 if wanted == "vectors" else axis * count * out.size), number, False)
    return made


cdef inline bint is_plain_part(Buffer buffer) noexcept:
    return (buffer is not None and buffer.place.type == DL_CPU and buffer.compact and not buffer.swapped
            and <uintptr_t>buffer.data % buffer.size == 0)


cdef inline bint is_vector(Buffer buffer, int64_t length) noexcept:
    return buffer.rank == 1 and buffer.dims[0] == length


cdef inline Indices indices_in(Buffer buffer, int64_t start, int64_t step) noexcept:
    return Indices(buffer.data + start * buffer.size, step * buffer.size, buffer.size == 8)


cdef bint is_canonical_csr(Buffer pointers, Buffer columns, const int64_t* shape, int64_t count) except -1:
    if shape[0] == INT64_MAX or not (is_vector(pointers, shape[0] + 1) and is_vector(columns, count)):
        return False
    cdef Indices starts = indices_in(pointers, 0, 1), vector = indices_in(columns, 0, 1)
    cdef int64_t last = (<int64_t*>pointers.data)[shape[0]] if pointers.size == 8 else (<int32_t*>pointers.data)[shape[0]]
    cdef int threads = thread_count(4 * count)
    with nogil:
        return (last == count and pointers_rise(starts, shape[0])
                and not scan_csr(starts, shape[0], vector, shape[1], threads))


cdef bint is_canonical_coo(list indices, bint transposed, const int64_t* shape, int rank, int64_t count) except -1:
    cdef Indices vectors[MAX_SPARSE_AXES]
    cdef Buffer first = indices[0]
    cdef int axis
    if len(indices) == 1 and first.rank == 2 and first.dims[transposed] == rank and first.dims[not transposed] == count:
        for axis in range(rank):
            vectors[axis] = indices_in(first, axis, rank) if transposed else indices_in(first, axis * count, 1)
    elif len(indices) == rank:
        for axis in range(rank):
            if not is_vector(indices[axis], count):
                return False
            vectors[axis] = indices_in(indices[axis], 0, 1)
    else:
        return False
    cdef int threads = thread_count(8 * count)
    with nogil:
        return not scan_coo(vectors, shape, rank, count, threads)


def is_canonical(tuple extents, layout, form, DenseFields given not None, list parts not None):
    """A quick yes for a valid and ordered COO tensor or CSR matrix on the host."""
    cdef int64_t shape[MAX_SPARSE_AXES]
    cdef int rank = 0
    cdef list indices = [(<DenseFields?>index).buffer for index in parts]
    cdef Buffer values = given.buffer, part, first = indices[0] if indices else None
    if values is None or values.rank != 1 or not values.nbytes or not 0 < len(extents) <= MAX_SPARSE_AXES:
        return False
    for extent in extents:
        if not 0 < extent <= INT64_MAX:
            return False
        shape[rank] = extent
        rank += 1
    if first is None or first.number not in (INT32, INT64):
        return False
    for part in indices:
        if not is_plain_part(part) or part.number != first.number or part.rank != 1 + (form != "vectors"):
            return False
    if layout == "coo":
        return is_canonical_coo(indices, form == "entries_first", shape, rank, values.dims[0])
    return layout == "csr" and rank == 2 and is_canonical_csr(first, indices[1], shape, values.dims[0])
