# Joining and splitting plain tensors on the host. Anything else is done item by item in _batching.

cdef enum:
    SHORTEST_WAITING = 2 << 10
    LONGEST_WAITING = 2 << 20


def types_among(list items not None):
    cdef set found = set()
    latest = None
    for item in items:
        if type(item) is not latest:
            latest = type(item)
            found.add(latest)
    return found


cdef bint is_any_in_graph(list items, Request request) except -1:
    if request.target.in_graph is None:
        return False
    cdef list own = []
    cls, is_own = None, False
    for tensor in items:
        if type(tensor) is not cls:
            cls, is_own = type(tensor), backends_by_type.get(type(tensor)) is request.target
        if is_own:
            own.append(tensor)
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


cdef int write_rows(list rows, char* out) except -1:
    """Copies compact Buffers of one size, one after the other, and empties the list."""
    cdef const char* starts[ROWS_AT_ONCE]
    cdef int64_t count = len(rows), nbytes = (<Buffer>rows[0]).nbytes
    cdef int threads = copy_thread_count(count * nbytes), index
    for index in range(count):
        starts[index] = (<Buffer>rows[index]).data
    if nbytes > KEEP_GIL_BYTES:
        with nogil:
            gather_rows(out, starts, count, nbytes, threads)
    else:
        gather_rows(out, starts, count, nbytes, threads)
    rows.clear()
    return 0


cpdef join_plainly(list items, Request request):
    """Stacks numbers, or tensors of one shape and dtype. None if they are not that plain."""
    cdef Buffer joined, first, item
    cdef Py_ssize_t index, count = len(items)
    cdef int number
    cdef int64_t step
    cdef list waiting = []  # rows that are too short to share among threads, and are shared out together
    if type(items[0]) in (bool, int, float):
        joined = buffer_of_numbers(items)
        return None if joined is None else request.adopt(items[0], joined, joined.number)
    if is_any_in_graph(items, request):
        return None
    first = read_item(items[0])
    if first is None or (number := request.result_dtype(first)) < 0:
        return None
    source = backends_by_type.get(type(items[0])) if number == first.number else None  # a cast joins the copy below
    if source is not None and (joined := (<LoadedBackend>source).stack_quickly(items)) is not None:
        return request.adopt(items[0], joined, number)
    joined = own_memory((count, *first.shape), number)
    step = joined.nbytes // count
    for index in range(count):
        item = read_item(items[index]) if index else first
        if (item is None or item.number != first.number or item.rank != first.rank
                or memcmp(item.dims, first.dims, first.rank * sizeof(int64_t))):
            return None
        is_waiting = (SHORTEST_WAITING <= step <= LONGEST_WAITING and item.number == number != BOOL and item.compact
                      and not item.swapped)
        if waiting and (len(waiting) == ROWS_AT_ONCE or not is_waiting):
            write_rows(waiting, joined.data + (index - len(waiting)) * step)
        if is_waiting:
            waiting.append(item)
        elif not write_as(item, joined.data + index * step, number, request.number < 0):
            return None
    if waiting:
        write_rows(waiting, joined.data + (count - len(waiting)) * step)
    return request.adopt(items[0], joined, first.number)


def join_fields(list items not None, Request request not None):
    """Stacks dicts that hold only such tensors and numbers, key by key. None if they are not that plain."""
    cdef dict first = items[0], joined = {}
    for value in first.values():
        if type(value) not in (bool, int, float) and type(value) not in backends_by_type:
            return None
    for item in items:
        if type(item) is not dict or len(<dict>item) != len(first):
            return None
    try:
        for key in first:
            joined[key] = column = join_plainly([(<dict>item)[key] for item in items], request)
            if column is None:
                return None
    except (KeyError, InteropError):  # which the other way meets too, and explains
        return None
    return joined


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
