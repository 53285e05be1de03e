/* A cast has up to three steps, over blocks that stay in the nearest cache: a narrow type is widened to one
 * that the processor computes in, that is converted, and a float32 is packed if a small float is wanted. */
#include "cast.h"

#include <math.h>

#include "small_floats.h"

#ifdef WITH_AVX2
#include <immintrin.h>
#if defined(_MSC_VER) && defined(__clang__) /* before version 19, it declares only what the whole file may use */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#endif
#elif defined(__aarch64__) && !defined(INTEROP_NO_SIMD)
#define WITH_NEON 1
#include <arm_neon.h>
#endif

#define BLOCK 512

enum {
    I8 = NUMBER_TYPE(0, 1), I16 = NUMBER_TYPE(0, 2), I32 = NUMBER_TYPE(0, 4), I64 = NUMBER_TYPE(0, 8),
    U8 = NUMBER_TYPE(1, 1), U16 = NUMBER_TYPE(1, 2), U32 = NUMBER_TYPE(1, 4), U64 = NUMBER_TYPE(1, 8),
    F16 = NUMBER_TYPE(2, 2), F32 = NUMBER_TYPE(2, 4), F64 = NUMBER_TYPE(2, 8), BF16 = NUMBER_TYPE(4, 2),
    C64 = NUMBER_TYPE(5, 8), C128 = NUMBER_TYPE(5, 16), BOOLEAN = NUMBER_TYPE(6, 1),
    FIRST_F8 = NUMBER_TYPE(7, 1), LAST_F8 = NUMBER_TYPE(13, 1),
};

static const Format HALF = {0x8000, 10, 15, 0x7bff, 0x7e00};
static const Format FLOAT8[] = { /* in the order of their codes */
    {0x80, 4, 3, 0x6f, 0x78},  /* e3m4 */
    {0x80, 3, 7, 0x77, 0x7c},  /* e4m3 */
    {0x80, 3, 11, 0x7f, 0x80}, /* e4m3b11fnuz */
    {0x80, 3, 7, 0x7e, 0x7f},  /* e4m3fn */
    {0x80, 3, 8, 0x7f, 0x80},  /* e4m3fnuz */
    {0x80, 2, 15, 0x7b, 0x7e}, /* e5m2 */
    {0x80, 2, 16, 0x7f, 0x80}, /* e5m2fnuz */
};

ALWAYS_INLINE int is_small_float(int type) { return type == F16 || type == BF16 || type >= FIRST_F8; }
ALWAYS_INLINE int is_complex(int type) { return type == C64 || type == C128; }
ALWAYS_INLINE Format float8_format(int type) { return FLOAT8[(type - FIRST_F8) >> 8]; }

int cast_exists(Cast cast) {
    return cast.from <= LAST_F8 && cast.to <= LAST_F8 && is_complex(cast.from) == is_complex(cast.to);
}

/* Writes `result` for each item `x`, and returns whether `declined` was true of any. */
#define CHECKED_LOOP(In, Out, result, declined)                \
    do {                                                       \
        int any = 0;                                           \
        for (int64_t i = 0; i < count; i++) {                  \
            In x;                                              \
            memcpy(&x, in + i * sizeof x, sizeof x);           \
            Out y = (Out)(result);                             \
            memcpy(out + i * sizeof y, &y, sizeof y);          \
            any |= (declined);                                 \
        }                                                      \
        return any != 0;                                       \
    } while (0)
#define LOOP(In, Out, result) CHECKED_LOOP(In, Out, result, 0)
#define ITEMS char *restrict out, const char *restrict in, int64_t count
#define HAS_PAYLOAD(size, infinite, nan) (((size) > (infinite)) & ((size) != (nan)))

typedef int (*Run)(ITEMS);

static int pack_halves_portably(ITEMS) {
    CHECKED_LOOP(int32_t, uint16_t, encode_small(x, HALF), HAS_PAYLOAD(x & INT32_MAX, INFINITE_BITS, NAN_BITS));
}

static int widen_halves_portably(ITEMS) {
    CHECKED_LOOP(uint16_t, int32_t, decode_small(x, HALF), HAS_PAYLOAD(x & 0x7fff, 0x7c00, 0x7e00));
}

static int pack_bfloats_portably(ITEMS) { LOOP(int32_t, uint16_t, encode_bfloat16(x)); }

/* The processor's own instructions agree with those three, but for NaNs. So a run that has one is done again. */
#ifdef WITH_AVX2
AVX2 static inline __m256i round_to_bfloats(__m256i bits) {
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    return _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd), 16);
}

AVX2 ALWAYS_INLINE int pack_to_16_bits(ITEMS, int to) {
    int64_t done = 0;
    __m256 nans = _mm256_setzero_ps();
    for (; done + 16 <= count; done += 16) {
        const float *wide = (const float *)(in + 4 * done);
        __m256 low = _mm256_loadu_ps(wide), high = _mm256_loadu_ps(wide + 8);
        nans = _mm256_or_ps(nans, _mm256_cmp_ps(low, high, _CMP_UNORD_Q));
        if (to == F16) {
            _mm_storeu_si128((__m128i *)(out + 2 * done), _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
            _mm_storeu_si128((__m128i *)(out + 2 * done + 16), _mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT));
        } else {
            __m256i mixed = _mm256_packus_epi32(round_to_bfloats(_mm256_castps_si256(low)),
                                                round_to_bfloats(_mm256_castps_si256(high)));
            _mm256_storeu_si256((__m256i *)(out + 2 * done), _mm256_permute4x64_epi64(mixed, 0xd8));
        }
    }
    if (_mm256_movemask_ps(nans)) done = 0;
    const Run portably = to == F16 ? pack_halves_portably : pack_bfloats_portably;
    return done < count && portably(out + 2 * done, in + 4 * done, count - done);
}

AVX2 static int pack_halves(ITEMS) { return pack_to_16_bits(out, in, count, F16); }
AVX2 static int pack_bfloats(ITEMS) { return pack_to_16_bits(out, in, count, BF16); }

AVX2 static int widen_halves(ITEMS) {
    int64_t done = 0;
    __m256 nans = _mm256_setzero_ps();
    for (; done + 8 <= count; done += 8) {
        __m256 wide = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(in + 2 * done)));
        nans = _mm256_or_ps(nans, _mm256_cmp_ps(wide, wide, _CMP_UNORD_Q));
        _mm256_storeu_ps((float *)(out + 4 * done), wide);
    }
    if (_mm256_movemask_ps(nans)) done = 0;
    return done < count && widen_halves_portably(out + 4 * done, in + 2 * done, count - done);
}
#elif defined(WITH_NEON)
static int pack_halves(ITEMS) {
    int64_t done = 0;
    uint32x4_t numbers = vdupq_n_u32(1);
    for (; done + 4 <= count; done += 4) {
        float32x4_t wide = vreinterpretq_f32_u8(vld1q_u8((const uint8_t *)in + 4 * done));
        numbers = vandq_u32(numbers, vceqq_f32(wide, wide));
        vst1_u8((uint8_t *)out + 2 * done, vreinterpret_u8_f16(vcvt_f16_f32(wide)));
    }
    if (!vminvq_u32(numbers)) done = 0;
    return done < count && pack_halves_portably(out + 2 * done, in + 4 * done, count - done);
}

static int widen_halves(ITEMS) {
    int64_t done = 0;
    uint32x4_t numbers = vdupq_n_u32(1);
    for (; done + 4 <= count; done += 4) {
        float32x4_t wide = vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8((const uint8_t *)in + 2 * done)));
        numbers = vandq_u32(numbers, vceqq_f32(wide, wide));
        vst1q_u8((uint8_t *)out + 4 * done, vreinterpretq_u8_f32(wide));
    }
    if (!vminvq_u32(numbers)) done = 0;
    return done < count && widen_halves_portably(out + 4 * done, in + 2 * done, count - done);
}
#endif

ALWAYS_INLINE int widened_type(int type) {
    return is_small_float(type) ? F32 : SIZE_OF(type) < 4 ? I32 : type == U32 ? I64 : type;
}

ALWAYS_INLINE int widen(ITEMS, int from, Run halves) {
    switch (from) {
    case BOOLEAN: LOOP(uint8_t, int32_t, x != 0);
    case I8: LOOP(int8_t, int32_t, x);
    case U8: LOOP(uint8_t, int32_t, x);
    case I16: LOOP(int16_t, int32_t, x);
    case U16: LOOP(uint16_t, int32_t, x);
    case U32: LOOP(uint32_t, int64_t, x);
    case BF16: LOOP(uint16_t, uint32_t, (uint32_t)x << 16);
    case F16: return halves(out, in, count);
    }
    const Format format = float8_format(from);
    LOOP(uint8_t, int32_t, decode_small(x, format));
}

ALWAYS_INLINE int pack(ITEMS, int to, Run halves, Run bfloats) {
    if (to == F16 || to == BF16) return (to == F16 ? halves : bfloats)(out, in, count);
    const Format format = float8_format(to);
    LOOP(int32_t, uint8_t, encode_small(x, format));
}

#define TO_FLOAT_OR_BOOLEAN(In)                   \
    if (to == F32) LOOP(In, float, x);            \
    if (to == F64) LOOP(In, double, x);           \
    if (to == BOOLEAN) LOOP(In, uint8_t, x != 0);

/* Integers wrap, so the sign of the result's type makes no difference. */
#define FROM_INTEGER(In)                          \
    TO_FLOAT_OR_BOOLEAN(In)                       \
    if (SIZE_OF(to) == 1) LOOP(In, uint8_t, x);   \
    if (SIZE_OF(to) == 2) LOOP(In, uint16_t, x);  \
    if (SIZE_OF(to) == 4) LOOP(In, uint32_t, x);  \
    LOOP(In, uint64_t, x);

#define FITS(In) ((x > (In)below) & (x < (In)above))
#define TRUNCATE(In, Via, Out) CHECKED_LOOP(In, Out, (Via)(FITS(In) ? x : 0), !FITS(In))
#define FROM_FLOAT(In)                                      \
    TO_FLOAT_OR_BOOLEAN(In)                                 \
    if (SIZE_OF(to) == 1) TRUNCATE(In, int32_t, uint8_t);   \
    if (SIZE_OF(to) == 2) TRUNCATE(In, int32_t, uint16_t);  \
    if (SIZE_OF(to) == 4) TRUNCATE(In, int32_t, uint32_t);  \
    TRUNCATE(In, int64_t, uint64_t);

/* From a type that `widen` gives, to any that is not a small float. */
ALWAYS_INLINE int convert(ITEMS, int from, int to, Cast cast) {
    if (cast.checked && from == I64) CHECKED_LOOP(uint64_t, uint32_t, x, (uint32_t)((x + 0x80000000u) >> 32));
    if (cast.checked && from == U64) CHECKED_LOOP(uint64_t, uint32_t, x, (uint32_t)(x >> 32));
    if (cast.checked) CHECKED_LOOP(double, float, x, (fabsf(y) == INFINITY) & (fabs(x) != INFINITY));
    if (from == F64 && is_small_float(cast.to)) LOOP(double, float, odd_float(x));
    if (cast.to == BF16 && SIZE_OF(cast.from) > 2) { /* only it reaches integers that float32 rounds */
        if (from == I32) LOOP(int32_t, float, odd_float(x));
        if (from == U64) LOOP(uint64_t, float, odd_float(odd_if_long(x, x >> 53 != 0)));
        LOOP(uint64_t, float, odd_float((int64_t)odd_if_long(x, (x + (UINT64_C(1) << 53)) >> 54 != 0)));
    }
    if (from == I32) { FROM_INTEGER(int32_t) }
    if (from == U64) { TO_FLOAT_OR_BOOLEAN(uint64_t) }
    if (from == I64 || from == U64) { FROM_INTEGER(int64_t) }
    /* The upper half of uint32 and of uint64 is declined too, as few processors have an instruction for it. */
    const int is_signed = to < U8, value_bits = 8 * SIZE_OF(to) - (is_signed || SIZE_OF(to) > 2);
    const double above = (double)(UINT64_C(1) << (value_bits & 63)), below = is_signed ? -above - 1 : -1;
    if (from == F32) { FROM_FLOAT(float) }
    FROM_FLOAT(double)
}

ALWAYS_INLINE int cast_blocks(ITEMS, Cast cast, Run widening, Run packing, Run bfloats) {
    _Alignas(64) char widened[8 * BLOCK], converted[4 * BLOCK];
    const int wide = widened_type(cast.from), unpacked = is_small_float(cast.to) ? F32 : cast.to;
    if (cast.from == U8 && cast.to == F32) LOOP(uint8_t, float, x); /* pixels, in one step */
    const int steps = (wide != cast.from) + (unpacked != wide) + (cast.to != unpacked);
    const int64_t most = steps == 1 ? 8 * BLOCK : BLOCK; /* one step needs no stage */
    for (int64_t start = 0; start < count; start += most) {
        const int64_t length = LESSER(most, count - start);
        const char *block = in + start * SIZE_OF(cast.from);
        char *result = out + start * SIZE_OF(cast.to);
        if (wide != cast.from) {
            char *next = wide == cast.to ? result : widened;
            if (widen(next, block, length, cast.from, widening)) return 1;
            block = next;
        }
        if (unpacked != wide) {
            char *next = unpacked == cast.to ? result : converted;
            if (convert(next, block, length, wide, unpacked, cast)) return 1;
            block = next;
        }
        if (cast.to != unpacked && pack(result, block, length, cast.to, packing, bfloats)) return 1;
    }
    return 0;
}

#ifdef WITH_AVX2
AVX2 static int cast_with_avx2(char *out, const char *in, int64_t count, Cast cast) {
    return cast_blocks(out, in, count, cast, widen_halves, pack_halves, pack_bfloats);
}
#endif

int cast_items(char *out, const char *in, int64_t count, Cast cast) {
    if (is_complex(cast.from)) {
        cast = (Cast){cast.from == C64 ? F32 : F64, cast.to == C64 ? F32 : F64, cast.checked};
        count *= 2;
    }
#ifdef WITH_AVX2
    if (has_avx2()) return cast_with_avx2(out, in, count, cast);
#endif
#ifdef WITH_NEON
    return cast_blocks(out, in, count, cast, widen_halves, pack_halves, pack_bfloats_portably);
#else
    return cast_blocks(out, in, count, cast, widen_halves_portably, pack_halves_portably, pack_bfloats_portably);
#endif
}
