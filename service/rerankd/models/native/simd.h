/* Vectors, and the few operations on them that differ between instruction sets. */
#pragma once
#include <math.h>
#include <stdint.h>

#if defined(__aarch64__)
#define LANES 4
#elif defined(__AVX512F__)
#define LANES 16
#else
#define LANES 8
#endif

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
/* A tile stays in registers only if its loops are unrolled. Given GCC's pragma, clang unrolls them by 8 before it knows
 * their counts, and leaves the sums in memory. */
#if defined(__SANITIZE_ADDRESS__) /* Unrolled, they take several times as long to compile. */
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif
#define EACH(name, count) UNROLLED for (int name = 0; name < (count); name++)
#define AT(pointer) (*(Floats *)(pointer))
#define INTS_AT(pointer) (*(Ints *)(pointer))

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef int16_t Shorts __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef int32_t Word __attribute__((may_alias));

/* Each architecture's header gives the tile's size, the largest quantised activation (LEVELS), and these:
 *
 *   all, word_at      a float, or four bytes from memory, in every lane
 *   most, least       of two vectors, lane by lane; what a NaN gives differs between architectures
 *   sum_of, most_of   of one vector's lanes
 *   rounded, floats   to the nearest integers, with ties to even, and back; the values must fit in 32 bits
 *   store_block       16 integers of at most LEVELS as bytes, with 0 for a negative one
 *
 * Each also has its own integer dot products, which only block.h and attention.h use. */
#ifdef __aarch64__
#include "simd_arm.h"
#else
#include "simd_x86.h"
#endif

INLINE Floats from_bfloat16(const uint16_t *at) { return (Floats)(__builtin_convertvector(*(const Shorts *)at, Ints) * 65536); }
INLINE int smaller(int a, int b) { return a < b ? a : b; }
INLINE int larger(int a, int b) { return a > b ? a : b; }
INLINE int rounded_up(int value, int step) { return (value + step - 1) / step * step; }

#if LANES == 16
#define ZIPPED(i) i, i + 16, i + 1, i + 17, i + 2, i + 18, i + 3, i + 19, i + 4, i + 20, i + 5, i + 21, i + 6, i + 22, i + 7, i + 23
#elif LANES == 8
#define ZIPPED(i) i, i + 8, i + 1, i + 9, i + 2, i + 10, i + 3, i + 11
#else
#define ZIPPED(i) i, i + 4, i + 1, i + 5
#endif
#ifdef __clang__
#define ZIP(a, b, from) __builtin_shufflevector(a, b, ZIPPED(from))
#else
#define ZIP(a, b, from) __builtin_shuffle(a, b, (Ints){ZIPPED(from)})
#endif

/* Of LANES vectors. */
INLINE void transpose(Floats *x) {
    EACH(pass, __builtin_ctz(LANES)) {
        Floats zipped[LANES];
        EACH(i, LANES / 2) {
            zipped[2 * i] = ZIP(x[i], x[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(x[i], x[i + LANES / 2], LANES / 2);
        }
        EACH(i, LANES / 2) EACH(half, 2) x[2 * i + half] = zipped[2 * i + half];
    }
}

/* Within 0.0002, by an odd polynomial for the normal distribution between -4 and 4. */
INLINE Floats gelu(Floats x) {
    Floats above = most(x, all(-4)), t = least(above, all(4)), s = t * t;
    Floats p = ((2.21207902e-08f * s - 1.56505793e-06f) * s + 4.72954713e-05f) * s - 8.07695652e-04f;
    return above * (0.5f + t * (((p * s + 8.74220607e-03f) * s - 6.45079729e-02f) * s + 3.97837595e-01f));
}

/* 2 to the power of x, which is at most 60, within 0.01%. */
INLINE Floats power_of_two(Floats x) {
    x = most(x, all(-60));
    Ints whole = rounded(x);
    Floats r = x - floats(whole), p = ((0.05508885f * r + 0.24260526f) * r + 0.69327632f) * r + 0.99992887f;
    return (Floats)((Ints)p + whole * (1 << 23));
}

INLINE Floats silu(Floats x) { return x / (1 + power_of_two(least(x * -(float)M_LOG2E, all(60)))); }
