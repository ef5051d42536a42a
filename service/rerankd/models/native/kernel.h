/* What kernel.c exports. */
#pragma once
#include <stddef.h>
#include <stdint.h>

struct Model;

/* How much `memory` is enough for any input of up to `count` tokens. */
size_t scratch_bytes(const struct Model *m, int count);

/* Writes the logits, or else the first token's state or every token's. Returns 1 if the input is outside the tables. */
int run(const struct Model *m, const int32_t *ids, const int32_t *types, int count, char *memory, float *out);
