/* The DLPack 1.x ABI, declared from https://dmlc.github.io/dlpack/latest/c_api.html. */
#ifndef INTEROP_DLPACK_H
#define INTEROP_DLPACK_H

#include <stdint.h>

typedef struct { uint32_t major, minor; } DLVersion;
typedef struct { int32_t type, id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;

typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape;
    int64_t *strides; /* in items; NULL means C order */
    uint64_t byte_offset;
} DLTensor;

typedef struct DLLegacy {
    DLTensor tensor;
    void *context;
    void (*deleter)(struct DLLegacy *);
} DLLegacy;

typedef struct DLVersioned {
    DLVersion version;
    void *context;
    void (*deleter)(struct DLVersioned *);
    uint64_t flags;
    DLTensor tensor;
} DLVersioned;

/* The C exchange API. Its functions return 0, or -1 with a Python exception set. */
typedef struct DLExchange {
    DLVersion version;
    struct DLExchange *older;
    void *allocate;
    int (*export_owned)(void *object, DLVersioned **out);
    int (*import_owned)(DLVersioned *tensor, void **object);
    int (*export_borrowed)(void *object, DLTensor *out); /* may be NULL */
    void *current_stream;
} DLExchange;

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };
enum { DL_OPENCL = 4, DL_VULKAN = 7, DL_METAL = 8, DL_WEBGPU = 15 }; /* whose `data` is a handle */
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

#endif
