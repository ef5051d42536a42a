/* The operations of simd.h in AVX2, in AVX-512, and in AVX-512 with VNNI. */
#pragma once
#include <immintrin.h>

#ifdef __AVX512F__
#define TILE_ROWS 6
#define TILE_VECTORS 4
#define SIMD(name) _mm512_##name
typedef __m512i Raw;
#else
#define TILE_ROWS 4
#define TILE_VECTORS 2
#define SIMD(name) _mm256_##name
typedef __m256i Raw;
#endif

/* dot_shorts adds to every lane the dot product of its two shorts. Unsigned bytes in `a` and signed ones in `b` are
 * summed a block at a time: first_bytes takes the block's first four, more_bytes each further four, and end_block gives
 * the new sum. */
#ifdef __AVX512VNNI__
#define LEVELS 255
/* Given the intrinsics, GCC copies each sum to another register and back. */
INLINE Ints more_bytes(Ints block, Ints a, Ints b) { __asm__("vpdpbusd %2, %1, %0" : "+v"(block) : "v"(a), "v"(b)); return block; }
INLINE Ints first_bytes(Ints sum, Ints a, Ints b) { return more_bytes(sum, a, b); }
INLINE Ints end_block(Ints sum, Ints block) { return block; }
#else
/* Widening costs as much as multiplying, so a block is summed in 16 bits and widened once. With 7-bit activations,
 * packing.py can scale the weights so that this never overflows. */
#define LEVELS 127
INLINE Ints dot_shorts(Ints sum, Ints a, Ints b) {
    __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(SIMD(madd_epi16)((Raw)a, (Raw)b)));
    return sum;
}
INLINE Ints more_bytes(Ints block, Ints a, Ints b) {
    __asm__("vpaddw %1, %0, %0" : "+v"(block) : "v"(SIMD(maddubs_epi16)((Raw)a, (Raw)b)));
    return block;
}
INLINE Ints first_bytes(Ints sum, Ints a, Ints b) { return (Ints)SIMD(maddubs_epi16)((Raw)a, (Raw)b); }
INLINE Ints end_block(Ints sum, Ints block) { return sum + (Ints)SIMD(madd_epi16)((Raw)block, SIMD(set1_epi16)(1)); }
#endif

INLINE Floats all(float value) { return SIMD(set1_ps)(value); }
INLINE Ints word_at(const void *pointer) { return (Ints)SIMD(set1_epi32)(*(const Word *)pointer); }
INLINE Floats most(Floats a, Floats b) { return SIMD(max_ps)(a, b); }
INLINE Floats least(Floats a, Floats b) { return SIMD(min_ps)(a, b); }
INLINE Ints rounded(Floats x) { return (Ints)SIMD(cvtps_epi32)(x); }
INLINE Floats floats(Ints x) { return SIMD(cvtepi32_ps)((Raw)x); }

#ifdef __AVX512F__
INLINE float sum_of(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE float most_of(Floats x) { return _mm512_reduce_max_ps(x); }
INLINE void store_shorts(int16_t *to, Ints x) { *(Shorts *)to = (Shorts)_mm512_cvtsepi32_epi16((Raw)x); }
INLINE void store_block(uint8_t *to, const Ints *x) {
    _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(_mm512_max_epi32((Raw)x[0], _mm512_setzero_si512())));
}
#else
#define FOLD(x, op) ({ __m128 v = op(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1)); \
    v = op(v, _mm_movehl_ps(v, v)); op(v, _mm_movehdup_ps(v))[0]; })
INLINE float sum_of(Floats x) { return FOLD(x, _mm_add_ps); }
INLINE float most_of(Floats x) { return FOLD(x, _mm_max_ps); }
INLINE __m128i packed(Ints x) { return _mm_packs_epi32(_mm256_castsi256_si128((Raw)x), _mm256_extracti128_si256((Raw)x, 1)); }
INLINE void store_shorts(int16_t *to, Ints x) { *(Shorts *)to = (Shorts)packed(x); }
INLINE void store_block(uint8_t *to, const Ints *x) { _mm_storeu_si128((__m128i *)to, _mm_packus_epi16(packed(x[0]), packed(x[1]))); }
#endif
