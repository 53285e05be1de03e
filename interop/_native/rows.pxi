# Joining and splitting plain tensors on the host. Anything else is done item by item in _batching.


cdef bint is_any_in_graph(list items, Request request) except -1:
    if request.target.in_graph is None:
        return False
    own = [tensor for tensor in items if backends_by_type.get(type(tensor)) is request.target]
    return own and request.target.in_graph(own)


cdef inline Buffer read_item(tensor):
    """Host memory that is only to be copied from, or None."""
    cdef Buffer item
    source = backends_by_type.get(type(tensor))
    try:
        if source is not None:
            item = (<LoadedBackend>source).read_quickly(tensor)
        else:  # an item's tuple is joined position by position
            item = None if type(tensor) is tuple else buffer_of_numbers(tensor)
    except Exception:  # which the other way meets too, and explains
        return None
    return None if item is None or item.place.type != DL_CPU or item.place.id != 0 else item


def join_plainly(list items not None, Request request not None):
    """Stacks numbers, or tensors of one shape and dtype. None if they are not that plain."""
    cdef Buffer joined = None, first = None, item
    cdef Py_ssize_t index, count = len(items)
    cdef int number = -1
    if type(items[0]) in (bool, int, float):
        joined = buffer_of_numbers(items)
        return None if joined is None else request.adopt(items[0], joined, joined.number)
    if is_any_in_graph(items, request):
        return None
    for index in range(count):
        item = read_item(items[index])
        if item is None:
            return None
        if first is None:
            first, number = item, request.result_dtype(item)
            if number < 0:
                return None
            joined = own_memory((count, *first.shape), number)
        elif (item.number != first.number or item.rank != first.rank
              or memcmp(item.dims, first.dims, first.rank * sizeof(int64_t))):
            return None
        if not write_as(item, joined.data + index * (joined.nbytes // count), number, request.number < 0):
            return None
    return request.adopt(items[0], joined, first.number)


def split_plainly(Buffer buffer not None, Request request not None):
    """Every row, shared where the target can. None if they are not that plain."""
    cdef list rows = []
    cdef int64_t index
    for index in range(buffer.dims[0] if buffer.rank else 0):
        row = request.deliver(None, buffer.part(index, 1, 1))
        if row is None:
            return None
        rows.append(request.committed(row) if request.commit else row)
    return rows
