/* The operations of simd.h in NEON with the dot-product instructions, and with i8mm. */
#pragma once
#include <arm_neon.h>

#define TILE_VECTORS 4
#ifdef __ARM_FEATURE_MATMUL_INT8
#define TILE_ROWS 6
#define LEVELS 255
#else
#define TILE_ROWS 4
/* sdot reads both sides as signed, so activations have 7 bits, as they do in AVX2. */
#define LEVELS 127
#endif

/* Each adds to every lane the dot product of its four bytes in `a` and in `b`. For dot_signed, `a` must come from
 * word_at: it reads one lane, which saves a copy to the others for every product. */
INLINE Ints dot_unsigned(Ints sum, Ints a, Ints b) { return (Ints)vdotq_u32((uint32x4_t)sum, (uint8x16_t)a, (uint8x16_t)b); }
INLINE Ints dot_signed(Ints sum, Ints a, Ints b) {
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(b), "w"(((Floats)a)[0]));
    return sum;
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
INLINE void store_block(uint8_t *to, const Ints *x) { vst1q_u8(to, vcombine_u8(narrowed(x[0], x[1]), narrowed(x[2], x[3]))); }
INLINE void store_signed_block(int8_t *to, const Ints *x) {
    EACH(half, 2) vst1_s8(to + 8 * half, vqmovn_s16(vqmovn_high_s32(vqmovn_s32(x[2 * half]), x[2 * half + 1])));
}
