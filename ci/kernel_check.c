/* Checks the copy, cast and sort kernels against plain loops, with no Python, so it can run under an emulator. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "copy.h"
#include "indices.h"

static int check_transpose(int64_t rows, int64_t columns, int size, int swap) {
    int64_t bytes = rows * columns * size, shape[] = {rows, columns}, strides[] = {size, rows * size};
    char *in = malloc(bytes), *out = malloc(bytes);
    for (int64_t i = 0; i < bytes; i++) in[i] = (char)rand();
    strided_copy(out, in, 2, shape, strides, size, swap, 2);
    int wrong = 0;
    for (int64_t i = 0; i < bytes; i++) {
        int64_t item = i / size, byte = swap ? i % size ^ (swap - 1) : i % size;
        wrong |= out[i] != in[(item % columns * rows + item / columns) * size + byte];
    }
    free(in), free(out);
    return wrong;
}

static int check_sort(void) {
    enum { COUNT = 100000 };
    static int32_t keys[COUNT], positions[COUNT];
    static Record records[COUNT];
    for (int i = 0; i < COUNT; i++) keys[i] = rand() % 50000, positions[i] = i;
    Indices axis = {(char *)keys, 4, 0};
    int bits = 20, wrong = sort_entries(records, (Entries){&axis, &bits, 1, (char *)positions, 4}, COUNT, 2) < 0;
    for (int i = 1; i < COUNT; i++) {
        Record a = records[i - 1], b = records[i];
        wrong |= b.key != (uint64_t)keys[b.payload] || a.key > b.key || (a.key == b.key && a.payload >= b.payload);
    }
    return wrong;
}

enum { INT32 = NUMBER_TYPE(0, 4), INT64 = NUMBER_TYPE(0, 8), FLOAT32 = NUMBER_TYPE(2, 4) };

typedef struct { int type, mantissa_bits, bias, largest; } SmallFloat;

static double value_of(int code, SmallFloat format) {
    int exponent = code >> format.mantissa_bits, mantissa = code - (exponent << format.mantissa_bits);
    if (exponent) mantissa += 1 << format.mantissa_bits;
    return ldexp(mantissa, (exponent ? exponent : 1) - format.bias - format.mantissa_bits);
}

/* Every finite code widens to its value. Halfway to the next it rounds to even, and either side to the nearer. */
static int check_small_float(SmallFloat format) {
    enum { MOST = 1 << 15 };
    static uint8_t codes[2 * MOST], packed[6 * MOST];
    static float widened[MOST], edges[3 * MOST];
    const int size = SIZE_OF(format.type), count = format.largest;
    for (int code = 0; code < count; code++) {
        memcpy(codes + code * size, &code, size);
        float middle = (value_of(code, format) + value_of(code + 1, format)) / 2;
        edges[3 * code] = nextafterf(middle, 0), edges[3 * code + 1] = middle;
        edges[3 * code + 2] = nextafterf(middle, INFINITY);
    }
    int wrong = cast_items((char *)widened, (char *)codes, count, make_cast(format.type, FLOAT32, 0));
    wrong |= cast_items((char *)packed, (char *)edges, 3 * count, make_cast(FLOAT32, format.type, 0));
    for (int code = 0; code < count; code++) {
        const int expected[] = {code, code + code % 2, code + 1};
        wrong |= widened[code] != value_of(code, format);
        for (int i = 0; i < 3; i++) wrong |= memcmp(packed + (3 * code + i) * size, &expected[i], size) != 0;
    }
    return wrong;
}

static int check_narrowing(void) {
    enum { SIDE = 301 };
    static int64_t wide[SIDE][SIDE];
    static int32_t narrow[SIDE][SIDE];
    const int64_t shape[] = {SIDE, SIDE}, strides[] = {8, 8 * SIDE};
    for (int i = 0; i < SIDE * SIDE; i++) wide[i / SIDE][i % SIDE] = i % 2 ? INT32_MAX - i : INT32_MIN + i;
    int wrong = strided_cast((char *)narrow, (char *)wide, 2, shape, strides, make_cast(INT64, INT32, 1), 0, 2);
    for (int i = 0; i < SIDE * SIDE; i++) wrong |= narrow[i / SIDE][i % SIDE] != wide[i % SIDE][i / SIDE];
    wide[200][7] = (int64_t)INT32_MAX + 1;
    return wrong || !strided_cast((char *)narrow, (char *)wide, 2, shape, strides, make_cast(INT64, INT32, 1), 0, 2);
}

static int check_gather(void) {
    enum { ROWS = 301, BYTES = 1021 };
    static char rows[ROWS][BYTES], joined[ROWS][BYTES];
    const char *starts[ROWS];
    int wrong = 0;
    for (int r = 0; r < ROWS; r++) starts[ROWS - 1 - r] = memset(rows[r], r, BYTES);
    gather_rows((char *)joined, starts, ROWS, BYTES, 8);
    for (int r = 0; r < ROWS; r++) wrong |= memcmp(joined[r], starts[r], BYTES) != 0;
    return wrong;
}

static int check_arithmetic(void) {
    const int64_t half = INT64_C(1) << 62;
    int64_t result;
    int wrong = bit_length(0) != 0 || bit_length(1) != 1 || bit_length(UINT64_MAX) != 64;
    wrong |= !multiply_overflows(half, 2, &result) || !multiply_overflows(INT64_MIN, -1, &result);
    wrong |= multiply_overflows(half, -2, &result) || result != INT64_MIN;
    wrong |= !add_overflows(half, half, &result) || !add_overflows(INT64_MIN, -1, &result);
    return wrong || add_overflows(INT64_MAX, INT64_MIN, &result) || result != -1;
}

int main(void) {
    const int64_t sides[] = {1, 2, 3, 4, 17, 64, 301};
    const SmallFloat formats[] = {
        {NUMBER_TYPE(2, 2), 10, 15, 0x7bff}, /* float16 */
        {NUMBER_TYPE(4, 2), 7, 127, 0x7f7f}, /* bfloat16 */
        {NUMBER_TYPE(10, 1), 3, 7, 0x7e},    /* float8_e4m3fn */
        {NUMBER_TYPE(12, 1), 2, 15, 0x7b},   /* float8_e5m2 */
    };
    int failed = check_sort() + check_narrowing() + check_gather() + check_arithmetic(), cases = 4;
    for (int i = 0; i < 4; i++, cases++) failed += check_small_float(formats[i]);
    for (int size = 1; size <= 16; size *= 2)
        for (int r = 0; r < 7; r++)
            for (int c = 0; c < 7; c++, cases++)
                failed += check_transpose(sides[r], sides[c], size, size > 1 && (r + c) % 2 ? LESSER(size, 8) : 0);
    printf("kernels: %d passed, %d failed\n", cases - failed, failed);
    return failed != 0;
}
