/* Attention for the first token alone, without making any token's key or value.
 *
 * Keys and values are linear in the states. So the keys' weights are applied to the one query, and the values' weights
 * to the mean of the states. There is so little to do that it is all done in fp32.
 */
#pragma once
#include "model.h"

/* The weights of LANES outputs for one input. */
INLINE Floats weights_of(const Linear *linear, long output, long four, const int byte) {
    Ints words = INTS_AT(linear->weights + output / STRIP * STRIP * linear->inputs + (four * STRIP + output % STRIP * 4));
    return floats((Ints)((Bits)words << (24 - 8 * byte)) >> 24);
}

/* `size` of the outputs from `first` on, for one row. */
static void apply(const Linear *linear, const float *x, int first, int size, float *smoothed, float *out) {
    for (int j = 0; j < linear->inputs; j += LANES) AT(smoothed + j) = AT(x + j) * AT(linear->smooth + j);
    for (int output = first; output < first + size; output += LANES, out += LANES) {
        Floats sums[4] = {0};
        for (int j = 0; j < linear->inputs; j += 4) EACH(i, 4) sums[i] += weights_of(linear, output, j, i) * smoothed[j + i];
        AT(out) = (sums[0] + sums[1] + sums[2] + sums[3]) * AT(linear->scale + output) + AT(linear->bias + output);
    }
}

/* The vector whose product with a state is that of `query` with the state's key, but for a constant. */
static void fold_keys(const Linear *linear, const float *query, int first, int size, float *folded) {
    for (int j = 0; j < linear->inputs; j += 4) {
        Floats sums[4] = {0};
        for (int output = 0; output < size; output += LANES) {
            Floats scaled = AT(query + output) * AT(linear->scale + first + output);
            EACH(i, 4) sums[i] += weights_of(linear, first + output, j, i) * scaled;
        }
        EACH(i, 4) folded[j + i] = sum_of(sums[i]) * linear->smooth[j + i];
    }
}

/* Turns base-2 logarithms into shares that add up to 1. */
static void softmax(float *scores, int count) {
    AT(scores + count) = all(-INFINITY);
    Floats highs = all(-INFINITY), sum = {0};
    for (int j = 0; j < count; j += LANES) highs = most(highs, AT(scores + j));
    float high = most_of(highs);
    for (int j = 0; j < count; j += LANES) {
        AT(scores + j) = power_of_two(AT(scores + j) - high);
        sum += AT(scores + j);
    }
    float scale = 1 / sum_of(sum);
    for (int j = 0; j < count; j += LANES) AT(scores + j) *= scale;
}

/* Its result is the first row of `qkv`, as that of `attend` is. */
static void attend_first(const Linear *qkv, int width, int size, int count, Scratch *s) {
    const float scale = (float)M_LOG2E / sqrtf(size);
    float *folded = s->normed, *mean = folded + width, *smoothed = mean + width, *shares = (float *)s->keys;
    apply(qkv, s->x, 0, width, smoothed, s->qkv);
    for (int head = 0; head < width; head += size) {
        fold_keys(qkv, s->qkv + head, width + head, size, folded);
        for (long token = 0; token < count; token++) {
            Floats sums[4] = {0};
            for (int j = 0; j < width; j += 4 * LANES)
                EACH(v, 4) sums[v] += AT(s->x + token * width + j + v * LANES) * AT(folded + j + v * LANES);
            shares[token] = sum_of(sums[0] + sums[1] + (sums[2] + sums[3])) * scale;
        }
        softmax(shares, count);
        for (int j = 0; j < width; j += 4 * LANES) {
            Floats sums[4] = {0};
            for (long token = 0; token < count; token++) EACH(v, 4) sums[v] += AT(s->x + token * width + j + v * LANES) * shares[token];
            EACH(v, 4) AT(mean + j + v * LANES) = sums[v];
        }
        apply(qkv, mean, 2 * width + head, size, smoothed, s->qkv + head);
    }
}
