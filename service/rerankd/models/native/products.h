/* Activations times 8-bit weights, a tile at a time. */
#pragma once
#include "block.h"

/* A smoothed activation becomes low + step * byte, with a low and a step for each row. It takes a tile's rows together, so
 * that none waits for its own reductions and divisions. */
static void quantise(const Linear *linear, const float *from, long stride, int rows, Scratch *s) {
    const long inputs = linear->inputs;
    const float *smooth = linear->smooth;
    for (int first = 0; first < rows; first += TILE_ROWS) {
        const float *x[TILE_ROWS];
        Floats lows[TILE_ROWS], highs[TILE_ROWS], scales[TILE_ROWS], zeros[TILE_ROWS];
        EACH(r, TILE_ROWS) {
            x[r] = from + smaller(first + r, rows - 1) * stride;
            lows[r] = highs[r] = all(0);
        }
        for (long j = 0; j < inputs; j += LANES) EACH(r, TILE_ROWS) {
            Floats value = AT(x[r] + j) * AT(smooth + j);
            lows[r] = least(lows[r], value);
            highs[r] = most(highs[r], value);
        }
        EACH(r, TILE_ROWS) {
            float depth = most_of(-lows[r]), step = (most_of(highs[r]) + depth) * (1.0f / LEVELS) + 1e-20f;
            /* Zero stays exact, since most of what follows a GELU is near it. */
            float scale = 1 / step, zero = nearbyintf(depth * scale);
            s->steps[first + r] = step;
            s->lows[first + r] = -zero * step;
            scales[r] = all(scale);
            zeros[r] = all(zero);
        }
        /* As [rows / TILE_ROWS][inputs / DEPTH][TILE_ROWS][DEPTH], which a tile reads straight through. */
        uint8_t *bytes = s->bytes + first * inputs;
        for (long j = 0; j < inputs; j += BLOCK) {
            Floats factors[BLOCK / LANES];
            EACH(v, BLOCK / LANES) factors[v] = AT(smooth + j + v * LANES);
            EACH(r, TILE_ROWS) {
                Ints levels[BLOCK / LANES];
                EACH(v, BLOCK / LANES)
                    levels[v] = rounded(least(AT(x[r] + j + v * LANES) * factors[v] * scales[r] + zeros[r], all(LEVELS)));
                store_levels(bytes + j * TILE_ROWS + r * DEPTH, levels);
            }
        }
    }
}

INLINE void sum_rows(const uint8_t *a, const int8_t *w, long inputs, const char *ahead, int lines, Sums done, const int tile_rows) {
    Sums sums;
    EACH(r, tile_rows) EACH(v, TILE_VECTORS) sums[r][v] = (Ints){0};
    const uint8_t *end = a + TILE_ROWS * inputs;
    do {
        for (int line = 0; line < lines; line++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
        multiply_block(sums, a, w, inputs, tile_rows);
        a += TILE_ROWS * BLOCK;
        w += BLOCK * STRIP;
    } while (a < end);
    EACH(r, tile_rows) EACH(v, TILE_VECTORS) done[r][v] = row_sums(sums, r, v);
}

/* Inlined, it would lose some of its registers to its caller's constants. */
static NOINLINE void sum_tile(const uint8_t *a, const int8_t *w, long inputs, const char *ahead, int lines, Sums done, int rows) {
    if (rows <= 2) sum_rows(a, w, inputs, ahead, lines, done, 2);
    else if (rows <= 4) sum_rows(a, w, inputs, ahead, lines, done, 4);
    else sum_rows(a, w, inputs, ahead, lines, done, TILE_ROWS);
}

INLINE void finish_tile(const Linear *linear, const Scratch *s, Sums sums, int row, int rows, int column, float *out,
                        long stride, enum Ending ending) {
    Floats scale[TILE_VECTORS], sum[TILE_VECTORS], bias[TILE_VECTORS];
    EACH(v, TILE_VECTORS) {
        int j = column + v * LANES;
        scale[v] = AT(linear->scale + j);
        sum[v] = AT(linear->sum + j);
        bias[v] = AT(linear->bias + j);
    }
    for (int r = 0; r < rows; r++) {
        float step = s->steps[row + r], low = s->lows[row + r], *to = out + (row + r) * stride;
        Floats y[TILE_VECTORS];
        EACH(v, TILE_VECTORS) y[v] = (floats(sums[r][v]) * step + sum[v] * low) * scale[v] + bias[v];
        if (ending == ADD) EACH(v, TILE_VECTORS) y[v] += AT(to + v * LANES);
        if (ending == APPLY_GELU) EACH(v, TILE_VECTORS) y[v] = gelu(y[v]);
        if (ending == APPLY_SILU) EACH(v, TILE_VECTORS) y[v] = silu(y[v]);
        if (ending == GATE) EACH(v, TILE_VECTORS) y[v] *= AT(to + v * LANES);
        EACH(v, TILE_VECTORS) AT(to + v * LANES) = y[v];
    }
}

/* The rows that were last quantised, times `count` of the outputs from `first` on. */
static NOINLINE void multiply(const Linear *linear, const Scratch *s, int rows, int first, int count, float *out, int stride,
                              enum Ending ending) {
    const long inputs = linear->inputs;
    /* The tiles share the fetching of the next columns' weights, which are too many to stay in the cache. Each fetches
     * `lines` of the cache's lines with every block. */
    const int parts = larger((rows + TILE_ROWS - 1) / TILE_ROWS, 1), lines = (BLOCK * TILE / 64 + parts - 1) / parts;
    for (int column = first; column < first + count; column += TILE, out += TILE) {
        const char *ahead = (const char *)linear->weights + (column + TILE) * inputs;
        for (int row = 0, left = BLOCK * TILE / 64; row < rows; row += TILE_ROWS) {
            const int here = smaller(TILE_ROWS, rows - row), fetched = smaller(lines, left);
            _Alignas(64) Sums sums;
            sum_tile(s->bytes + row * inputs, linear->weights + column * inputs, inputs, ahead, fetched, sums, here);
            left -= fetched;
            ahead += fetched * 64 * inputs / BLOCK;
            finish_tile(linear, s, sums, row, here, column, out, stride, ending);
        }
    }
}
