#include "wordpiece.h"

#include <string.h>

typedef struct { int32_t *ids; int count, capacity; } Tokens;

static int piece_size(const WordPiece *w, int piece) { return w->starts[piece + 1] - w->starts[piece]; }
static int continues_character(uint8_t byte) { return (byte & 0xc0) == 0x80; }

/* The slot that holds these bytes, or else the empty one where they belong. The hash is FNV-1a. */
static int32_t *slot_of(const WordPiece *w, const uint8_t *bytes, int size) {
    uint32_t hash = 2166136261u;
    for (int at = 0; at < size; at++) hash = (hash ^ bytes[at]) * 16777619u;
    for (hash ^= hash >> 15;; hash++) {
        int32_t *slot = w->slots + (hash & (w->slot_count - 1));
        int piece = *slot - 1;
        if (piece < 0 || (piece_size(w, piece) == size && !memcmp(w->pieces + w->starts[piece], bytes, size))) return slot;
    }
}

void fill_slots(const WordPiece *w) {
    for (int piece = 0; piece < w->piece_count; piece++) *slot_of(w, w->pieces + w->starts[piece], piece_size(w, piece)) = piece + 1;
}

static void append(Tokens *tokens, int32_t id) {
    if (tokens->count < tokens->capacity) tokens->ids[tokens->count] = id;
    tokens->count++;
}

/* Takes the longest piece that fits, again and again. There must be room for the prefix before `word`. */
static void split_word(const WordPiece *w, uint8_t *word, int size, int chars, Tokens *tokens) {
    const int before = tokens->count, prefix_size = piece_size(w, w->piece_count);
    int start = 0;
    while (start < size && chars <= w->max_word_chars) {
        int from = start ? start - prefix_size : 0, piece = -1;
        int end = size < from + w->longest_piece ? size : from + w->longest_piece;
        memcpy(word + from, w->pieces + w->starts[w->piece_count], start - from);
        for (; end > start; end--) {
            if (end < size && continues_character(word[end])) continue;
            if ((piece = *slot_of(w, word + from, end - from) - 1) >= 0) break;
        }
        if (piece < 0) break;
        append(tokens, w->ids[piece]);
        start = end;
    }
    if (start < size) {
        tokens->count = before;
        append(tokens, w->unknown_id);
    }
}

static int has_added_token(const WordPiece *w, const uint8_t *text, int size) {
    const uint8_t *end = text + size;
    for (int added = w->piece_count + 1; added <= w->piece_count + w->added_count; added++) {
        const uint8_t *token = w->pieces + w->starts[added];
        for (const uint8_t *at = text; (at = memchr(at, token[0], end - at)); at++)
            if (end - at >= piece_size(w, added) && !memcmp(at, token, piece_size(w, added))) return 1;
    }
    return 0;
}

static uint32_t next_code_point(const uint8_t **at, const uint8_t *end) {
    uint32_t code = *(*at)++;
    if (code < 0x80) return code;
    code &= code < 0xe0 ? 0x1f : code < 0xf0 ? 0x0f : 0x07;
    while (*at < end && continues_character(**at)) code = code << 6 | (*(*at)++ & 0x3f);
    return code;
}

int tokenise(const WordPiece *w, const uint8_t *text, int size, int max_chars, int32_t *ids, int capacity, int *cut) {
    if (has_added_token(w, text, size)) return NEEDS_LIBRARY;
    Tokens tokens = {ids, 0, capacity};
    uint8_t buffer[CHARACTER_BYTES + MAX_WORD_BYTES], *word = buffer + CHARACTER_BYTES;
    int word_size = 0, word_chars = 0;
    const uint8_t *at = text, *end = text + size;
    for (int chars = 0; at < end && chars < max_chars; chars++) {
        uint32_t code = next_code_point(&at, end);
        if (code >= (uint32_t)w->character_count) return NEEDS_LIBRARY;
        const uint8_t *normalised = w->characters + code * CHARACTER_BYTES;
        /* Another thread may be adding characters, and it writes this byte last. */
        int stop = __atomic_load_n(normalised, __ATOMIC_ACQUIRE);
        if (!stop) return NEEDS_LIBRARY;
        for (int j = 1; j < stop; j++) {
            if (normalised[j] == ' ') {
                split_word(w, word, word_size, word_chars, &tokens);
                word_size = word_chars = 0;
                continue;
            }
            word_chars += !continues_character(normalised[j]);
            if (word_size < MAX_WORD_BYTES) word[word_size++] = normalised[j];
        }
    }
    split_word(w, word, word_size, word_chars, &tokens);
    *cut = at < end;
    return tokens.count;
}
