/* Normalises text a character at a time, and splits each word into the vocabulary's pieces. */
#include "wordpiece.h"

#include <string.h>

typedef struct { int32_t *ids; int count, capacity; } Tokens;

static const uint8_t *piece_bytes(const WordPiece *w, int piece) { return w->pieces + w->starts[piece]; }
static int piece_size(const WordPiece *w, int piece) { return w->starts[piece + 1] - w->starts[piece]; }
static int continues_character(uint8_t byte) { return (byte & 0xc0) == 0x80; }

/* The slot that holds these bytes, or else the empty one where they belong. The hash is FNV-1a. */
static int32_t *slot_of(const WordPiece *w, const uint8_t *bytes, int size) {
    uint32_t hash = 2166136261u;
    for (int at = 0; at < size; at++) hash = (hash ^ bytes[at]) * 16777619u;
    hash ^= hash >> 15; /* Only the low bits choose a slot, and FNV mixes those least. */
    /* The table is at most half full, so this ends. */
    for (;; hash++) {
        int32_t *slot = w->slots + (hash & (w->slot_count - 1));
        int piece = *slot - 1;
        if (piece < 0 || (piece_size(w, piece) == size && !memcmp(piece_bytes(w, piece), bytes, size))) return slot;
    }
}

void fill_slots(const WordPiece *w) {
    for (int piece = 0; piece < w->piece_count; piece++) *slot_of(w, piece_bytes(w, piece), piece_size(w, piece)) = piece + 1;
}

void add_characters(const WordPiece *w, const uint32_t *codes, const uint8_t *entries, int count) {
    for (int number = 0; number < count; number++) {
        const uint8_t *from = entries + number * CHARACTER_BYTES;
        uint8_t *to = w->characters + codes[number] * CHARACTER_BYTES;
        memcpy(to + 1, from + 1, CHARACTER_BYTES - 1);
        /* The first byte says that the rest are there. With a plain store, an ARM core might see it before them. */
        __atomic_store_n(to, from[0], __ATOMIC_RELEASE);
    }
}

/* Tokens past the capacity are still counted, since a pair's two sides share the window by their whole lengths. */
static void append(Tokens *tokens, int32_t id) {
    if (tokens->count < tokens->capacity) tokens->ids[tokens->count] = id;
    tokens->count++;
}

/* The longest piece that the bytes begin with, or -1. It must go beyond the prefix, and end where a character does. */
static int longest_piece(const WordPiece *w, const uint8_t *bytes, int size, int prefix_size) {
    for (int end = size < w->longest_piece ? size : w->longest_piece; end > prefix_size; end--) {
        if (end < size && continues_character(bytes[end])) continue;
        const int piece = *slot_of(w, bytes, end) - 1;
        if (piece >= 0) return piece;
    }
    return -1;
}

/* Takes the longest piece, again and again. A word that is too long, or that cannot be split, is one unknown token. */
static void split_word(const WordPiece *w, uint8_t *word, int size, int chars, Tokens *tokens) {
    const int count_before = tokens->count, prefix = w->piece_count;
    int start = 0;
    while (start < size && chars <= w->max_word_chars) {
        /* The prefix goes over bytes that are done with, so that the rest of the word need not be copied. */
        const int prefix_size = start ? piece_size(w, prefix) : 0;
        uint8_t *rest = word + start - prefix_size;
        memcpy(rest, piece_bytes(w, prefix), prefix_size);
        const int piece = longest_piece(w, rest, prefix_size + size - start, prefix_size);
        if (piece < 0) break;
        append(tokens, w->ids[piece]);
        start += piece_size(w, piece) - prefix_size;
    }
    if (start < size) {
        tokens->count = count_before;
        append(tokens, w->unknown_id);
    }
}

/* The library finds these before it normalises, by rules that differ from token to token. */
static int has_added_token(const WordPiece *w, const uint8_t *text, int size) {
    const uint8_t *end = text + size;
    for (int added = w->piece_count + 1; added <= w->piece_count + w->added_count; added++) {
        const uint8_t *token = piece_bytes(w, added);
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
    /* split_word needs room for a prefix before the word. */
    uint8_t buffer[CHARACTER_BYTES + MAX_WORD_BYTES], *word = buffer + CHARACTER_BYTES;
    int word_size = 0, word_chars = 0;
    const uint8_t *at = text, *end = text + size;
    for (int chars = 0; at < end && chars < max_chars; chars++) {
        uint32_t code = next_code_point(&at, end);
        if (code >= (uint32_t)w->character_count) return NEEDS_LIBRARY;
        const uint8_t *normalised = w->characters + code * CHARACTER_BYTES;
        /* Another thread may be in add_characters. */
        int stop = __atomic_load_n(normalised, __ATOMIC_ACQUIRE);
        if (!stop) return NEEDS_LIBRARY;
        for (int j = 1; j < stop; j++) {
            if (normalised[j] == ' ') {
                split_word(w, word, word_size, word_chars, &tokens);
                word_size = word_chars = 0;
                continue;
            }
            word_chars += !continues_character(normalised[j]);
            /* A word that does not fit has too many characters to be split, so its bytes are not needed. */
            if (word_size < MAX_WORD_BYTES) word[word_size++] = normalised[j];
        }
    }
    split_word(w, word, word_size, word_chars, &tokens);
    *cut = at < end;
    return tokens.count;
}
