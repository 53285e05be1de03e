cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, llabs, malloc
from libc.string cimport memcmp, memcpy, memmove, memset

cdef extern from "Python.h":
    """
    #define is_hashable(object) (Py_TYPE(object)->tp_hash != PyObject_HashNotImplemented)
    """
    bint is_hashable(object)
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cdef extern from "compiler.h" nogil:
    bint multiply_overflows(int64_t, int64_t, int64_t*)
    bint add_overflows(int64_t, int64_t, int64_t*)

cdef extern from "gil.h" nogil:
    const bint HAS_GIL
    ctypedef struct Count:
        pass
    ctypedef struct Guard:
        pass
    void set_count(Count*, int)
    int count_down(Count*)
    void enter_guard(Guard*)
    void leave_guard(Guard*)
    bint outlives_reference(PyObject*)

cdef extern from "numpy/arrayobject.h":
    """
    _Static_assert(sizeof(npy_intp) == sizeof(int64_t), "interop needs a 64-bit Python");
    """
    # Steals the reference to `descr`.
    object new_array "PyArray_NewFromDescr"(void* cls, cnp.dtype descr, int ndim, cnp.npy_intp* shape,
                                            cnp.npy_intp* strides, void* data, int flags, void* parent)
    char PyArray_Type

cdef extern from "dlpack.h" nogil:
    ctypedef struct DLVersion:
        uint32_t major, minor
    ctypedef struct DLDevice:
        int32_t type, id
    ctypedef struct DLDataType:
        uint8_t code, bits
        uint16_t lanes
    ctypedef struct DLTensor:
        void* data
        DLDevice device
        int32_t ndim
        DLDataType dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset
    ctypedef struct DLLegacy:
        DLTensor tensor
        void* context
        void (*deleter)(DLLegacy*) noexcept
    ctypedef struct DLVersioned:
        DLVersion version
        void* context
        void (*deleter)(DLVersioned*) noexcept
        uint64_t flags
        DLTensor tensor
    ctypedef struct DLExchange:
        DLVersion version
        DLExchange* older
        int (*export_owned)(void*, DLVersioned**) except -1
        int (*import_owned)(DLVersioned*, void**) except -1
        int (*export_borrowed)(void*, DLTensor*) except -1
    enum: DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_ROCM_HOST, DL_CUDA_MANAGED, DL_OPENCL, DL_VULKAN, DL_METAL, DL_WEBGPU
    enum: DL_READ_ONLY, DL_IS_COPIED

cdef extern from "release.h":
    enum: RELEASE_IF_GIL, RELEASE_TAKING_GIL, RELEASE_LATER
    ctypedef struct Release:
        pass
    void release_init(Release*, void (*)(Release*) noexcept)
    void release_rearm(Release*)
    void release_request(Release*, int mode) nogil
    bint release_holds_gil() nogil
    bint release_enter()
    void release_leave()
    void release_drain()
    void release_close()
    void release_after_fork()

cdef extern from "parallel.h" nogil:
    int threads_to_wake(int64_t nbytes)
    int threads_to_copy(int64_t nbytes)
    long thread_limit()
    void ignore_thread_limit()

cdef extern from "cast.h" nogil:
    ctypedef struct Cast:
        pass
    int NUMBER_TYPE(int code, int size)
    Cast make_cast(int source, int result, bint checked)
    bint cast_exists(Cast)
    bint cast_items(char* out, const char* source, int64_t count, Cast)

cdef extern from "copy.h" nogil:
    bint strided_cast(char* out, const char* source, int ndim, const int64_t* shape,
                      const int64_t* strides, Cast, int swap, int threads)
    void strided_copy(char* out, const char* source, int ndim, const int64_t* shape,
                      const int64_t* strides, int itemsize, int swap, int threads)
    void gather_rows(char* out, const char* const* rows, int64_t count, int64_t nbytes, int threads)

cdef extern from "indices.h" nogil:
    enum: MAX_SPARSE_AXES, OUT_OF_RANGE, OUT_OF_ORDER
    ctypedef struct Indices:
        char* data
        int64_t stride
        int wide
    ctypedef struct Record:
        pass
    ctypedef struct Entries:
        const Indices* axes
        const int* bits
        int ndim
        char* payload
        int payload_size
    int scan_coo(const Indices*, const int64_t* shape, int ndim, int64_t count, int threads)
    bint pointers_rise(Indices pointers, int64_t rows)
    int scan_csr(Indices pointers, int64_t rows, Indices columns, int64_t width, int threads)
    void expand_csr(Indices pointers, int64_t rows, Indices columns, Indices, Indices, int threads)
    int64_t sort_entries(Record*, Entries, int64_t count, int threads)
    void unpack_records(const Record*, int64_t count, Entries, int64_t* slots, char* repeats, int threads)
