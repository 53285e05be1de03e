# The table of interop._base.dtypes as C arrays. A dtype is its position in that table.

cdef tuple DTYPE_NAMES = tuple(dtypes.DLPACK_TYPES)
cdef dict DTYPE_NUMBERS = {name: number for number, name in enumerate(DTYPE_NAMES)}
cdef int BOOL = DTYPE_NUMBERS["bool"], FLOAT32 = DTYPE_NUMBERS["float32"], FLOAT64 = DTYPE_NUMBERS["float64"]
cdef int INT32 = DTYPE_NUMBERS["int32"], INT64 = DTYPE_NUMBERS["int64"]
cdef list numpy_dtypes = [None] * len(DTYPE_NAMES)
cdef dict numbers_by_scalar_type = {}
cdef DLDataType DLPACK_TYPES[64]
cdef int NUMBERS_BY_DLPACK[16][17]  # by code and byte count
cdef int NUMBERS_BY_TYPE_NUM[32]
cdef int NARROWER[64]
cdef uint64_t FLOATING = dtype_set(dtypes.FLOATING_DTYPES)
cdef dict KINDS = {name: dtypes.kind_of(name) for name in DTYPE_NAMES}


cdef int fill_dtype_tables() except -1:
    memset(NUMBERS_BY_DLPACK, -1, sizeof(NUMBERS_BY_DLPACK))
    memset(NUMBERS_BY_TYPE_NUM, -1, sizeof(NUMBERS_BY_TYPE_NUM))
    for number, (code, bits) in enumerate(dtypes.DLPACK_TYPES.values()):
        DLPACK_TYPES[number] = DLDataType(code, bits, 1)
        if bits >= 8:
            NUMBERS_BY_DLPACK[code][bits // 8] = number
        NARROWER[number] = DTYPE_NUMBERS.get(dtypes.NARROWER.get(DTYPE_NAMES[number]), number)
    for letter in "?bBhHiIlLqQefdFD":
        builtin = np.dtype(letter)
        NUMBERS_BY_TYPE_NUM[builtin.num] = DTYPE_NUMBERS[builtin.name]
    return 0


cdef int dtype_by_name(name) except -1:
    number = DTYPE_NUMBERS.get(name)
    if number is None:
        raise dtypes.dtype_error(name)
    return number


cdef int dtype_by_dlpack(DLDataType given) except -1:
    cdef int number = -1
    if given.lanes == 1 and given.code < 16 and given.bits % 8 == 0 and given.bits <= 128:
        number = NUMBERS_BY_DLPACK[given.code][given.bits // 8]
    if number < 0:
        raise dtypes.dtype_error(f"(DLPack code {given.code}, {given.bits} bits, {given.lanes} lanes)")
    return number


cdef int dtype_by_numpy(cnp.dtype given) except -1:
    if 0 <= given.type_num < 32 and NUMBERS_BY_TYPE_NUM[given.type_num] >= 0:
        return NUMBERS_BY_TYPE_NUM[given.type_num]
    scalar_type = (<object>given).type
    number = numbers_by_scalar_type.get(scalar_type)
    if number is None:
        number = numbers_by_scalar_type[scalar_type] = dtype_by_name((<object>given).name)
    return number


cdef cnp.dtype numpy_dtype(int number):
    if numpy_dtypes[number] is None:
        numpy_dtypes[number] = dtypes.to_numpy(DTYPE_NAMES[number])
    return numpy_dtypes[number]


cdef inline int item_bytes(int number) noexcept:
    return (DLPACK_TYPES[number].bits + 7) // 8


cdef inline bint is_four_bit(int number) noexcept:
    return DLPACK_TYPES[number].bits == 4


cdef inline bint rounding_varies(int source, int result) noexcept:
    cdef int bits = DLPACK_TYPES[result].bits
    return source != result and not is_four_bit(source) and FLOATING >> result & 1 and (
        bits == 8 or (bits == 16 and DLPACK_TYPES[source].bits > 16 and source != FLOAT32))


def frameworks_round_apart(source, result):
    """Whether some frameworks round twice or saturate in this cast, and so give other bits than our kernels."""
    return source in DTYPE_NUMBERS and rounding_varies(dtype_by_name(source), dtype_by_name(result))


cdef uint64_t dtype_set(names) except? 0:
    cdef uint64_t members = 0
    for name in names:
        members |= <uint64_t>1 << dtype_by_name(name)
    return members
