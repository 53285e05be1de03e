/* Transposes one tile: out[row][column] = in[column][row], where `in` is contiguous along rows. */
#ifndef INTEROP_TRANSPOSE_H
#define INTEROP_TRANSPOSE_H

#include <string.h>

#include "parallel.h"

#define LINE 64

#if defined(WITH_MSVC) && defined(WITH_AVX2)
#define HAVE_VECTORS 1
typedef __m128i Bytes;
#define prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T1)
#define ZIP(half) \
    (size == 1 ? half##8(a, b) : size == 2 ? half##16(a, b) : size == 4 ? half##32(a, b) : half##64(a, b))

ALWAYS_INLINE Bytes zip_low(Bytes a, Bytes b, int size) { return ZIP(_mm_unpacklo_epi); }
ALWAYS_INLINE Bytes zip_high(Bytes a, Bytes b, int size) { return ZIP(_mm_unpackhi_epi); }

#elif defined(__has_builtin) && !defined(INTEROP_NO_SIMD)
#if __has_builtin(__builtin_shufflevector)
#define HAVE_VECTORS 1
/* The compiler's own vectors become SSE2 on x86-64 and NEON on Arm. */
typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef uint16_t Shorts __attribute__((vector_size(16)));
typedef uint32_t Words __attribute__((vector_size(16)));
typedef uint64_t Longs __attribute__((vector_size(16)));
#define prefetch(address) __builtin_prefetch((void *)(address), 0, 2)
#define PICK(Type, a, b, ...) (Bytes) __builtin_shufflevector((Type)(a), (Type)(b), __VA_ARGS__)

ALWAYS_INLINE Bytes zip_low(Bytes a, Bytes b, int size) {
    if (size == 1) return PICK(Bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    if (size == 2) return PICK(Shorts, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    if (size == 4) return PICK(Words, a, b, 0, 4, 1, 5);
    return PICK(Longs, a, b, 0, 2);
}

ALWAYS_INLINE Bytes zip_high(Bytes a, Bytes b, int size) {
    if (size == 1)
        return PICK(Bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    if (size == 2) return PICK(Shorts, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    if (size == 4) return PICK(Words, a, b, 2, 6, 3, 7);
    return PICK(Longs, a, b, 1, 3);
}
#endif
#endif

#ifndef HAVE_VECTORS
#define prefetch(address) ((void)(address))
#else
/* Interleaving the halves of n vectors log2(n) times transposes an n × n square. */
ALWAYS_INLINE void transpose_square(char *out, int64_t out_stride, const char *in, int64_t in_stride,
                                    int size) {
    const int n = 16 / size;
    Bytes lines[16], mixed[16];
    UNROLL(16)
    for (int i = 0; i < n; i++) memcpy(&lines[i], in + i * in_stride, 16);
    UNROLL(4)
    for (int round = 1; round < n; round *= 2) {
        UNROLL(8)
        for (int i = 0; i < n / 2; i++) {
            mixed[2 * i] = zip_low(lines[i], lines[i + n / 2], size);
            mixed[2 * i + 1] = zip_high(lines[i], lines[i + n / 2], size);
        }
        UNROLL(16)
        for (int i = 0; i < n; i++) lines[i] = mixed[i];
    }
    UNROLL(16)
    for (int i = 0; i < n; i++) memcpy(out + i * out_stride, &lines[i], 16);
}
#endif

/* Any strides, one item at a time, with the longer side innermost. */
ALWAYS_INLINE void move_items(char *restrict out, int64_t out_stride, const char *restrict in,
                              int64_t row_stride, int64_t column_stride, int64_t rows,
                              int64_t columns, int64_t size) {
    if (columns >= rows) {
        for (int64_t r = 0; r < rows; r++)
            UNROLL(4)
            for (int64_t c = 0; c < columns; c++)
                memcpy(out + r * out_stride + c * size, in + r * row_stride + c * column_stride, size);
    } else {
        for (int64_t c = 0; c < columns; c++)
            UNROLL(4)
            for (int64_t r = 0; r < rows; r++)
                memcpy(out + r * out_stride + c * size, in + r * row_stride + c * column_stride, size);
    }
}

/* A few channels are too narrow for a square. With their count constant, these loops vectorise. */
ALWAYS_INLINE void interleave(char *restrict out, const char *restrict in, int64_t in_stride, int64_t rows,
                              int channels, int size) {
    for (int64_t r = 0; r < rows; r++)
        for (int c = 0; c < channels; c++)
            memcpy(out + (r * channels + c) * size, in + c * in_stride + r * size, size);
}

ALWAYS_INLINE void deinterleave(char *restrict out, int64_t out_stride, const char *restrict in,
                                int64_t columns, int channels, int size) {
    INDEPENDENT_ITERATIONS
    for (int64_t c = 0; c < columns; c++)
        for (int r = 0; r < channels; r++)
            memcpy(out + r * out_stride + c * size, in + (c * channels + r) * size, size);
}

/* Returns whether the tile was of a kind that it handles. */
ALWAYS_INLINE int transpose_channels(char *out, int64_t out_stride, const char *in, int64_t in_stride,
                                     int64_t rows, int64_t columns, int size) {
#define TRY(channels)                                                         \
    if (columns == channels && out_stride == channels * size)                 \
        return interleave(out, in, in_stride, rows, channels, size), 1;       \
    if (rows == channels && in_stride == channels * size)                     \
        return deinterleave(out, out_stride, in, columns, channels, size), 1;
    TRY(2) TRY(3) TRY(4)
#undef TRY
    return 0;
}

ALWAYS_INLINE void transpose_block(char *out, int64_t out_stride, const char *in, int64_t in_stride,
                                   int64_t rows, int64_t columns, int size) {
    int64_t done_rows = 0, done_columns = 0;
#ifdef HAVE_VECTORS
    const int n = 16 / size;
    done_rows = rows - rows % n;
    done_columns = columns - columns % n;
    for (int64_t c = 0; c < done_columns; c += n)
        for (int64_t r = 0; r < done_rows; r += n)
            transpose_square(out + r * out_stride + c * size, out_stride, in + c * in_stride + r * size, in_stride, size);
#endif
    move_items(out + done_columns * size, out_stride, in + done_columns * in_stride, size, in_stride,
               done_rows, columns - done_columns, size);
    move_items(out + done_rows * out_stride, out_stride, in + done_rows * size, size, in_stride,
               rows - done_rows, columns, size);
}

/* Rows a power of two apart evict each other from the cache. So this goes in squares of one cache line a side,
 * which read and write each line once and whole. */
ALWAYS_INLINE void transpose_tile(char *out, int64_t out_stride, const char *in, int64_t in_stride,
                                  int64_t rows, int64_t columns, int size) {
    const int n = LINE / size;
    const int64_t done_rows = rows - rows % n, done_columns = columns - columns % n;
    _Alignas(LINE) char square[LINE * LINE];
    for (int64_t c = 0; c < done_columns; c += n)
        for (int64_t r = 0; r < done_rows; r += n) {
            const char *corner = in + c * in_stride + r * size;
            /* The hardware cannot foresee a jump to the next lines of input. */
            for (int i = 0; i < n; i++) prefetch((uintptr_t)corner + (n + i) * in_stride);
            transpose_block(square, LINE, corner, in_stride, n, n, size);
            for (int i = 0; i < n; i++) memcpy(out + (r + i) * out_stride + c * size, square + i * LINE, LINE);
        }
    transpose_block(out + done_columns * size, out_stride, in + done_columns * in_stride, in_stride, done_rows,
                    columns - done_columns, size);
    transpose_block(out + done_rows * out_stride, out_stride, in + done_rows * size, in_stride, rows - done_rows,
                    columns, size);
}

#endif
