#ifndef INTEROP_COPY_H
#define INTEROP_COPY_H

#include "cast.h"

/* Writes a non-empty strided tensor to `out` in C order. Strides are in bytes and nothing need be
 * aligned. If `swap` is not 0, every group of that many bytes is reversed. */
void strided_copy(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides,
                  int itemsize, int swap, int threads);
/* The same with a cast. Returns 1 if `cast_items` declined a value. */
int strided_cast(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides, Cast cast,
                 int swap, int threads);
/* Writes `count` runs of as many bytes each, one after another. */
void gather_rows(char *out, const char *const *rows, int64_t count, int64_t bytes, int threads);

#endif
