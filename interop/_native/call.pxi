# `to`: it finds the Request for its arguments, and the way for the type of `x`.

cdef enum:
    CACHED_REQUESTS = 1024
    RECENT_CALLS = 64

cdef dict backends_by_name = {}
cdef dict backends_by_type = {}
cdef dict requests = {}
cdef dict known_viewers = {}  # by type, for tables: each gives the memory of one, or None
viewers_by_type = known_viewers
cdef list recent_calls = [None] * RECENT_CALLS


@cython.final
@cython.freelist(8)
@cython.no_gc
cdef class Call:
    """The very objects that a call was given. Comparing those is quicker than hashing them."""

    cdef object target, dtype, device, layout, copy
    cdef Request request


def caches():
    """The tables of targets and tensor types, which the registry fills."""
    return backends_by_name, backends_by_type


cdef inline uint64_t identity(x) noexcept:
    return <uintptr_t><PyObject*>x


cdef inline Request recall_request(target, dtype, device, layout, copy):
    if type(target) is not str and type(target) is not ModuleType:
        return find_request(target, dtype, device, layout, copy)
    cdef uint64_t mixed = identity(target) + 3 * identity(dtype) + 5 * identity(layout) + 7 * identity(copy)
    cdef Py_ssize_t slot = ((mixed + (device is None)) * 0x9E3779B97F4A7C15ULL >> 32) % RECENT_CALLS
    cdef Call call = <Call>recent_calls[slot]
    if (call is not None and call.target is target and call.dtype is dtype and call.device is device
            and call.layout is layout and call.copy is copy):
        return call.request
    call = Call.__new__(Call)
    call.target, call.dtype, call.device, call.layout, call.copy = target, dtype, device, layout, copy
    call.request = find_request(target, dtype, device, layout, copy)
    # What cannot be hashed could change.
    if is_hashable(dtype) and is_hashable(device) and call.request.placement is None:
        recent_calls[slot] = call
    return call.request


cpdef Request find_request(target, dtype=None, device=None, layout=None, copy=None):
    """Reads each combination of arguments once. A tensor counts by its backend and its place."""
    cdef LoadedBackend owner
    if type(target) is str or type(target) is ModuleType:
        key = target
    elif (owner := backends_by_type.get(type(target))) is not None and owner.adapter.sharding_of(target) is None:
        key = owner if device is not None else (owner, owner.adapter.device_of(target), owner.is_committed(target))
    else:
        return upcalls().read_request(target, dtype=dtype, device=device, layout=layout, copy=copy)
    if not (dtype is None and device is None and layout is None and copy is None):
        # With the types, since 1 equals True, and some dtype objects equal numbers.
        key = key, type(dtype), dtype, type(device), device, layout, type(copy), copy
    try:
        request = requests.get(key)
    except TypeError:  # an argument cannot be hashed
        request = key = None
    if request is None:
        request = upcalls().read_request(target, dtype=dtype, device=device, layout=layout, copy=copy)
        if len(requests) >= CACHED_REQUESTS:
            requests.clear()
        if key is not None and request.placement is None:  # an equal mesh may have other process groups
            requests[key] = request
    return <Request>request


def to(x, target, *, dtype=None, device=None, layout=None, copy=None, pad=None, numbers=False):
    """Converts a tensor, or a container of tensors, to another framework. It shares memory where that is safe.

    Args:
        x: A dense, sparse or ragged tensor, another object with DLPack or NumPy's array protocols, a number,
            a nested list or tuple of numbers, or a container of tensors.
        target: A backend's name, its module, or any Array API namespace. A `Spec`, or anything that
            could be `x`, stands for its own backend, device and sharding.
        dtype: A name or any framework's dtype. The default is the source's.
        device: A name such as "cpu", "cuda" or "cuda:1", any framework's own spelling, or a mesh or
            sharding. The default is where the data is, or the host if the target cannot use that device.
        layout: One of "dense", "coo", "csr", "csc" and "bsr". By default dense stays dense, a CSR matrix
            stays CSR where the target has it, and other sparse forms become COO.
        copy: With None it shares where that is safe, with False it shares or raises, and with True it
            always copies.
        pad: A fill value. A ragged tensor then becomes a dense one, with each row padded at its end.
        numbers: Whether the numbers and the lists of numbers inside a container become tensors too.

    Returns:
        A tensor of the target, which is `x` itself if that already is what was asked for. For a container
        it returns a new one of the same kind.

    Raises:
        InteropError: The conversion cannot be done. The message says why, and what to do.

    Example:
        >>> to([[1, 2], [3, 4]], "numpy", dtype="float32")
        array([[1., 2.],
               [3., 4.]], dtype=float32)
    """
    if frames_are_watched():
        return behind_shields(convert_any, (x, target, dtype, device, layout, copy, pad, numbers), {})
    return convert_any(x, target, dtype, device, layout, copy, pad, numbers)


cpdef object convert_any(x, target, dtype, device, layout, copy, pad, numbers):
    release_drain()
    cdef Request request = recall_request(target, dtype, device, layout, copy)
    if pad is not None or numbers is not False:
        request = upcalls().with_options(request, pad, numbers)
    source = backends_by_type.get(type(x))
    try:
        return convert_unowned(x, request) if source is None else request.convert(x, <LoadedBackend>source)
    except InteropError:
        if request.leaves_alone(x, backends_by_type.get(type(x)), target):
            return x
        raise


cdef object convert_unowned(x, Request request):
    if type(x) is dict or type(x) is OrderedDict or (is_row(x) and x and (type(x[0]) is dict or type(x[0]) in backends_by_type)):
        return convert_tree(x, request)
    cdef Buffer made
    if (viewer := known_viewers.get(type(x))) is not None:
        result = request.deliver_view(x, viewer)
    else:
        made = buffer_of_numbers(x)
        result = None if made is None else request.adopt(x, made, made.number)
    return upcalls().convert_other(x, request) if result is None else result


cpdef object convert_tree(x, Request request):
    request = request.twin()
    request.copies = {}
    if type(x) is dict and (fields := convert_fields(x, request)) is not None:
        return fields
    cdef Walk walk = upcalls().converting()
    walk.request = request
    result = walk.start(x, not request.numbers, True)
    if walk.passed:
        walk.warn_of_passed(x, request)
    return result
