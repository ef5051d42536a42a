/* The operations of simd.h in NEON with the dot-product instructions, and with i8mm. */
#pragma once
#include <arm_neon.h>

#define TILE_VECTORS 4
#ifdef __ARM_FEATURE_MATMUL_INT8
#define TILE_ROWS 6
#define LEVELS 255
INLINE Ints more_bytes(Ints block, Ints a, Ints b) { return vusdotq_s32(block, (uint8x16_t)a, (int8x16_t)b); }
#else
#define TILE_ROWS 4
/* sdot reads both sides as signed, so activations have 7 bits, as they do in AVX2. */
#define LEVELS 127
INLINE Ints more_bytes(Ints block, Ints a, Ints b) { return vdotq_s32(block, (int8x16_t)a, (int8x16_t)b); }
#endif
INLINE Ints first_bytes(Ints sum, Ints a, Ints b) { return more_bytes(sum, a, b); }
INLINE Ints end_block(Ints sum, Ints block) { return block; }

/* NEON has no product of pairs, so `b` is split into its first and second shorts, once for all of a tile's rows. */
INLINE Ints dot_shorts(Ints sum, Ints a, Ints b) {
    int16x4_t firsts = vmovn_s32(b), seconds = vshrn_n_s32(b, 16);
#ifdef __clang__
    return vmlal_laneq_s16(vmlal_laneq_s16(sum, firsts, (int16x8_t)a, 0), seconds, (int16x8_t)a, 1);
#else
    /* Given the intrinsics, GCC copies `a` to every lane, and each sum to another register. */
    __asm__("smlal %0.4s, %1.4h, %2.h[0]" : "+w"(sum) : "w"(firsts), "x"(a[0]));
    __asm__("smlal %0.4s, %1.4h, %2.h[1]" : "+w"(sum) : "w"(seconds), "x"(a[0]));
    return sum;
#endif
}

INLINE Floats all(float value) { return vdupq_n_f32(value); }
INLINE Ints word_at(const void *pointer) { return vdupq_n_s32(*(const Word *)pointer); }
INLINE Floats most(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Floats least(Floats a, Floats b) { return vminq_f32(a, b); }
INLINE Ints rounded(Floats x) { return vcvtnq_s32_f32(x); }
INLINE Floats floats(Ints x) { return vcvtq_f32_s32(x); }

INLINE float sum_of(Floats x) { return vaddvq_f32(x); }
INLINE float most_of(Floats x) { return vmaxvq_f32(x); }
INLINE uint8x8_t narrowed(Ints low, Ints high) { return vqmovun_s16(vqmovn_high_s32(vqmovn_s32(low), high)); }
INLINE void store_shorts(int16_t *to, Ints x) { *(Shorts *)to = vqmovn_s32(x); }
INLINE void store_block(uint8_t *to, const Ints *x) { vst1q_u8(to, vcombine_u8(narrowed(x[0], x[1]), narrowed(x[2], x[3]))); }
