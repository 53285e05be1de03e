# The arguments of a call, and the path that a dense tensor on the host takes. Anything else goes to the planner.


@cython.final
@cython.no_gc
cdef class MemoryKey:
    """A dictionary key that is equal for Buffers showing the same memory in the same way."""

    cdef Buffer buffer  # held, so that its address cannot be reused while the key lives

    def __cinit__(self, Buffer buffer not None):
        self.buffer = buffer

    def __hash__(self):
        cdef Buffer buffer = self.buffer
        cdef uint64_t mixed = <uintptr_t>buffer.data + buffer.number
        cdef int index
        if buffer.nbytes == 0:  # which is equal to no other
            return <Py_ssize_t>(<uintptr_t><PyObject*>self >> 4)
        for index in range(2 * buffer.rank):
            mixed = (mixed ^ mixed >> 29) * 0x9E3779B97F4A7C15ULL + <uint64_t>buffer.dims[index]
        return <Py_ssize_t>((mixed ^ mixed >> 29) & 0x7FFFFFFFFFFFFFFFULL)

    def __eq__(self, MemoryKey other not None):
        cdef Buffer a = self.buffer, b = other.buffer
        return (a.data == b.data and a.handle == b.handle and a.nbytes != 0 and a.number == b.number
                and a.rank == b.rank and a.swapped == b.swapped and a.place.type == b.place.type
                and a.place.id == b.place.id and memcmp(a.dims, b.dims, 2 * a.rank * sizeof(int64_t)) == 0)


@cython.final
@cython.freelist(8)
@cython.no_gc
cdef class Request:
    """The checked arguments of one call. It never changes, so calls can share one."""

    cdef readonly LoadedBackend target
    cdef readonly object dtype, device, layout, copy
    cdef readonly object placement  # how the result is to be sharded, which goes before `device`
    cdef readonly bint commit  # the result is to be bound to its device
    cdef readonly dict copies  # by memory, within a container; None outside one
    cdef readonly object pad  # the fill value for a ragged tensor, or None
    cdef readonly bint numbers  # those inside a container are tensors too
    cdef int number  # of the dtype, or -1
    cdef bint stays_plain  # a dense tensor on the host would stay one

    def __init__(self, LoadedBackend target not None, *, dtype=None, device=None, layout=None, copy=None,
                 bint commit=False, placement=None):
        self.target, self.dtype, self.device, self.layout = target, dtype, device, layout
        self.copy, self.commit, self.placement = copy, commit, placement
        self.derive()

    cdef int derive(self) except -1:
        self.number = -1 if self.dtype is None else dtype_by_name(self.dtype)
        self.stays_plain = (self.target.on_host and (self.device is None or self.device == "cpu")
                            and (self.layout is None or self.layout == "dense") and self.placement is None)
        return 0

    cdef Request twin(self):
        cdef Request other = Request.__new__(Request)
        other.target, other.dtype, other.device, other.layout = self.target, self.dtype, self.device, self.layout
        other.copy, other.commit, other.copies = self.copy, self.commit, self.copies
        other.number, other.stays_plain, other.placement = self.number, self.stays_plain, self.placement
        other.pad, other.numbers = self.pad, self.numbers
        return other

    def replace(self, **changes):
        """A Request that differs in these fields."""
        cdef Request other = self.twin()
        other.target = changes.get("target", self.target)
        other.dtype, other.device = changes.get("dtype", self.dtype), changes.get("device", self.device)
        other.copy, other.commit = changes.get("copy", self.copy), changes.get("commit", self.commit)
        other.placement = changes.get("placement", self.placement)
        other.pad, other.numbers = changes.get("pad", self.pad), changes.get("numbers", self.numbers)
        other.copies = changes.get("copies", self.copies)
        other.derive()
        return other

    cpdef Request for_leaf(self, x, dtype_of):
        """In a container, a dtype applies only to the leaves of its own kind."""
        return self if self.number < 0 else self.for_dtype(dtype_of(x))

    cdef Request for_dtype(self, name):
        if (KINDS.get(name) or dtypes.kind_of(name)) == KINDS[self.dtype]:
            return self
        cdef Request other = self.twin()
        other.dtype, other.number = None, -1
        return other

    cpdef object convert(self, x, LoadedBackend source):
        """Converts one tensor of the backend `source`."""
        cdef LoadedBackend target = self.target
        try:
            result = self.convert_plainly(x, source)
            if result is not x and type(result) is not Ragged and (self.commit or (source is target and target.is_committed(x))):
                return self.committed(result)
            return result
        except (InteropError, Warning):
            raise
        except Exception as error:
            raise errors.conversion_failed(x, target.name, error) from error

    def leaves_alone(self, x, LoadedBackend source, target):
        """Whether `target` is a namespace, and `x` an array of its own that is not numeric and need not change.

        Code for the Array API moves all of its inputs, and some of them are labels.
        """
        return (source is self.target and hasattr(target, "asarray") and not source.adapter.is_numeric(x)
                and self.dtype is None and self.layout is None and not self.copy
                and (self.device is None or source.adapter.is_on(x, self.device)))

    cdef object committed(self, result):
        bound = self.target.commit(result)
        if bound is result or self.copies is None:
            return bound
        # Tied tensors stay one object. The entry holds `result`, so that its id is not reused.
        return self.copies.setdefault(id(result), (result, bound))[1]

    cdef bint is_met_by(self, x) except -1:
        """A quick yes if the target's own tensor `x` is what was asked for."""
        cdef LoadedBackend target = self.target
        return (self.copy is not True and (self.layout is None or self.layout == "dense") and target.dtypes
                and self.placement is None and not target.has_other_dtype(x, self.dtype) and target.is_plain(x)
                and (self.dtype is None or self.dtype == target.dtype_of(x))
                and (self.device is None or target.adapter.is_on(x, self.device)))

    cdef object convert_plainly(self, x, LoadedBackend source):
        cdef LoadedBackend target = self.target
        if source is target and self.is_met_by(x):
            return x
        if not self.stays_plain:
            return upcalls().run_plan(x, source, self, None)
        if source is not target:
            if self.copy is not False and (self.copy is True or source.has_other_dtype(x, self.dtype)):
                if (result := self.deliver_read(x, source)) is not None:
                    return result
            exported = source.export(x, target, self.copy is False)
        else:
            # The planner returns some tensors as they are, and leaves others to the framework's own calls.
            is_new = self.copy is True or self.number >= 0
            exported = source.read_quickly(x) if is_new and not source.has_in_graph((x,)) else None
            if exported is None or not self.is_ours_to_make((<Buffer>exported).number):
                return upcalls().run_plan(x, source, self, None)
            if source.is_immutable:  # which is all that a copy needs to know
                source.name_writer(<Buffer>exported, x)
        result = self.deliver(x, <Buffer>exported) if type(exported) is Buffer else None
        return upcalls().run_plan(x, source, self, exported) if result is None else result

    cdef object deliver_read(self, x, LoadedBackend source):
        """Memory that is sure to be copied need not be readied for sharing. None if it is not that plain."""
        cdef Buffer buffer = source.read_quickly(x)
        if buffer is None or (self.copy is not True and buffer.number == self.number):
            return None
        source.name_writer(buffer, x)
        return self.deliver(x, buffer)

    cdef inline bint is_ours_to_make(self, int number) except -1:
        """For a copy or a cast within one framework, of a tensor that has this dtype."""
        if self.number < 0 or self.number == number:
            return self.copy is True
        return not (rounding_varies(number, self.number)
                    and self.target.own_calls.can_cast(DTYPE_NAMES[number], self.dtype))

    cdef int result_dtype(self, Buffer buffer) except -2:
        """-1 if this is not a plain case."""
        cdef LoadedBackend target = self.target
        cdef int number = buffer.number if self.number < 0 else self.number
        if (buffer.place.type != DL_CPU or buffer.place.id != 0 or buffer.rank > target.max_rank
                or not (target.dtypes & ~target.packed) >> number & 1 or not self.stays_plain):
            return -1
        if target.narrowed >> number & 1 and target.adapter.narrowing() is not None:
            return NARROWER[number] if self.number < 0 else -1
        return number

    cdef inline int find_reason(self, Buffer buffer, int number, bint moves) except -1:
        """The one decision between sharing and copying, for a result of the dtype `number`."""
        if self.copy is True:
            return ASKED
        if buffer._copied:
            return PRODUCER_COPY
        if number != buffer.number:
            return NARROWED if self.number < 0 else CAST
        return MOVED if moves else self.target.find_obstacle(buffer, self.copy is False)

    cdef inline bint can_share(self, Buffer buffer, int number) except -1:
        return number >= 0 and self.find_reason(buffer, number, False) == CLEAR

    def reason_to_copy(self, Buffer buffer not None, dtype, bint moves):
        """The name of the reason, or None if the memory is shared. `moves` is for another device."""
        return REASONS[self.find_reason(buffer, dtype_by_name(dtype), moves)]

    def shares(self, Buffer buffer not None):
        """A quick yes if this memory would be shared, unless the target's review forbids it."""
        return self.can_share(buffer, self.result_dtype(buffer))

    cpdef object deliver(self, x, Buffer buffer):
        """The result, or None if the planner has to decide."""
        cdef int number = self.result_dtype(buffer)
        if self.can_share(buffer, number):
            shorten_chain(buffer, x)
            return self.target.take(self.target.prepare(buffer, self.copy is False), False)
        if number < 0 or self.copy is False or buffer._copied:
            return None
        key = self.tie_key(buffer)
        if key is None:
            return self.deliver_copy(buffer, number)
        result = self.copies.get(key)
        if result is None:
            result = self.deliver_copy(buffer, number)
            if result is not None:
                self.copies[key] = result
        return result

    cpdef bint separates_values(self):
        """Whether one value under two names has to become two tensors."""
        return self.copy is True or not self.target.is_immutable

    cpdef MemoryKey tie_key(self, Buffer buffer):
        """What the leaves of a container that are to get one copy have in common. None if it gets its own."""
        if self.copies is None or (buffer._is_value() and self.separates_values()):
            return None
        return MemoryKey(buffer)

    cdef object deliver_copy(self, Buffer buffer, int number):
        if number == buffer.number:
            return self.target.take_copy(buffer, False)
        return self.deliver_made(copy_as(buffer, number, self.number < 0), buffer.number)

    cdef object deliver_made(self, Buffer made, int original):
        """Hands over new memory, which has its final dtype. None stays None."""
        result = None if made is None else self.target.take(self.target.prepare(made), False)
        if result is not None and made.number != original and self.number < 0 and made.nbytes:
            upcalls().note_narrowing(DTYPE_NAMES[original], self.target)
        return result

    cdef object deliver_view(self, x, viewer):
        """For an object of no backend, whose memory `viewer` may give. None if the planner has to decide."""
        if self.number >= 0 or self.commit or not self.stays_plain:
            return None
        try:
            buffer = viewer(x)
            return None if buffer is None else self.deliver(x, buffer)
        except (InteropError, Warning):
            raise
        except Exception as error:
            raise errors.conversion_failed(x, self.target.name, error) from error

    cdef object adopt(self, x, Buffer made, int original):
        """Converts new memory that holds the values of `x`, once of the dtype `original`, or gives None."""
        cdef int number = self.result_dtype(made)
        if number < 0 or self.copy is False:
            return None
        try:
            made = made if number == made.number else copy_as(made, number, self.number < 0)
            result = self.deliver_made(made, original)
            return self.committed(result) if result is not None and self.commit else result
        except (InteropError, Warning):
            raise
        except Exception as error:
            raise errors.conversion_failed(x, self.target.name, error) from error
