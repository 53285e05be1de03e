# The fields of an exported dense tensor. _convert/exported.py adds what can be done with one.


cdef class DenseFields:
    cdef readonly object tensor, form
    cdef readonly LoadedBackend source
    cdef readonly Buffer buffer  # None if the form is Deferred
    cdef readonly object spec  # whichever of the two has the shape, the dtype and the device

    def __init__(self, tensor, LoadedBackend source not None, form):
        self.tensor, self.source, self.form = tensor, source, form
        self.buffer = form if type(form) is Buffer else None
        self.spec = form.spec if self.buffer is None else form

    @classmethod
    def quickly(cls, x):
        """For a tensor of a known type that its backend's shortcut exports. Else None."""
        cdef LoadedBackend source = backends_by_type.get(type(x))
        cdef Buffer buffer = None if source is None else source.export_quickly(x)
        return None if buffer is None else cls(x, source, buffer)

    @property
    def writer(self):
        """Who may write it: "anyone", "autograd", "nobody", or "interop" if we make it and still own it."""
        return WRITERS[INTEROP if self.buffer is None else self.buffer.writer]

    @property
    def is_scattered(self):
        return self.buffer is not None and not self.buffer.compact

    def is_contiguous(self, dtype):
        """Whether it is in memory, in C order, and has this dtype."""
        return self.buffer is not None and self.buffer.compact and DTYPE_NAMES[self.buffer.number] == dtype
