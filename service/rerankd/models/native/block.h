/* The step of the tile loop that differs between instruction sets.
 *
 *   multiply_block  adds to a tile's sums the products of BLOCK inputs, for its first `tile_rows` rows, an even number
 *   row_sums        one vector of one row of those sums
 *   store_levels    one row's BLOCK activations, where multiply_block reads them: in runs of DEPTH, row after row
 */
#pragma once
#include "model.h"

typedef Ints Sums[TILE_ROWS][TILE_VECTORS];

#ifdef __ARM_FEATURE_MATMUL_INT8
/* One instruction multiplies 8 inputs of two rows by two columns. So for an even r, sums[r][v] holds the first two of
 * a vector's columns for rows r and r + 1, and sums[r + 1][v] holds the other two. */
#define DEPTH 8
_Static_assert(TILE == STRIP && TILE_ROWS % 2 == 0, "a tile is one strip wide, and its rows come in pairs");

INLINE void multiply_block(Sums sums, const uint8_t *a, const int8_t *w, long inputs, const int tile_rows) {
    EACH(k, BLOCK / DEPTH) {
        uint8x16_t pairs[TILE_ROWS / 2];
        EACH(pair, tile_rows / 2) pairs[pair] = vld1q_u8(a + (k * TILE_ROWS + 2 * pair) * DEPTH);
        EACH(v, TILE_VECTORS) {
            const int8_t *at = w + k * DEPTH * STRIP + v * LANES * 4;
            Ints first = INTS_AT(at), second = INTS_AT(at + 4 * STRIP);
            EACH(half, 2) {
                int8x16_t columns = (int8x16_t)(half ? vzip2q_s32(first, second) : vzip1q_s32(first, second));
                /* Given the intrinsic, clang loads so far ahead that the sums no longer fit in registers. */
                EACH(pair, tile_rows / 2)
                    __asm__ volatile("usmmla %0.4s, %1.16b, %2.16b" : "+w"(sums[2 * pair + half][v]) : "w"(pairs[pair]), "w"(columns));
            }
        }
    }
}

INLINE Ints row_sums(Sums sums, int r, int v) {
    int64x2_t left = (int64x2_t)sums[r - r % 2][v], right = (int64x2_t)sums[r - r % 2 + 1][v];
    return (Ints)(r % 2 ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
}

INLINE void store_levels(uint8_t *to, const Ints *levels) {
    vst1_u8(to, narrowed(levels[0], levels[1]));
    vst1_u8(to + TILE_ROWS * DEPTH, narrowed(levels[2], levels[3]));
}
#else
#define DEPTH BLOCK
INLINE Ints row_sums(Sums sums, int r, int v) { return sums[r][v]; }
INLINE void store_levels(uint8_t *to, const Ints *levels) { store_block(to, levels); }

#ifdef __aarch64__
/* sdot can take its four bytes from any lane, so a row's block is loaded once. The lane must be a literal.
 * Given the intrinsic, GCC keeps some sums in memory. */
_Static_assert(TILE == STRIP && BLOCK == 16, "a tile is one strip wide, and a row's block is one vector");
#define DOT_LANE(k) EACH(v, TILE_VECTORS) { \
        int8x16_t weights = vld1q_s8(w + (k * STRIP + v * LANES) * 4); \
        EACH(r, tile_rows) __asm__("sdot %0.4s, %1.16b, %2.4b[" #k "]" : "+w"(sums[r][v]) : "w"(weights), "w"(rows[r])); \
    }

INLINE void multiply_block(Sums sums, const uint8_t *a, const int8_t *w, long inputs, const int tile_rows) {
    int8x16_t rows[TILE_ROWS];
    EACH(r, tile_rows) rows[r] = (int8x16_t)vld1q_u8(a + r * BLOCK);
    DOT_LANE(0) DOT_LANE(1) DOT_LANE(2) DOT_LANE(3)
}
#else
INLINE void multiply_block(Sums sums, const uint8_t *a, const int8_t *w, long inputs, const int tile_rows) {
    Sums blocks;
    EACH(k, BLOCK / 4) {
        Ints weights[TILE_VECTORS];
        EACH(v, TILE_VECTORS) weights[v] = INTS_AT(w + v * LANES / STRIP * STRIP * inputs + (k * STRIP + v * LANES % STRIP) * 4);
        EACH(r, tile_rows) {
            Ints four = word_at(a + r * BLOCK + 4 * k);
            EACH(v, TILE_VECTORS)
                blocks[r][v] = k ? more_bytes(blocks[r][v], four, weights[v]) : first_bytes(sums[r][v], four, weights[v]);
        }
    }
    EACH(r, tile_rows) EACH(v, TILE_VECTORS) sums[r][v] = end_block(sums[r][v], blocks[r][v]);
}
#endif
#endif
