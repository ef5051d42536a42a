/* A packed model, which library.py mirrors, and the memory that one input works in. */
#pragma once
#include "mirrored.h"
#include "simd.h"

#define TILE (TILE_VECTORS * LANES)
#define STRIP 16           /* Weights are stored as [outputs / STRIP][inputs / 4][STRIP][4]. */
#define BLOCK 16           /* Inputs that a tile takes at a time. */
#define CHUNK 96           /* Tokens that go through a layer's products together, so that they stay in the cache. */
#define QKV_STRIDE(width) (3 * (width) + STRIP) /* Or one head's rows would all fall in a few of the cache's sets. */

typedef struct { const float *gain, *bias; } Norm;  /* With no gain, it does nothing. */
typedef struct { const int8_t *weights; const float *smooth, *scale, *sum, *bias; int inputs, outputs; } Linear;
typedef struct { Linear qkv, out, up, down; Norm first, second; const float *rotary; int reach; } Layer;
typedef struct { const float *weights, *bias; Norm norm; int outputs, activation; } Dense;
typedef struct Model {
    const float *words;
    const uint16_t *bfloat16_words; /* Instead of `words`. */
    const float *types, *positions;
    Norm embedded, last;
    const Layer *layers;
    const Dense *head;
    int layer_count, head_count, width, heads, activation, pre_norm, first_only, word_count, type_count, position_count;
    float epsilon;
} Model;
MIRRORED(Norm); MIRRORED(Linear); MIRRORED(Layer); MIRRORED(Dense); MIRRORED(Model);

typedef struct {
    float *x, *qkv;         /* Every token's state, and its query, key and value. */
    float *normed, *hidden; /* For one chunk. */
    /* The rows that were last quantised. An activation is its row's low, plus its row's step times its byte. */
    float steps[CHUNK + TILE_ROWS], lows[CHUNK + TILE_ROWS];
    uint8_t *bytes;
    float *channel_lows, *channel_highs; /* Of the keys, and then of the values. */
    Word *keys, *values;                 /* One head's, quantised. */
} Scratch;

/* What a product does with its result. GATE multiplies what is already there by it. */
enum Ending { STORE, ADD, APPLY_GELU, APPLY_SILU, GATE };
enum Activation { NONE, TANH, GELU, SILU };
