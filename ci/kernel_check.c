/* Checks the copy and sort kernels against plain loops, with no Python, so it can run under an emulator. */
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

int main(void) {
    const int64_t sides[] = {1, 2, 3, 4, 17, 64, 301};
    int failed = check_sort(), cases = 1;
    for (int size = 1; size <= 16; size *= 2)
        for (int r = 0; r < 7; r++)
            for (int c = 0; c < 7; c++, cases++)
                failed += check_transpose(sides[r], sides[c], size, size > 1 && (r + c) % 2 ? LESSER(size, 8) : 0);
    printf("kernels: %d passed, %d failed\n", cases - failed, failed);
    return failed != 0;
}
