/* Runs a build of the kernel with no Python, so that it can be emulated or sanitized. driver.py writes its input.
 *
 * Every array has an allocation of exactly its size, so that the address sanitizer sees any access past its end.
 */
#include <dlfcn.h>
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
static void *read_model(void) {
    int64_t count = read_number();
    char **blocks = malloc(count * sizeof *blocks);
    for (int64_t number = 0; number < count; number++) blocks[number] = read_block();
    for (int64_t pointers = read_number(); pointers > 0; pointers--) {
        int64_t holder = read_number();
        int64_t offset = read_number();
        int64_t target = read_number();
        memcpy(blocks[holder] + offset, &blocks[target], sizeof *blocks);
    }
    return blocks[0];
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: driver LIBRARY <inputs >outputs");
    void *library = dlopen(argv[1], RTLD_NOW);
    require(library != NULL, dlerror());
    int (*supported)(void) = dlsym(library, "supported");
    size_t (*scratch_bytes)(const void *, int) = dlsym(library, "scratch_bytes");
    int (*run)(const void *, const int32_t *, const int32_t *, int, char *, float *) = dlsym(library, "run");
    if (!supported()) return UNSUPPORTED;

    void *model = read_model();
    for (int64_t inputs = read_number(); inputs > 0; inputs--) {
        int count = read_number();
        size_t out_bytes = read_number();
        int32_t *ids = read_block();
        int32_t *types = read_block();
        size_t size = scratch_bytes(model, count);
        char *scratch = malloc(size);
        float *out = malloc(out_bytes);
        /* As floats these are NaN, so a result that depends on what the memory held is plainly wrong. */
        memset(scratch, 0xff, size);
        require(run(model, ids, types, count, scratch, out) == 0, "the kernel refused an input");
        fwrite(out, 1, out_bytes, stdout);
        free(ids);
        free(types);
        free(scratch);
        free(out);
    }
    return 0;
}
