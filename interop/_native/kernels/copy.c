/* The copy is a list of tiles. A tile's columns run along the output's last axis, and its rows along
 * the axis on which the input is densest, so both sides are read and written in whole cache lines.
 * With a cast, a tile that is not in runs already is copied to a stage, and is cast from there. */
#include <stdatomic.h>
#include <stdlib.h>

#include "copy.h"
#include "transpose.h"

#define MAX_AXES 64 /* axes longer than 1; more could not fit in an int64 count */
#define STAGE_BYTES (64 << 10)
#define RUN_BYTES (2 << 20)
#define CAST_RUN_BYTES (256 << 10)

typedef struct { int64_t extent, in, out; } Axis;

typedef struct {
    char *out;
    const char *in;
    Axis outer[MAX_AXES], rows, columns;
    int outer_count, swap, transposing;
    int64_t size, tile_rows, tile_columns, row_tiles, column_tiles;
    const Cast *cast; /* or NULL. Offsets into the output count items of the input's size either way. */
    atomic_int declined;
} Copy;

#define REVERSE_EACH(Type, reverse)                     \
    for (int64_t i = 0; i < bytes; i += sizeof(Type)) { \
        Type item;                                      \
        memcpy(&item, in + i, sizeof item);             \
        item = reverse(item);                           \
        memcpy(out + i, &item, sizeof item);            \
    }

/* `in` may be `out`. */
ALWAYS_INLINE void swap_bytes(char *out, const char *in, int64_t bytes, int group) {
    if (group == 2) REVERSE_EACH(uint16_t, reverse_16)
    if (group == 4) REVERSE_EACH(uint32_t, reverse_32)
    if (group == 8) REVERSE_EACH(uint64_t, reverse_64)
}

ALWAYS_INLINE void copy_tile_of(const Copy *copy, char *out, int64_t out_stride, const char *in, int64_t rows,
                                int64_t columns, int size) {
    int64_t step = copy->columns.in;
    if (copy->rows.in != size) {
        /* The commonest steps as constants, so that they vectorise. */
        if (step == 2 * size) move_items(out, out_stride, in, copy->rows.in, 2 * size, rows, columns, size);
        else if (step == -size) move_items(out, out_stride, in, copy->rows.in, -size, rows, columns, size);
        else move_items(out, out_stride, in, copy->rows.in, step, rows, columns, size);
    } else if (size > 8 || !transpose_channels(out, out_stride, in, step, rows, columns, size)) {
        transpose_tile(out, out_stride, in, step, rows, columns, size);
    }
}

ALWAYS_INLINE void copy_tile(const Copy *copy, char *out, int64_t out_stride, const char *in, int64_t rows,
                             int64_t columns) {
    int64_t size = copy->size;
    if (copy->columns.in == size) {
        for (int64_t r = 0; r < rows; r++, out += out_stride, in += copy->rows.in) {
            if (copy->swap) swap_bytes(out, in, columns * size, copy->swap);
            else memcpy(out, in, columns * size);
        }
        return;
    }
    if (size == 1) copy_tile_of(copy, out, out_stride, in, rows, columns, 1);
    else if (size == 2) copy_tile_of(copy, out, out_stride, in, rows, columns, 2);
    else if (size == 4) copy_tile_of(copy, out, out_stride, in, rows, columns, 4);
    else if (size == 8) copy_tile_of(copy, out, out_stride, in, rows, columns, 8);
    else if (size == 16) copy_tile_of(copy, out, out_stride, in, rows, columns, 16);
    else if (size == 3) move_items(out, out_stride, in, copy->rows.in, copy->columns.in, rows, columns, 3);
    else if (size == 12) move_items(out, out_stride, in, copy->rows.in, copy->columns.in, rows, columns, 12);
    else move_items(out, out_stride, in, copy->rows.in, copy->columns.in, rows, columns, size);
    for (int64_t r = 0; copy->swap && r < rows; r++, out += out_stride)
        swap_bytes(out, out, columns * size, copy->swap);
}

static int is_in_runs(const Copy *copy) { return copy->columns.in == copy->size && !(copy->cast && copy->swap); }

static void cast_rows(Copy *copy, int64_t offset, const char *in, int64_t in_stride, int64_t rows, int64_t width) {
    const int from = SIZE_OF(copy->cast->from), to = SIZE_OF(copy->cast->to);
    if (in_stride == width && copy->rows.out == width) width *= rows, rows = 1;
    char *out = copy->out + offset / from * to;
    const int64_t count = width / from, out_stride = copy->rows.out / from * to;
    for (int64_t r = 0; r < rows; r++)
        if (cast_items(out + r * out_stride, in + r * in_stride, count, *copy->cast)) copy->declined = 1;
}

ALWAYS_INLINE void copy_tiles(Copy *copy, int64_t begin, int64_t end) {
    _Alignas(64) char stage[STAGE_BYTES];
    for (int64_t tile = begin; tile < end && !copy->declined; tile++) {
        int64_t column = tile % copy->column_tiles * copy->tile_columns;
        int64_t rest = tile / copy->column_tiles;
        int64_t row = rest % copy->row_tiles * copy->tile_rows;
        rest /= copy->row_tiles;
        const char *in = copy->in + (row * copy->rows.in + column * copy->columns.in);
        int64_t out = row * copy->rows.out + column * copy->size;
        for (int i = copy->outer_count - 1; i >= 0; i--) {
            const Axis *axis = &copy->outer[i];
            in += rest % axis->extent * axis->in;
            out += rest % axis->extent * axis->out;
            rest /= axis->extent;
        }
        int64_t rows = LESSER(copy->tile_rows, copy->rows.extent - row), in_stride = copy->rows.in;
        int64_t columns = LESSER(copy->tile_columns, copy->columns.extent - column), width = columns * copy->size;
        if (!copy->cast || !is_in_runs(copy)) {
            copy_tile(copy, copy->cast ? stage : copy->out + out, copy->cast ? width : copy->rows.out, in, rows,
                      columns);
            in = stage, in_stride = width;
        }
        if (copy->cast) cast_rows(copy, out, in, in_stride, rows, width);
    }
}

static void copy_tiles_portably(void *copy, int64_t begin, int64_t end) { copy_tiles(copy, begin, end); }

#ifdef WITH_AVX2
/* The same source again: x86-64's baseline has no byte shuffle, which channels and swaps need. */
AVX2 static void copy_tiles_avx2(void *copy, int64_t begin, int64_t end) { copy_tiles(copy, begin, end); }
#define BEST_TASK (has_avx2() ? copy_tiles_avx2 : copy_tiles_portably)
#else
#define BEST_TASK copy_tiles_portably
#endif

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

static void choose_tile(Copy *copy, int64_t share) {
    int64_t size = copy->size, items;
    if (copy->transposing) {
        items = STAGE_BYTES / size;
        int64_t side = size == 1 ? 256 : size <= 4 ? 128 : size <= 16 ? 64 : 32;
        /* When one side is short, as channels are, the other takes the room that it leaves. */
        int64_t rows = LESSER(copy->rows.extent, side);
        copy->tile_columns = LESSER(copy->columns.extent, rows < side ? items / rows / 16 * 16 : side);
    } else {
        int64_t most = !is_in_runs(copy) ? STAGE_BYTES : copy->cast ? CAST_RUN_BYTES : RUN_BYTES;
        items = LESSER(most, share < STAGE_BYTES ? STAGE_BYTES : share / 4096 * 4096) / size;
        copy->tile_columns = LESSER(copy->columns.extent, items);
    }
    int64_t rows = items / copy->tile_columns;
    copy->tile_rows = rows > 16 ? rows / 16 * 16 : rows;
    copy->row_tiles = (copy->rows.extent - 1) / copy->tile_rows + 1;
    copy->column_tiles = (copy->columns.extent - 1) / copy->tile_columns + 1;
}

static int copy_all(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides,
                    int itemsize, const Cast *cast, int swap, int threads) {
    Copy copy;
    copy.out = out, copy.in = in, copy.size = itemsize, copy.swap = swap, copy.cast = cast;
    atomic_init(&copy.declined, 0);
    choose_axes(&copy, simplify(copy.outer, ndim, shape, strides, itemsize));
    int64_t bytes = itemsize;
    for (int i = 0; i < ndim; i++) bytes *= shape[i];
    choose_tile(&copy, threads > 1 ? bytes / (4 * threads) : INT64_MAX);
    int64_t tiles = copy.row_tiles * copy.column_tiles;
    for (int i = 0; i < copy.outer_count; i++) tiles *= copy.outer[i].extent;
    parallel_claims(BEST_TASK, &copy, tiles, threads);
    return copy.declined;
}

void strided_copy(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides,
                  int itemsize, int swap, int threads) {
    copy_all(out, in, ndim, shape, strides, itemsize, NULL, swap, threads);
}

int strided_cast(char *out, const char *in, int ndim, const int64_t *shape, const int64_t *strides, Cast cast,
                 int swap, int threads) {
    return copy_all(out, in, ndim, shape, strides, SIZE_OF(cast.from), &cast, swap, threads);
}

typedef struct { char *out; const char *const *rows; int64_t bytes; } Rows;

static void copy_rows(void *context, int64_t begin, int64_t end) {
    const Rows *rows = context;
    for (int64_t r = begin; r < end; r++) memcpy(rows->out + r * rows->bytes, rows->rows[r], rows->bytes);
}

void gather_rows(char *out, const char *const *rows, int64_t count, int64_t bytes, int threads) {
    parallel_claims(copy_rows, &(Rows){out, rows, bytes}, count, threads);
}
