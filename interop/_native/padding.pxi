# Joining rows of different lengths on the host: end to end, or padded to one length. Each byte is written once.


def read_plainly(list items not None, Request request not None):
    """The host memory of each tensor or list of numbers, only to be copied from. None if one is not that plain."""
    cdef list buffers = []
    cdef Buffer item
    if is_any_in_graph(items, request):
        return None
    for tensor in items:
        item = (<Gathered>tensor).values if type(tensor) is Gathered else read_item(tensor)
        if item is None:
            return None
        buffers.append(item)
    return buffers


def row_lengths(list rows not None):
    """None unless they have one dtype, and differ in shape only along their first axis."""
    cdef Buffer first = rows[0], row
    cdef cnp.npy_intp count = len(rows)
    lengths = cnp.PyArray_EMPTY(1, &count, cnp.NPY_INT64, 0)
    cdef int64_t* out = <int64_t*>cnp.PyArray_BYTES(lengths)
    cdef Py_ssize_t index
    for index in range(count):
        row = rows[index]
        if not has_form_of(row, first):
            return None
        out[index] = row.dims[0]
    return lengths


cdef inline bint has_form_of(Buffer row, Buffer first) noexcept:
    return (row.rank > 0 and row.rank == first.rank and row.number == first.number
            and memcmp(row.dims + 1, first.dims + 1, (row.rank - 1) * sizeof(int64_t)) == 0)


cdef Buffer own_memory(shape, int number):
    cdef Buffer buffer = buffer_of_shape(shape, None, number, NULL)
    give_memory(buffer, False)
    buffer.exact_booleans, buffer.writer = True, INTEROP
    return buffer


cdef void repeat_item(char* out, int64_t nbytes, Buffer item) noexcept:
    cdef int64_t done = item.size, step
    if nbytes and memcmp(item.data, item.data + 1, item.size - 1) == 0:
        memset(out, item.data[0], nbytes)
    elif nbytes:
        memcpy(out, item.data, item.size)
        while done < nbytes:
            step = min(done, nbytes - done)
            memcpy(out + done, out, step)
            done += step


@cython.final
cdef class RowWriter:
    """Writes rows like `example` in turn, in the dtype of `fill`, and follows each with that up to `width`."""

    cdef readonly Buffer result
    cdef Buffer example, fill
    cdef int64_t done, width, step  # the last is the bytes for one position of a row
    cdef bint checked

    def __init__(self, Buffer example not None, dtype, int64_t count, Buffer fill, int64_t width, bint checked):
        """With no `fill`, the rows lie end to end, and `count` is their total length."""
        self.example, self.fill, self.width, self.checked = example, fill, width, checked
        outer = [count] if fill is None else [count, width]
        self.result = own_memory((*outer, *example.shape[1:]), dtype_by_name(dtype))
        self.step = self.result.nbytes and self.result.nbytes // (count if fill is None else count * width)
        if fill is not None and (fill.number != self.result.number or fill.rank):
            raise InteropBufferError(f"{fill!r} cannot fill {self.result!r}.")

    cdef bint write(self, Buffer row) except -1:
        cdef int64_t length = row.dims[0] if row.rank else 0
        cdef int64_t room = length if self.fill is None else self.width
        if not has_form_of(row, self.example) or length > room or self.done + room * self.step > self.result.nbytes:
            raise InteropBufferError(f"{row!r} does not fit in {self.result!r}.")
        if not write_as(row, self.result.data + self.done, self.result.number, self.checked):
            return False
        if self.fill is not None:
            repeat_item(self.result.data + self.done + length * self.step, (room - length) * self.step, self.fill)
        self.done += room * self.step
        return True

    def write_all(self, list rows not None):
        """False if the kernels lack the cast, or decline a value."""
        for row in rows:
            if not self.write(row):
                return False
        return True

    def write_spans(self, Buffer values not None, cnp.ndarray lengths not None):
        """The same for the rows that lie end to end in `values`."""
        cdef int64_t* length = int64_vector(lengths)
        cdef int64_t index, start = 0
        for index in range(cnp.PyArray_DIM(lengths, 0)):
            if not self.write(values._rows(start, start + length[index])):
                return False
            start += length[index]
        return True


cdef int64_t* int64_vector(cnp.ndarray vector) except? NULL:
    if not (cnp.PyArray_NDIM(vector) == 1 and cnp.PyArray_ISCARRAY_RO(vector) and dtype_by_numpy(vector.descr) == INT64):
        raise InteropBufferError("A contiguous vector of int64 is needed here.")
    return <int64_t*>cnp.PyArray_BYTES(vector)


def length_mask(cnp.ndarray lengths not None, shape):
    """Booleans of a padded batch's shape, which are true along the first `lengths` positions of each row."""
    cdef int64_t* length = int64_vector(lengths)
    cdef Buffer mask = own_memory((len(lengths), *shape[1:]), BOOL)
    cdef int64_t index, real, room = mask.nbytes and mask.nbytes // mask.dims[0]
    for index in range(mask.dims[0] if room else 0):
        real = min(max(length[index], 0), mask.dims[1]) * (room // mask.dims[1])
        memset(mask.data + index * room, 1, real)
        memset(mask.data + index * room + real, 0, room - real)
    return mask
