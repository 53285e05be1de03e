# Copies the tensors of a batch's items, as they arrive, to the rows that they will have in the batch.


@cython.final
cdef class Column:
    cdef Buffer block
    cdef int64_t filled
    cdef object home  # the Request for the framework of its first tensor, if that has one

    cdef bint fits(self, Buffer values) noexcept:
        cdef Buffer block = self.block
        return (self.filled < block.dims[0] and values.number == block.number and values.rank == block.rank - 1
                and memcmp(values.dims, block.dims + 1, values.rank * sizeof(int64_t)) == 0)


@cython.final
@cython.freelist(8)
cdef class Gathered:
    """Stands for a tensor whose values are in a row of a block."""

    cdef Column column
    cdef int64_t index

    @property
    def home(self):
        return self.column.home

    @property
    def values(self):
        return self.column.block.part(self.index, 1, 1)


cdef class Gatherer(Walk):
    """A subclass defines `home_of`, and says what becomes of the leaves that are not plain."""

    cdef int64_t size
    cdef LoadedBackend target  # None if each tensor stays in its framework
    cdef dict columns  # by the tensor's place in its item
    cdef Py_ssize_t place

    def __init__(self, int64_t size, LoadedBackend target):
        self.size, self.target, self.columns = size, target, {}

    def take(self, item):
        """What stands for `item`, and cannot be changed through it."""
        self.place = 0
        return self.start(item, True, False)

    cpdef bint stays_in_graph(self, x, LoadedBackend source) except -1:
        return (self.target is None or self.target is source) and source.has_in_graph((x,))

    cdef object step(self, node):
        if is_plain_value(node):
            return node
        cdef LoadedBackend source = backends_by_type.get(type(node))
        cdef Buffer values = None
        if source is not None and not source.is_immutable and not self.stays_in_graph(node, source):
            try:
                values = source.read_quickly(node)
            except Exception:  # which the other way meets too, and explains
                pass
        row = None if values is None else self.gather(node, source, values)
        return self.expand(node) if row is None else row

    cpdef Gathered gather(self, x, LoadedBackend source, Buffer values):
        """None if it is not on the host, or is unlike the others in its place."""
        if values.place.type != DL_CPU or values.place.id != 0:
            return None
        self.place += 1
        if self.place not in self.columns:
            self.columns[self.place] = self.new_column(x, source, values)
        cdef Column column = self.columns[self.place]
        if column is None or not column.fits(values):
            return None
        write_values(values, column.block.data + column.filled * values.nbytes)
        cdef Gathered row = Gathered.__new__(Gathered)
        row.column, row.index = column, column.filled
        column.filled += 1
        return row

    cdef Column new_column(self, x, LoadedBackend source, Buffer values):
        cdef Column column = Column.__new__(Column)
        try:
            column.block = allocate((self.size, *values.shape), values.dtype)
        except MemoryError:  # a size that stands for "all of them"
            return None
        column.block.exact_booleans, column.home = True, self.home_of(x, source)
        return column


def joined_in_place(list items not None):
    """The batch, if these are all the rows of one block. It would keep the whole block, so they fill half."""
    if type(items[0]) is not Gathered:
        return None
    cdef Column column = (<Gathered>items[0]).column
    if not column.block.dims[0] // 2 <= column.filled == len(items):
        return None
    for index, item in enumerate(items):
        if type(item) is not Gathered or (<Gathered>item).column is not column or (<Gathered>item).index != index:
            return None
    return column.block.part(0, column.filled, 0)._as_own()
