/* The copy is a list of tiles. A tile's columns run along the output's last axis, and its rows along
 * the axis on which the input is densest, so both sides are read and written in whole cache lines. */
#include <stdlib.h>

#include "copy.h"
#include "transpose.h"

#define MAX_AXES 64 /* axes longer than 1; more could not fit in an int64 count */
#define STAGE_BYTES (64 << 10)
#define SWAP_RUN_BYTES (64 << 10)
#define RUN_BYTES (2 << 20)

typedef struct { int64_t extent, in, out; } Axis;

typedef struct {
    char *out;
    const char *in;
    Axis outer[MAX_AXES], rows, columns;
    int outer_count, swap, transposing;
    int64_t size, tile_rows, tile_columns, row_tiles, column_tiles;
} Copy;

#define REVERSE_EACH(Type, reverse)                         \
    for (int64_t i = 0; i < bytes; i += sizeof(Type)) {     \
        Type item;                                          \
        memcpy(&item, data + i, sizeof item);               \
        item = reverse(item);                               \
        memcpy(data + i, &item, sizeof item);               \
    }

static void swap_bytes(char *data, int64_t bytes, int group) {
    if (group == 2) REVERSE_EACH(uint16_t, __builtin_bswap16)
    if (group == 4) REVERSE_EACH(uint32_t, __builtin_bswap32)
    if (group == 8) REVERSE_EACH(uint64_t, __builtin_bswap64)
}

ALWAYS_INLINE void copy_tile_of(const Copy *copy, char *out, const char *in, int64_t rows,
                                int64_t columns, int size) {
    int64_t out_stride = copy->rows.out, width = columns * size;
    if (copy->rows.in != size) {
        move_items(out, out_stride, in, copy->rows.in, copy->columns.in, rows, columns, size);
    } else if (out_stride == width || rows < 16) {
        transpose_tile(out, out_stride, in, copy->columns.in, rows, columns, size);
    } else {
        /* Output rows a power of two apart evict each other, so they are written whole from here. */
        _Alignas(64) char stage[STAGE_BYTES];
        transpose_tile(stage, width, in, copy->columns.in, rows, columns, size);
        for (int64_t r = 0; r < rows; r++) memcpy(out + r * out_stride, stage + r * width, width);
    }
}

static void copy_tile(const Copy *copy, char *out, const char *in, int64_t rows, int64_t columns) {
    int64_t size = copy->size;
    if (copy->columns.in == size) {
        for (int64_t r = 0; r < rows; r++)
            memcpy(out + r * copy->rows.out, in + r * copy->rows.in, columns * size);
    } else if (size == 1) copy_tile_of(copy, out, in, rows, columns, 1);
    else if (size == 2) copy_tile_of(copy, out, in, rows, columns, 2);
    else if (size == 4) copy_tile_of(copy, out, in, rows, columns, 4);
    else if (size == 8) copy_tile_of(copy, out, in, rows, columns, 8);
    else if (size == 16) copy_tile_of(copy, out, in, rows, columns, 16);
    else move_items(out, copy->rows.out, in, copy->rows.in, copy->columns.in, rows, columns, size);
    if (copy->swap)
        for (int64_t r = 0; r < rows; r++)
            swap_bytes(out + r * copy->rows.out, columns * size, copy->swap);
}

static void copy_tiles(void *context, int64_t begin, int64_t end) {
    const Copy *copy = context;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t column = tile % copy->column_tiles * copy->tile_columns;
        int64_t rest = tile / copy->column_tiles;
        int64_t row = rest % copy->row_tiles * copy->tile_rows;
        rest /= copy->row_tiles;
        int64_t in = row * copy->rows.in + column * copy->columns.in;
        int64_t out = row * copy->rows.out + column * copy->size;
        for (int i = copy->outer_count - 1; i >= 0; i--) {
            const Axis *axis = &copy->outer[i];
            in += rest % axis->extent * axis->in;
            out += rest % axis->extent * axis->out;
            rest /= axis->extent;
        }
        copy_tile(copy, copy->out + out, copy->in + in, LESSER(copy->tile_rows, copy->rows.extent - row),
                  LESSER(copy->tile_columns, copy->columns.extent - column));
    }
}

/* Drops axes of length 1 and joins neighbours that the input holds as one. */
static int simplify(Axis *axes, int ndim, const int64_t *shape, const int64_t *strides, int itemsize) {
    int count = 0;
    for (int i = 0; i < ndim; i++) {
        if (shape[i] == 1) continue;
        if (count && axes[count - 1].in == strides[i] * shape[i])
            axes[count - 1] = (Axis){axes[count - 1].extent * shape[i], strides[i], 0};
        else
            axes[count++] = (Axis){shape[i], strides[i], 0};
    }
    if (!count) axes[count++] = (Axis){1, itemsize, 0};
    int64_t step = itemsize;
    for (int i = count - 1; i >= 0; i--) {
        axes[i].out = step;
        step *= axes[i].extent;
    }
    return count;
}

static void choose_axes(Copy *copy, int count) {
    Axis *axes = copy->outer;
    /* A short contiguous run, such as a pixel, moves as one item. */
    if (count > 1 && axes[count - 1].in == copy->size && axes[count - 1].extent * copy->size <= 64)
        copy->size *= axes[--count].extent;
    copy->columns = axes[--count];
    int densest = count - 1;
    int64_t least = llabs(copy->columns.in);
    copy->transposing = 0;
    for (int i = 0; i < count && copy->columns.in != copy->size; i++) {
        if (axes[i].in && llabs(axes[i].in) < least) {
            least = llabs(axes[i].in);
            densest = i;
            copy->transposing = 1;
        }
    }
    copy->rows = (Axis){1, 0, 0};
    if (count) {
        copy->rows = axes[densest];
        memmove(&axes[densest], &axes[densest + 1], (--count - densest) * sizeof(Axis));
    }
    copy->outer_count = count;
}

static void choose_tile(Copy *copy) {
    int64_t size = copy->size, items;
    if (copy->transposing) {
        items = STAGE_BYTES / size;
        int64_t side = size == 1 ? 256 : size <= 4 ? 128 : size <= 16 ? 64 : 32;
        /* When one side is short, as channels are, the other takes the room that it leaves. */
        int64_t rows = LESSER(copy->rows.extent, side);
        copy->tile_columns = LESSER(copy->columns.extent, rows < side ? items / rows / 16 * 16 : side);
    } else {
        int plain = copy->columns.in == size && !copy->swap;
        items = (plain ? RUN_BYTES : SWAP_RUN_BYTES) / size;
        copy->tile_columns = LESSER(copy->columns.extent, items);
    }
    int64_t rows = items / copy->tile_columns;
    copy->tile_rows = rows > 16 ? rows / 16 * 16 : rows;
    copy->row_tiles = (copy->rows.extent - 1) / copy->tile_rows + 1;
    copy->column_tiles = (copy->columns.extent - 1) / copy->tile_columns + 1;
}

void strided_copy(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides,
                  int itemsize, int swap, int threads) {
    Copy copy;
    copy.out = out, copy.in = in, copy.size = itemsize, copy.swap = swap;
    choose_axes(&copy, simplify(copy.outer, ndim, shape, strides, itemsize));
    choose_tile(&copy);
    int64_t tiles = copy.row_tiles * copy.column_tiles;
    for (int i = 0; i < copy.outer_count; i++) tiles *= copy.outer[i].extent;
    parallel_for(copy_tiles, &copy, tiles, threads);
}
