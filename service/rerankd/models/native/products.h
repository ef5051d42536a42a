/* Activations times 8-bit weights, a tile at a time. */
#pragma once
#include "block.h"

/* A smoothed activation becomes low + step * byte, with a low and a step for each row. */
static void quantise(const Linear *linear, const float *x, int stride, int rows, Scratch *s) {
    const int inputs = linear->inputs;
    const float *smooth = linear->smooth;
    for (int row = 0; row < rows; row++, x += stride) {
        Floats lows[2] = {0}, highs[2] = {0};
        for (int j = 0; j < inputs; j += 2 * LANES) EACH(v, 2) {
            Floats value = AT(x + j + v * LANES) * AT(smooth + j + v * LANES);
            lows[v] = least(lows[v], value), highs[v] = most(highs[v], value);
        }
        float low = -most_of(-least(lows[0], lows[1])), step = (most_of(most(highs[0], highs[1])) - low) / LEVELS + 1e-20f;
        /* Zero stays exact, since most of what follows a GELU is near it. */
        float zero = nearbyintf(-low / step);
        s->steps[row] = step, s->lows[row] = -zero * step;
        /* As [rows / TILE_ROWS][inputs / DEPTH][TILE_ROWS][DEPTH], which a tile reads straight through. */
        uint8_t *bytes = s->bytes + row / TILE_ROWS * TILE_ROWS * inputs + row % TILE_ROWS * DEPTH;
        for (int j = 0; j < inputs; j += BLOCK) {
            Ints levels[BLOCK / LANES];
            EACH(v, BLOCK / LANES)
                levels[v] = rounded(least(AT(x + j + v * LANES) * AT(smooth + j + v * LANES) * (1 / step) + zero, all(LEVELS)));
            store_levels(bytes + j * TILE_ROWS, levels);
        }
    }
}

INLINE void multiply_tile(const Linear *linear, const Scratch *s, int row, int rows, int column, float *out, int stride,
                          const char *ahead, enum Ending ending, const int tile_rows) {
    const long inputs = linear->inputs;
    const uint8_t *a = s->bytes + row * inputs;
    const int8_t *w = linear->weights + column * inputs;
    Sums sums;
    EACH(r, tile_rows) EACH(v, TILE_VECTORS) sums[r][v] = (Ints){0};
    for (const uint8_t *end = a + TILE_ROWS * inputs; a < end; a += TILE_ROWS * BLOCK, w += BLOCK * STRIP) {
        EACH(line, (BLOCK * TILE / 8 + 63) / 64) __builtin_prefetch(ahead + 64 * line, 0, 2);
        ahead += BLOCK * TILE / 8;
        multiply_block(sums, a, w, inputs, tile_rows);
    }
    Sums done;
    EACH(r, tile_rows) EACH(v, TILE_VECTORS) done[r][v] = row_sums(sums, r, v);
    const float *scale = linear->scale + column, *sum = linear->sum + column, *bias = linear->bias + column;
    for (int r = 0; r < smaller(tile_rows, rows - row); r++) {
        float step = s->steps[row + r], low = s->lows[row + r], *to = out + (long)(row + r) * stride;
        EACH(v, TILE_VECTORS) {
            int j = v * LANES;
            Floats y = (floats(done[r][v]) * step + AT(sum + j) * low) * AT(scale + j) + AT(bias + j);
            if (ending == ADD) y += AT(to + j);
            if (ending == APPLY_GELU) y = gelu(y);
            if (ending == APPLY_SILU) y = silu(y);
            if (ending == GATE) y *= AT(to + j);
            AT(to + j) = y;
        }
    }
}

/* The rows that were last quantised, times `count` of the outputs from `first` on. */
static void multiply(const Linear *linear, const Scratch *s, int rows, int first, int count, float *out, int stride,
                     enum Ending ending) {
    const long inputs = linear->inputs;
    for (int column = first; column < first + count; column += TILE, out += TILE) {
        /* Each tile fetches an eighth of the next columns' weights, which are too many to stay in the cache. */
        const char *ahead = (const char *)linear->weights + (column + TILE) * inputs;
        for (int row = 0, part = 0; row < rows; row += TILE_ROWS, part = smaller(part + 1, 7))
            if (rows - row > 2) multiply_tile(linear, s, row, rows, column, out, stride, ahead + part * inputs * TILE / 8, ending, TILE_ROWS);
            else multiply_tile(linear, s, row, rows, column, out, stride, ahead + part * inputs * TILE / 8, ending, 2);
    }
}
