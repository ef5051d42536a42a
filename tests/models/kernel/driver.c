/* Runs a build of the kernel with no Python, so that it can be emulated or sanitized. driver.py writes its input.
 *
 * Every array has an allocation of exactly its size, so that the address sanitizer sees any access past its end.
 */
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNSUPPORTED 3

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

static int64_t read_number(void) {
    int64_t number;
    require(fread(&number, sizeof number, 1, stdin) == 1, "the input ends early");
    return number;
}

static void *read_block(void) {
    size_t size = read_number();
    void *block = malloc(size);
    require(fread(block, 1, size, stdin) == size, "the input ends early");
    return block;
}

/* Blocks of memory, and then the pointers between them. The first block is the Model. */
static char **read_memory(void) {
    int64_t count = read_number();
    char **blocks = malloc(count * sizeof *blocks);
    for (int64_t number = 0; number < count; number++) blocks[number] = read_block();
    for (int64_t pointers = read_number(); pointers > 0; pointers--) {
        int64_t holder = read_number();
        int64_t offset = read_number();
        int64_t target = read_number();
        memcpy(blocks[holder] + offset, &blocks[target], sizeof *blocks);
    }
    return blocks;
}

static char *new_scratch(void *library, const void *model, int count) {
    size_t (*scratch_bytes)(const void *, int) = dlsym(library, "scratch_bytes");
    size_t size = scratch_bytes(model, count);
    /* As floats these are NaN, so a result that depends on what the memory held is plainly wrong. */
    return memset(malloc(size), 0xff, size);
}

/* From token ids to the network's outputs. */
static void run_inputs(void *library, const void *model) {
    int (*run)(const void *, const int32_t *, const int32_t *, int, char *, float *) = dlsym(library, "run");
    for (int64_t inputs = read_number(); inputs > 0; inputs--) {
        int count = read_number();
        size_t out_bytes = read_number();
        int32_t *ids = read_block();
        int32_t *types = read_block();
        char *scratch = new_scratch(library, model, count);
        float *out = malloc(out_bytes);
        require(run(model, ids, types, count, scratch, out) == 0, "the kernel refused an input");
        fwrite(out, 1, out_bytes, stdout);
        free(ids);
        free(types);
        free(scratch);
        free(out);
    }
}

/* From text to results. Each run's results are followed by a byte for each that says whether it ended. */
static void run_texts(void *library, char **blocks) {
    void (*fill_slots)(const void *) = dlsym(library, "fill_slots");
    void (*add_characters)(const void *, const void *, const void *, int) = dlsym(library, "add_characters");
    int (*run_pairs)(const void *, int, int, double, double, char *) = dlsym(library, "run_pairs");
    void (*read_ended)(const void *, int, void *) = dlsym(library, "read_ended");

    void *wordpiece = blocks[read_number()];
    void *codes = read_block();
    void *entries = read_block();
    fill_slots(wordpiece);
    add_characters(wordpiece, codes, entries, read_number());
    char *scratch = new_scratch(library, blocks[0], read_number());
    size_t result_bytes = read_number();
    for (int64_t runs = read_number(); runs > 0; runs--) {
        void *pairs = blocks[read_number()];
        void *results = blocks[read_number()];
        int count = read_number();
        /* This passes over any pair that is handed back to Python. */
        for (int start = 0; start < count;) start = run_pairs(pairs, start, count, INFINITY, 1, scratch) + 1;
        void *ended = malloc(count);
        read_ended(results, count, ended);
        fwrite(results, result_bytes, count, stdout);
        fwrite(ended, 1, count, stdout);
        free(ended);
    }
}

int main(int argc, char **argv) {
    require(argc == 3, "usage: driver LIBRARY inputs|texts <in >out");
    void *library = dlopen(argv[1], RTLD_NOW);
    require(library != NULL, dlerror());
    int (*supported)(void) = dlsym(library, "supported");
    if (!supported()) return UNSUPPORTED;

    char **blocks = read_memory();
    if (strcmp(argv[2], "texts") == 0) run_texts(library, blocks);
    else run_inputs(library, blocks[0]);
    return 0;
}
