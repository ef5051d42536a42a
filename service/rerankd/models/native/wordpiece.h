/* BERT's tokenizer. wordpiece.py mirrors the struct, and fills in its tables from the tokenizers library's own. */
#pragma once
#include <stdint.h>

#include "mirrored.h"

#define CHARACTER_BYTES 16
#define MAX_WORD_BYTES 1024
#define NEEDS_LIBRARY (-1)

typedef struct {
    /* For each code point: 1 + the length of what it normalises to, or 0 if that is not known, and then those bytes,
     * with a space wherever a word ends. */
    uint8_t *characters;
    /* Piece n is the bytes of `pieces` from starts[n] to starts[n + 1], and its token is ids[n]. The vocabulary's come
     * first, then the prefix of a piece that continues a word, and then the added tokens. */
    const uint8_t *pieces;
    const int32_t *starts, *ids;
    int32_t *slots; /* A hash table of 1 + a piece's number, with a power of two of them. */
    int character_count, piece_count, added_count, slot_count, longest_piece, max_word_chars, unknown_id;
} WordPiece;
MIRRORED(WordPiece);

/* Fills the hash table, which must be all zeros. */
void fill_slots(const WordPiece *w);

/* Gives each code point, which must not be known yet, its entry in `characters`. Other threads may be tokenising. */
void add_characters(const WordPiece *w, const uint32_t *codes, const uint8_t *entries, int count);

/* Returns the number of tokens in the first `max_chars` characters of valid UTF-8, and stores the first `capacity`.
 * `cut` is set if more characters follow. A text with an added token or an unknown character NEEDS_LIBRARY. */
int tokenise(const WordPiece *w, const uint8_t *text, int size, int max_chars, int32_t *ids, int capacity, int *cut);
