# Taking DLPack tensors from producers, and giving them back.

cdef enum:
    MAX_RANK = 255

cdef struct Return:
    Release release
    DLLegacy* legacy
    DLVersioned* versioned
    PyObject* owner


cdef object malformed(str problem):
    return InteropBufferError(
        f"The producer's tensor is malformed: {problem}.", "Report this to the library that made it."
    )


cdef inline bint has_handles(DLDevice place) noexcept:
    return place.type in (DL_OPENCL, DL_VULKAN, DL_METAL, DL_WEBGPU)


cdef Buffer buffer_of_tensor(DLTensor* tensor):
    """Reads and checks the description. The caller sets the owner."""
    if not 0 <= tensor.ndim <= MAX_RANK:
        raise malformed(f"its rank is {tensor.ndim}")
    if tensor.ndim and tensor.shape == NULL:
        raise malformed("it has no shape")
    cdef int rank = tensor.ndim, axis
    cdef Buffer buffer = new_buffer(rank, dtype_by_dlpack(tensor.dtype), <char*>tensor.data)
    for axis in range(rank):
        buffer.dims[axis] = tensor.shape[axis]
        if tensor.strides != NULL and tensor.shape[axis] > 1:
            if multiply_overflows(tensor.strides[axis], buffer.size, &buffer.dims[rank + axis]):
                raise malformed(f"it has a stride of {tensor.strides[axis]}")
    buffer.measure(tensor.strides != NULL)
    buffer.require_memory()
    buffer.data = <char*>(<uintptr_t>tensor.data + tensor.byte_offset)
    if has_handles(tensor.device):
        buffer.handle = <char*>tensor.data
    if tensor.device.type == DL_CUDA_MANAGED:
        buffer.place = DLDevice(DL_CUDA, tensor.device.id)
    elif tensor.device.type != DL_CUDA_HOST and tensor.device.type != DL_ROCM_HOST:
        buffer.place = tensor.device
        if buffer.place.type == DL_CPU and buffer.place.id < 0:
            buffer.place.id = 0
    return buffer


cdef Buffer buffer_of_versioned(DLVersioned* managed):
    if managed.version.major != 1:
        raise InteropBufferError(
            f"The producer exported DLPack version {managed.version.major}.{managed.version.minor}, and "
            "interop reads version 1.",
            "Upgrade interop, or convert through NumPy.",
        )
    cdef Buffer buffer = buffer_of_tensor(&managed.tensor)
    buffer.readonly = managed.flags & DL_READ_ONLY
    buffer._copied = managed.flags & DL_IS_COPIED
    buffer.writer = INTEROP if buffer._copied else ANYONE
    buffer.versioned = managed
    return buffer


cdef Buffer buffer_of_capsule(capsule):
    cdef Buffer buffer
    cdef DLLegacy* legacy
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        buffer = buffer_of_versioned(<DLVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned"))
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    elif PyCapsule_IsValid(capsule, "dltensor"):
        legacy = <DLLegacy*>PyCapsule_GetPointer(capsule, "dltensor")
        buffer = buffer_of_tensor(&legacy.tensor)
        buffer.legacy = legacy
        PyCapsule_SetName(capsule, "used_dltensor")
    elif PyCapsule_IsValid(capsule, "used_dltensor") or PyCapsule_IsValid(capsule, "used_dltensor_versioned"):
        raise InteropBufferError(
            "The DLPack capsule was already consumed, and a capsule works only once.",
            "Make __dlpack__ return a new one at each call.",
        )
    else:
        raise malformed(f"__dlpack__ gave {capsule!r:.80}, which is not a DLPack capsule")
    return buffer


cdef void call_deleter(DLLegacy* legacy, DLVersioned* versioned) noexcept:
    if legacy != NULL and legacy.deleter != NULL:
        legacy.deleter(legacy)
    if versioned != NULL and versioned.deleter != NULL:
        versioned.deleter(versioned)


cdef void finish_return(Release* release) noexcept:
    call_deleter((<Return*>release).legacy, (<Return*>release).versioned)
    Py_XDECREF((<Return*>release).owner)
    free(release)


cdef void drop_owner(Buffer buffer) noexcept:
    """Lets go of whatever keeps the memory alive, through the queue where it is unsafe to do so now."""
    cdef DLLegacy* legacy = buffer.legacy
    cdef DLVersioned* versioned = buffer.versioned
    cdef Return* later = NULL
    if legacy == NULL and versioned == NULL and outlives_reference(<PyObject*>buffer.owner):
        buffer.owner = None  # which frees nothing
        return
    cdef bint entered = release_enter()
    buffer.legacy, buffer.versioned = NULL, NULL
    # Only a tensor that we imported by a claim could re-enter the consumer's lock as it dies.
    if not entered or (buffer.release_later and claimed_addresses):
        later = <Return*>malloc(sizeof(Return))
    if later == NULL:
        call_deleter(legacy, versioned)
        buffer.owner = None
    else:
        later.legacy, later.versioned, later.owner = legacy, versioned, <PyObject*>buffer.owner
        Py_INCREF(buffer.owner)
        buffer.owner = None
        release_init(&later.release, finish_return)
        release_request(&later.release, RELEASE_LATER)
    if entered:
        release_leave()
