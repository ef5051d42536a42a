/* One unpadded input through a BERT or ModernBERT encoder, on one thread.
 *
 * Weights are 8-bit, and each token's activations are quantised by themselves. Attention is in integers too, and
 * everything else is in fp32. library.py compiles this once for each instruction set, and mirrors the structs.
 */
#include <string.h>

#include "attention.h"
#include "first_token.h"
#include "kernel.h"
#include "products.h"

#define NORM_ROWS 6
#define WORDS_AHEAD 8 /* How many tokens early a word's row is fetched, since the table is far larger than the cache. */

static void normalise(const float *from, float *to, int rows, int width, Norm norm, float epsilon) {
    if (!norm.gain) {
        memmove(to, from, sizeof(float) * rows * width);
        return;
    }
    /* Several rows at a time, so that none waits for its own reductions. The last may be done more than once. */
    for (int first = 0; first < rows; first += NORM_ROWS) {
        long at[NORM_ROWS];
        Floats sums[NORM_ROWS] = {0}, squares[NORM_ROWS] = {0}, means[NORM_ROWS], scales[NORM_ROWS];
        EACH(r, NORM_ROWS) at[r] = (long)smaller(first + r, rows - 1) * width;
        for (long j = 0; j < width; j += LANES) EACH(r, NORM_ROWS) sums[r] += AT(from + at[r] + j);
        EACH(r, NORM_ROWS) means[r] = all(sum_of(sums[r]) / width);
        for (long j = 0; j < width; j += LANES) EACH(r, NORM_ROWS) {
            Floats centred = AT(from + at[r] + j) - means[r];
            squares[r] += centred * centred;
        }
        EACH(r, NORM_ROWS) scales[r] = all(1 / sqrtf(sum_of(squares[r]) / width + epsilon));
        for (long j = 0; j < width; j += LANES) {
            Floats y[NORM_ROWS];
            EACH(r, NORM_ROWS) y[r] = (AT(from + at[r] + j) - means[r]) * scales[r] * AT(norm.gain + j) + AT(norm.bias + j);
            EACH(r, NORM_ROWS) AT(to + at[r] + j) = y[r];
        }
    }
}

static void embed(const Model *m, const int32_t *ids, const int32_t *types, int count, float *x) {
    const long width = m->width;
    for (long token = 0; token < count; token++) {
        const long word = ids[token] * width, ahead = ids[smaller(token + WORDS_AHEAD, count - 1)] * width;
        for (int j = 0; j < width; j += LANES) {
            __builtin_prefetch(m->words ? (const void *)(m->words + ahead + j) : m->bfloat16_words + ahead + j);
            Floats sum = m->words ? AT(m->words + word + j) : from_bfloat16(m->bfloat16_words + word + j);
            if (m->types) sum += AT(m->types + types[token] * width + j) + AT(m->positions + token * width + j);
            AT(x + token * width + j) = sum;
        }
    }
    normalise(x, x, count, width, m->embedded, m->epsilon);
}

/* How many tokens' states must enter a layer. Sliding windows carry only the nearest ones to the first token. */
static int tokens_needed(const Model *m, int layer, int count) {
    int needed = m->first_only ? 1 : count;
    for (; layer < m->layer_count; layer++) needed = smaller(needed + m->layers[layer].reach, count);
    return needed;
}

/* Equal chunks, so that the last is not a few tokens for which all the weights are read again. */
static int chunk_for(int count) {
    const int chunks = (count - 1) / CHUNK + 1;
    return rounded_up((count - 1) / chunks + 1, TILE_ROWS);
}

/* What the first `rows` of `count` tokens gather from them all, in their rows of `qkv`. */
static void run_attention(const Model *m, const Layer *layer, int count, int rows, Scratch *s) {
    const int width = m->width, size = width / m->heads, stride = QKV_STRIDE(width), chunk = chunk_for(count);
    /* A rotation differs for each key, so it cannot be folded into the query. */
    if (rows == 1 && !layer->rotary && !m->pre_norm) return attend_first(&layer->qkv, width, size, count, s);
    for (int j = 0; j < 2 * width; j += LANES) {
        AT(s->channel_lows + j) = all(INFINITY);
        AT(s->channel_highs + j) = all(-INFINITY);
    }
    for (long start = 0; start < count; start += chunk) {
        int here = smaller(chunk, count - start);
        float *x = s->x + start * width, *qkv = s->qkv + start * stride;
        if (m->pre_norm) normalise(x, s->normed, here, width, layer->first, m->epsilon);
        quantise(&layer->qkv, m->pre_norm ? s->normed : x, width, here, s);
        multiply(&layer->qkv, s, smaller(here, rows - start), 0, width, qkv, stride, STORE);
        multiply(&layer->qkv, s, here, width, 2 * width, qkv + width, stride, STORE);
        if (layer->rotary) {
            rotate(qkv, stride, smaller(here, rows - start), width, size, layer->rotary + start * size);
            rotate(qkv + width, stride, here, width, size, layer->rotary + start * size);
        }
        widen_ranges(qkv + width, stride, here, 2 * width, s);
    }
    attend(width, size, rows, count, layer->reach, s);
}

/* Reads the states of `count` tokens, and updates the first `rows`. */
static void run_layer(const Model *m, const Layer *layer, int count, int rows, Scratch *s) {
    const int width = m->width, hidden = layer->down.inputs, stride = QKV_STRIDE(width), chunk = chunk_for(rows);
    run_attention(m, layer, count, rows, s);
    for (long start = 0; start < rows; start += chunk) {
        int here = smaller(chunk, rows - start);
        float *x = s->x + start * width, *normed = m->pre_norm ? s->normed : x;
        quantise(&layer->out, s->qkv + start * stride, stride, here, s);
        multiply(&layer->out, s, here, 0, width, x, width, ADD);
        normalise(x, normed, here, width, m->pre_norm ? layer->second : layer->first, m->epsilon);
        quantise(&layer->up, normed, width, here, s);
        multiply(&layer->up, s, here, 0, hidden, s->hidden, hidden + STRIP, m->activation == SILU ? APPLY_SILU : APPLY_GELU);
        multiply(&layer->up, s, here, hidden, layer->up.outputs - hidden, s->hidden, hidden + STRIP, GATE);
        quantise(&layer->down, s->hidden, hidden + STRIP, here, s);
        multiply(&layer->down, s, here, 0, width, x, width, ADD);
        if (!m->pre_norm) normalise(x, x, here, width, layer->second, m->epsilon);
    }
}

static float activated(float x, enum Activation activation) {
    switch (activation) {
    case TANH: return tanhf(x);
    case GELU: return x * erfcf(-x * (float)M_SQRT1_2) / 2;
    case SILU: return x / (1 + expf(-x));
    default: return x;
    }
}

/* From the mean of `rows` of `x`, which it overwrites, to the logits. */
static void run_head(const Model *m, float *x, int rows, float *spare, float *out) {
    for (long row = 1; row < rows; row++)
        for (int j = 0; j < m->width; j += LANES) AT(x + j) += AT(x + row * m->width + j);
    for (int j = 0; j < m->width; j += LANES) AT(x + j) /= (float)rows;
    for (const Dense *dense = m->head; dense < m->head + m->head_count; dense++) {
        for (int output = 0; output < dense->outputs; output++) {
            Floats sum = {0};
            for (int j = 0; j < m->width; j += LANES) sum += AT(x + j) * AT(dense->weights + output * m->width + j);
            spare[output] = activated(sum_of(sum) + dense->bias[output], dense->activation);
        }
        normalise(spare, x, 1, dense->outputs, dense->norm, m->epsilon);
    }
    memcpy(out, x, sizeof(float) * m->head[m->head_count - 1].outputs);
}

/* The next array, in whole cache lines. The sum is of integers, since scratch_bytes gives no memory. */
static void *take(char *memory, size_t *used, size_t bytes) {
    void *array = (void *)((uintptr_t)memory + *used);
    *used += (bytes + 63) / 64 * 64;
    return array;
}

/* Divides `memory` between the arrays, and returns the bytes that they take. A tile may read past its last row. */
static size_t lay_out(const Model *m, size_t count, char *memory, Scratch *s) {
    size_t used = -(uintptr_t)memory % 64, width = m->width, size = width / m->heads, padded = count + KEYS;
    size_t widest = larger(m->layers[0].down.inputs, width) + STRIP;
    s->x = take(memory, &used, sizeof(float) * count * width);
    s->qkv = take(memory, &used, sizeof(float) * count * QKV_STRIDE(width));
    s->normed = take(memory, &used, sizeof(float) * CHUNK * width);
    s->hidden = take(memory, &used, sizeof(float) * CHUNK * widest);
    s->bytes = take(memory, &used, (CHUNK + TILE_ROWS) * widest);
    s->channel_lows = take(memory, &used, sizeof(float) * 2 * width);
    s->channel_highs = take(memory, &used, sizeof(float) * 2 * width);
    s->keys = take(memory, &used, sizeof(Word) * padded * size / PER_WORD);
    s->values = take(memory, &used, sizeof(Word) * padded * size / PER_WORD);
    return used;
}

size_t scratch_bytes(const Model *m, int count) {
    Scratch s;
    return lay_out(m, count, NULL, &s) + 64; /* The memory may begin anywhere in a cache line. */
}

int run(const Model *m, const int32_t *ids, const int32_t *types, int count, char *memory, float *out) {
    Scratch s;
    const long width = m->width, rows = m->first_only ? 1 : count;
    if (count < 1 || count > m->position_count) return 1;
    lay_out(m, count, memory, &s);
    for (int token = 0; token < count; token++) {
        if ((unsigned)ids[token] >= (unsigned)m->word_count) return 1;
        if (m->types && (unsigned)types[token] >= (unsigned)m->type_count) return 1;
    }
    embed(m, ids, types, count, s.x);
    for (int number = 0; number < m->layer_count; number++)
        run_layer(m, m->layers + number, tokens_needed(m, number, count), tokens_needed(m, number + 1, count), &s);
    normalise(s.x, m->head_count ? s.x : out, rows, width, m->last, m->epsilon);
    if (m->head_count) run_head(m, s.x, rows, s.normed, out);
    return 0;
}
