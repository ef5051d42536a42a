/* Tokenises and scores a run of one query's pairs, without the interpreter's lock. runs.py mirrors the structs. */
#include <time.h>

#include "kernel.h"
#include "wordpiece.h"

#define NEXT_SIDE (-1)
#define MAX_OUTPUTS 2 /* classifier.py refuses a model with more labels. */

typedef struct {
    double logit, tokenise_s, run_s, wall_s, predicted_s;
    int32_t passage_tokens, truncated, tokens, ended;
} Result;

typedef struct {
    const struct Model *model;
    const WordPiece *wordpiece;
    /* A pair's special tokens, with NEXT_SIDE where the query's tokens go and then the passage's. */
    const int32_t *layout_ids, *layout_types;
    int layout_count, max_tokens, max_chars;
    int positive, negative; /* The outputs whose difference is the logit. `negative` may be -1. */
} Reranker;

typedef struct {
    const Reranker *reranker;
    const int32_t *query;
    /* Pair n has the passage from starts[candidates[n]] to the next start, and is predicted to take costs_s[n]. */
    const uint8_t *passages;
    const int64_t *starts, *candidates;
    const double *costs_s;
    Result *results;
    int query_count, query_cut, cancelled;
} Pairs;

MIRRORED(Result);
MIRRORED(Reranker);
MIRRORED(Pairs);

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

/* As share_window in tokens.py. */
static void share_window(int *first, int *second, int room) {
    if (*first + *second <= room) return;
    int *shorter = *first <= *second ? first : second, *longer = *first <= *second ? second : first;
    if (*shorter > room / 2) *shorter = room / 2;
    *longer = room - *shorter;
}

/* Writes the model's input, and what the result says of its tokens. Returns 0 if Python must encode the pair. */
static int encode(const Pairs *pairs, int64_t candidate, int32_t *ids, int32_t *types, Result *result) {
    const Reranker *r = pairs->reranker;
    const int64_t start = pairs->starts[candidate], size = pairs->starts[candidate + 1] - start;
    const int special_count = r->layout_count - 2, room = r->max_tokens - special_count;
    if (room < 0) return 0;

    int32_t passage[r->max_tokens];
    int cut;
    const int count = tokenise(r->wordpiece, pairs->passages + start, size, r->max_chars, passage, r->max_tokens, &cut);
    if (count == NEEDS_LIBRARY) return 0;

    const int32_t *sides[] = {pairs->query, passage};
    int kept[] = {pairs->query_count, count};
    share_window(&kept[0], &kept[1], room);
    int side = 0, tokens = 0;
    for (int place = 0; place < r->layout_count; place++) {
        const int32_t *from = r->layout_ids + place;
        int length = 1;
        if (*from == NEXT_SIDE) {
            from = sides[side];
            length = kept[side++];
        }
        for (int j = 0; j < length; j++, tokens++) {
            ids[tokens] = from[j];
            types[tokens] = r->layout_types[place];
        }
    }
    result->passage_tokens = count;
    result->truncated = pairs->query_cut || cut || kept[0] < pairs->query_count || kept[1] < count;
    result->tokens = tokens;
    return 1;
}

/* Scores the pairs from `start` to `stop`, for as long as the next is predicted to end within `left_s`.
 * Returns `stop`, or else the number of a pair that it cannot score, where it stopped. */
int run_pairs(const Pairs *pairs, int start, int stop, double left_s, double stretch, char *memory) {
    const Reranker *r = pairs->reranker;
    int32_t ids[r->max_tokens], types[r->max_tokens];
    double now = seconds(CLOCK_MONOTONIC), work = seconds(CLOCK_THREAD_CPUTIME_ID);
    const double deadline = now + left_s;
    for (int number = start; number < stop; number++) {
        /* Nothing else is read on the strength of this flag, so it needs no ordering. */
        if (__atomic_load_n(&pairs->cancelled, __ATOMIC_RELAXED)) break;
        Result *result = pairs->results + number;
        result->predicted_s = pairs->costs_s[number] * stretch;
        if (now + result->predicted_s > deadline) break;
        const double began = now, work_began = work;
        float outputs[MAX_OUTPUTS];
        if (!encode(pairs, pairs->candidates[number], ids, types, result)) return number;
        const double tokenised = seconds(CLOCK_THREAD_CPUTIME_ID);
        if (run(r->model, ids, types, result->tokens, memory, outputs)) return number;
        work = seconds(CLOCK_THREAD_CPUTIME_ID);
        now = seconds(CLOCK_MONOTONIC);
        result->logit = r->negative < 0 ? outputs[r->positive] : outputs[r->positive] - outputs[r->negative];
        result->tokenise_s = tokenised - work_began;
        result->run_s = work - tokenised;
        result->wall_s = now - began;
        /* At the deadline, the event loop reads whichever results have ended. */
        __atomic_store_n(&result->ended, 1, __ATOMIC_RELEASE);
    }
    return stop;
}

/* Says which results are whole. With plain loads, an ARM core might see `ended` set and yet read an older logit. */
void read_ended(const Result *results, int count, uint8_t *ended) {
    for (int number = 0; number < count; number++) ended[number] = __atomic_load_n(&results[number].ended, __ATOMIC_ACQUIRE);
}
