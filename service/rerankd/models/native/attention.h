/* Self-attention in integers, over a span of keys at a time, with a running softmax (Milakov and Gimelshein, 2018).
 *
 * A vector holds one key's scores for LANES queries, so that the softmax never has to reduce across lanes.
 */
#pragma once
#include "model.h"

#define SPAN 32                           /* Keys whose shares have one scale. With more, small shares round to nothing. */
#define KEYS 8                            /* Keys that are scored together. */
#define QUERIES (LANES == 16 ? 8 : 4)     /* Queries whose values are summed together. */
#define ROWS_AHEAD 12                     /* How many tokens early a key and a value are fetched. */
#define MAX_HEAD_SIZE 128
#define MASKED -1e30f
#define OCTAVE 0x1p23f                    /* Scores are base-2 logarithms, in the units of a float's bits. */

/* Shares go from 0 to LARGEST, and queries half as far on each side of 0. Keys and values start from KEY_LOW and
 * VALUE_LOW, so as to be signed or not as the instructions need. */
#if defined(__aarch64__)
#define PER_WORD 4
#define LARGEST 255
#define KEY_LOW -128
#define VALUE_LOW 0
#define dot_keys dot_signed
#define dot_shares dot_unsigned
INLINE void store_key(Word *to, const Ints *levels) { store_signed_block((int8_t *)to, levels); }
#elif LEVELS == 255
#define PER_WORD 4
#define LARGEST 255
#define KEY_LOW 0
#define VALUE_LOW -127
#define dot_keys more_bytes
#define dot_shares more_bytes
INLINE void store_key(Word *to, const Ints *levels) { store_block((uint8_t *)to, levels); }
#else
/* Where bytes cannot be summed in 32 bits, shorts are about as fast. A head's sum fits. */
#define PER_WORD 2
#define LARGEST 8191
#define KEY_LOW -4096
#define VALUE_LOW -4095
#define dot_keys dot_shorts
#define dot_shares dot_shorts
INLINE void store_key(Word *to, const Ints *levels) { EACH(v, BLOCK / LANES) store_shorts((int16_t *)to + v * LANES, levels[v]); }
#endif
#define SIGNED_LARGEST (LARGEST / 2)
#define BITS (32 / PER_WORD)

/* A word in each lane, from that lane of PER_WORD vectors. */
INLINE Ints interleaved(const Ints *levels, int is_signed) {
    Bits words = {0};
    EACH(i, PER_WORD) words |= (is_signed ? (Bits)levels[i] & ((1 << BITS) - 1) : (Bits)levels[i]) << i * BITS;
    return (Ints)words;
}

/* `rotary` holds, for each position, the cosines and then the sines. */
static void rotate(float *x, int stride, int rows, int width, int size, const float *rotary) {
    for (int row = 0; row < rows; row++, x += stride, rotary += size)
        for (int head = 0; head < width; head += size)
            for (int j = 0; j < size / 2; j += LANES) {
                Floats a = AT(x + head + j), b = AT(x + head + size / 2 + j);
                Floats cosine = AT(rotary + j), sine = AT(rotary + size / 2 + j);
                AT(x + head + j) = a * cosine - b * sine;
                AT(x + head + size / 2 + j) = b * cosine + a * sine;
            }
}

/* Widens each channel's range to take in `rows` more keys and values. */
static void widen_ranges(const float *x, long stride, int rows, int channels, Scratch *s) {
    for (int j = 0; j < channels; j += 4 * LANES) {
        Floats lows[4], highs[4];
        EACH(v, 4) {
            lows[v] = AT(s->channel_lows + j + v * LANES);
            highs[v] = AT(s->channel_highs + j + v * LANES);
        }
        for (int row = 0; row < rows; row++) EACH(v, 4) {
            Floats value = AT(x + row * stride + j + v * LANES);
            lows[v] = least(lows[v], value);
            highs[v] = most(highs[v], value);
        }
        EACH(v, 4) {
            AT(s->channel_lows + j + v * LANES) = lows[v];
            AT(s->channel_highs + j + v * LANES) = highs[v];
        }
    }
}

INLINE Floats range_of(const Scratch *s, int channel) {
    return AT(s->channel_highs + channel) - AT(s->channel_lows + channel) + 1e-20f;
}

/* One head's keys as [token][size], and its values as [token / PER_WORD][size][PER_WORD]. Each channel has its own
 * range. The last token is repeated to fill a tile. */
static NOINLINE void quantise_head(int head, int width, int size, int count, Scratch *s) {
    const long stride = QKV_STRIDE(width);
    const float *keys = s->qkv + width + head, *values = keys + width;
    Floats key_lows[MAX_HEAD_SIZE / LANES], key_scales[MAX_HEAD_SIZE / LANES];
    Floats value_lows[MAX_HEAD_SIZE / LANES], value_scales[MAX_HEAD_SIZE / LANES];
    for (int j = 0; j < size; j += LANES) {
        key_lows[j / LANES] = AT(s->channel_lows + head + j);
        key_scales[j / LANES] = LARGEST / range_of(s, head + j);
        value_lows[j / LANES] = AT(s->channel_lows + width + head + j);
        value_scales[j / LANES] = 2 * SIGNED_LARGEST / range_of(s, width + head + j);
    }
    Word *key_words = s->keys, *value_words = s->values;
    for (int token = 0; token < rounded_up(count, KEYS); token += PER_WORD)
        for (int j = 0; j < size; j += BLOCK) {
            Ints key_levels[BLOCK / LANES], value_levels[BLOCK / LANES][PER_WORD];
            EACH(i, PER_WORD) {
                long at = smaller(token + i, count - 1) * stride + j;
                __builtin_prefetch(keys + at + ROWS_AHEAD * stride);
                __builtin_prefetch(values + at + ROWS_AHEAD * stride);
                EACH(v, BLOCK / LANES) {
                    int part = j / LANES + v;
                    key_levels[v] = rounded((AT(keys + at + v * LANES) - key_lows[part]) * key_scales[part] + KEY_LOW);
                    value_levels[v][i] = rounded((AT(values + at + v * LANES) - value_lows[part]) * value_scales[part] + VALUE_LOW);
                }
                store_key(key_words + ((token + i) * size + j) / PER_WORD, key_levels);
            }
            EACH(v, BLOCK / LANES) INTS_AT(value_words + token / PER_WORD * size + j + v * LANES) = interleaved(value_levels[v], 1);
        }
}

/* Turns `rows` queries into one for each lane, and returns what a lane's products must be multiplied by to be scores.
 * The keys' steps go into the queries. Their lows add the same to all of a query's scores, which a softmax ignores. */
static NOINLINE Floats quantise_queries(const float *q, long stride, int rows, int head, int size, const Scratch *s,
                                        Ints *words) {
    Floats channels[MAX_HEAD_SIZE], high = all(1e-20f);
    for (int j = 0; j < size; j += LANES) {
        Floats x[LANES], range = range_of(s, head + j);
        EACH(pair, LANES / 2) EACH(half, 2) {
            const float *query = q + smaller(2 * pair + half, rows - 1) * stride + j;
            __builtin_prefetch(query + LANES * stride, 0, 2);
            x[2 * pair + half] = AT(query) * range;
        }
        transpose(x);
        EACH(pair, LANES / 2) {
            Floats a = x[2 * pair], b = x[2 * pair + 1];
            channels[j + 2 * pair] = a;
            channels[j + 2 * pair + 1] = b;
            high = most(high, most(most(a, b), -least(a, b)));
        }
    }
    Floats scale = SIGNED_LARGEST / high;
    for (int j = 0; j < size; j += PER_WORD) {
        Ints levels[PER_WORD];
        EACH(i, PER_WORD) levels[i] = rounded(channels[j + i] * scale);
        words[j / PER_WORD] = interleaved(levels, 1);
    }
    return high * (OCTAVE * (float)M_LOG2E / SIGNED_LARGEST / LARGEST / sqrtf(size));
}

/* Returns each query's highest score. */
INLINE Floats score_keys(const Word *keys, int count, const Ints *queries, int size, Floats scale, Floats *scores) {
    const int words = size / PER_WORD;
    Floats highs[2] = {all(MASKED), all(MASKED)};
    for (int key = 0; key < count; key += KEYS, keys += KEYS * words) {
        Ints sums[KEYS];
        EACH(k, KEYS) sums[k] = (Ints){0};
        for (int word = 0; word < words; word += 8)
            EACH(w, 8) EACH(k, KEYS) sums[k] = dot_keys(sums[k], word_at(keys + k * words + word + w), queries[word + w]);
        EACH(k, KEYS) {
            scores[key + k] = floats(sums[k]) * scale;
            highs[k % 2] = most(highs[k % 2], scores[key + k]);
        }
    }
    return most(highs[0], highs[1]);
}

/* Hides the keys that are out of a query's reach, and returns its highest score among the rest. The first key is
 * `offset` tokens after the first query. */
static Floats mask_window(Floats *scores, int count, int offset, int reach) {
    Floats high = all(MASKED);
    Ints distance;
    for (int lane = 0; lane < LANES; lane++) distance[lane] = offset - lane;
    for (int key = 0; key < count; key++, distance += 1) {
        Ints hidden = (distance > reach) | (distance < -reach);
        scores[key] = (Floats)(((Ints)scores[key] & ~hidden) | ((Ints)all(MASKED) & hidden));
        high = most(high, scores[key]);
    }
    return high;
}

/* Just under LARGEST times 2 to the power of a score that is at most 0, within 0.2%. */
INLINE Ints share_of(Floats score) {
    const float top = LARGEST / 1.002f;
    Ints bits = rounded(most(score, all(-30 * OCTAVE)));
    Floats mantissa = (Floats)((bits & 0x007fffff) | 0x3f800000);
    Floats power = (0.33718944f * top * mantissa - 0.01674260f * top) * mantissa + 0.68127793f * top;
    return rounded((Floats)((Ints)power + (bits & ~0x007fffff)));
}

/* Returns the sum of each query's shares. */
INLINE Floats share_out(const Floats *scores, int count, Floats high, Ints *shares) {
    const Ints ones = (Ints){0} + (PER_WORD == 4 ? 0x01010101 : 0x00010001);
    Ints sum = {0};
    for (int key = 0; key < count; key += PER_WORD) {
        Ints levels[PER_WORD];
        EACH(i, PER_WORD) levels[i] = share_of(scores[key + i] - high);
        shares[key / PER_WORD] = interleaved(levels, 0);
        sum = dot_shares(sum, shares[key / PER_WORD], ones);
    }
    return floats(sum);
}

/* Each query's row of `sums` becomes `kept` times itself, plus `weight` times its shares of `count` values. */
INLINE void add_values(const Word *shares, const Word *values, int count, int rows, int size, const float *kept,
                       const float *weight, float *sums, int is_first) {
    for (int row = 0; row < rows; row += QUERIES)
        for (int j = 0; j < size; j += 2 * LANES) {
            Ints products[QUERIES][2];
            EACH(r, QUERIES) EACH(v, 2) products[r][v] = (Ints){0};
            for (long word = 0; word < (count + PER_WORD - 1) / PER_WORD; word++) {
                Ints left = INTS_AT(values + word * size + j), right = INTS_AT(values + word * size + j + LANES);
                EACH(r, QUERIES) {
                    Ints share = word_at(shares + word * LANES + row + r);
                    products[r][0] = dot_shares(products[r][0], share, left);
                    products[r][1] = dot_shares(products[r][1], share, right);
                }
            }
            EACH(r, QUERIES) EACH(v, 2) {
                float *sum = sums + (row + r) * size + j + v * LANES;
                Floats added = floats(products[r][v]) * weight[row + r];
                if (!is_first) added += AT(sum) * kept[row + r];
                AT(sum) = added;
            }
        }
}

INLINE void attend_head(int head, int width, const int size, int rows, int count, int reach, Scratch *s) {
    const long stride = QKV_STRIDE(width);
    quantise_head(head, width, size, count, s);
    for (int row = 0; row < rows; row += LANES) {
        const int here = smaller(LANES, rows - row);
        const int start = larger(row - reach, 0) / KEYS * KEYS, end = smaller(row + here + reach, count);
        float *q = s->qkv + row * stride + head;
        _Alignas(64) Ints queries[MAX_HEAD_SIZE / PER_WORD], shares[SPAN / PER_WORD];
        _Alignas(64) Floats scores[SPAN], sums[MAX_HEAD_SIZE];
        Floats scale = quantise_queries(q, stride, here, head, size, s, queries), highest = all(MASKED), total = {0};
        for (int key = start; key < end; key += SPAN) {
            const int keys = smaller(SPAN, end - key), padded = rounded_up(keys, PER_WORD);
            Floats high = score_keys(s->keys + key * size / PER_WORD, keys, queries, size, scale, scores);
            if (reach < count) high = mask_window(scores, keys, key - row, reach);
            for (int k = keys; k < padded; k++) scores[k] = all(MASKED);
            Floats sum = share_out(scores, padded, high, shares), raised = most(highest, high);
            Floats kept = power_of_two((highest - raised) / OCTAVE), weight = power_of_two((high - raised) / OCTAVE);
            highest = raised;
            total = total * kept + sum * weight;
            add_values((Word *)shares, s->values + key / PER_WORD * size, keys, here, size, (float *)&kept, (float *)&weight,
                       (float *)sums, key == start);
        }
        Floats reciprocal = 1 / total;
        for (int j = 0; j < size; j += LANES) {
            Floats step = range_of(s, width + head + j) * (0.5f / SIGNED_LARGEST);
            Floats zero = AT(s->channel_lows + width + head + j) - VALUE_LOW * step;
            for (int r = 0; r < here; r++) AT(q + r * stride + j) = sums[(r * size + j) / LANES] * reciprocal[r] * step + zero;
        }
    }
}

/* For the first `rows` of `count` tokens, once the ranges are known. The results replace the queries. */
static NOINLINE void attend(int width, int size, int rows, int count, int reach, Scratch *s) {
    for (int head = 0; head < width; head += size)
        if (size == 32) attend_head(head, width, 32, rows, count, reach, s);
        else if (size == 64) attend_head(head, width, 64, rows, count, reach, s);
        else attend_head(head, width, size, rows, count, reach, s);
}
