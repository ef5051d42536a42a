/* Self-attention, in 16-bit integers. */
#pragma once
#include "model.h"

/* `rotary` holds, for each position, the cosines and then the sines. */
static void rotate(float *x, int stride, int rows, int width, int size, const float *rotary) {
    for (int row = 0; row < rows; row++, x += stride, rotary += size)
        for (int head = 0; head < width; head += size)
            for (int j = 0; j < size / 2; j += LANES) {
                Floats a = AT(x + head + j), b = AT(x + head + size / 2 + j);
                Floats cosine = AT(rotary + j), sine = AT(rotary + size / 2 + j);
                AT(x + head + j) = a * cosine - b * sine, AT(x + head + size / 2 + j) = b * cosine + a * sine;
            }
}

static float largest(const float *x, int stride, int rows, int size) {
    Floats highs = all(1e-10f), lows = {0};
    for (int row = 0; row < rows; row++, x += stride)
        for (int j = 0; j < size; j += LANES) __builtin_prefetch(x + 8 * stride + j), highs = most(highs, AT(x + j)), lows = least(lows, AT(x + j));
    return most_of(most(highs, -lows));
}

/* TILE_ROWS rows of `a` times KEYS columns of `b`, which holds `pairs` pairs of rows, interleaved. */
INLINE void multiply_shorts(const int16_t *a, long a_stride, const Word *b, long b_stride, int pairs, float scale,
                            float *out, long stride, int rows) {
    Ints sums[TILE_ROWS][2];
    EACH(r, TILE_ROWS) EACH(v, 2) sums[r][v] = (Ints){0};
#pragma GCC unroll 4
    for (long k = 0; k < pairs; k++) {
        Ints left = INTS_AT(b + k * b_stride), right = INTS_AT(b + k * b_stride + LANES);
        EACH(r, TILE_ROWS) {
            Ints two = word_at(a + r * a_stride + 2 * k);
            sums[r][0] = dot_shorts(sums[r][0], two, left), sums[r][1] = dot_shorts(sums[r][1], two, right);
        }
    }
    EACH(r, TILE_ROWS) if (r < rows) EACH(v, 2) AT(out + r * stride + v * LANES) = floats(sums[r][v]) * scale;
}

/* Shares of 32767 for the scores from `from` to `to`, and none for the others from `start` to `end`. */
INLINE void softmax(float *scores, int16_t *shares, int start, int from, int to, int end) {
    Floats kept = AT(scores + from);
    for (int j = start; j < from; j += LANES) AT(scores + j) = all(-1e30f), AT(scores + from) = kept;
    for (int j = to; j < end; j += LANES) AT(scores + j) = all(-1e30f);
    Floats highs = all(-1e30f), sum = {0};
    for (int j = start; j < end; j += LANES) highs = most(highs, AT(scores + j));
    float high = most_of(highs);
    for (int j = start; j < end; j += LANES) sum += AT(scores + j) = power_of_two(AT(scores + j) - high);
    float scale = 32767 / sum_of(sum);
    for (int j = start; j < end; j += LANES) store_shorts(shares + j, rounded(AT(scores + j) * scale));
}

/* One head, for the first `rows` of `count` tokens. Its result replaces its queries. */
static void attend(float *q, int width, int size, int rows, int count, int reach, Scratch *s) {
    const long stride = QKV_STRIDE(width), padded = rounded_up(count, KEYS) + LANES;
    const float *k = q + width, *v = k + width;
    /* With 12 bits each, a sum of 128 products fits. */
    float q_scale = 4095 / largest(q, stride, rows, size), k_scale = 4095 / largest(k, stride, count, size);
    float v_scale = 32767 / largest(v, stride, count, size);
    for (int token = 0; token < count; token++) {
        Word pairs[64], *keys = s->keys + token / KEYS * KEYS * size / 2 + token % KEYS;
        const float *value = v + token * stride, *next = token + 1 < count ? value + stride : value;
        for (int j = 0; j < size; j += LANES) {
            if (token < rows) store_shorts(s->queries + token * size + j, rounded(AT(q + token * stride + j) * q_scale));
            store_shorts((int16_t *)pairs + j, rounded(AT(k + token * stride + j) * k_scale));
            if (token % 2 == 0)
                INTS_AT(s->values + token / 2 * size + j) =
                    (rounded(AT(value + j) * v_scale) & 0xffff) | rounded(AT(next + j) * v_scale) * 65536;
        }
        for (int j = 0; j < size / 2; j++) keys[j * KEYS] = pairs[j];
    }
    float score_scale = (float)M_LOG2E / sqrtf(size) / q_scale / k_scale;
    for (int row = 0; row < rows; row += TILE_ROWS) {
        int here = smaller(TILE_ROWS, rows - row);
        int start = larger(row - reach, 0) / KEYS * KEYS, end = smaller(row + here + reach, count);
        for (int key = start; key < end; key += KEYS)
            multiply_shorts(s->queries + row * size, size, s->keys + key * size / 2, KEYS, size / 2, score_scale,
                            s->scores + key, padded, TILE_ROWS);
        for (int r = 0; r < here; r++)
            softmax(s->scores + r * padded, s->shares + r * padded, start, larger(row + r - reach, 0),
                    smaller(row + r + reach + 1, count), rounded_up(end, LANES));
        for (int j = 0; j < size; j += KEYS)
            multiply_shorts(s->shares + start, padded, s->values + start / 2 * size + j, size, (end - start + 1) / 2,
                            1 / (32767 * v_scale), q + row * stride + j, stride, here);
    }
}
