/* A job that can be killed at any moment and run again: it computes only the missing frames.
 *
 *     cc simulate.c $(pkg-config --cflags --libs h5writer) -o simulate
 *     ./simulate frames.h5
 */
#include <h5writer.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FRAMES = 1000,
    SIDE = 64,
};

static void check(h5writer_result result)
{
    if (result != H5WRITER_OK) {
        fprintf(stderr, "simulate: %s\n", h5writer_error());
        exit(1);
    }
}

static void print_notice(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "simulate: %s\n", text);
}

static void compute(uint64_t step, float frame[SIDE][SIDE])
{
    for (uint64_t y = 0; y < SIDE; y++)
        for (uint64_t x = 0; x < SIDE; x++)
            frame[y][x] = (float)(step + x * y);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: simulate FILE|ADDRESS\n", stderr);
        return 2;
    }
    h5writer *store = NULL;
    h5writer_options options = {.fingerprint = "{\"solver\": 1}", .on_notice = print_notice};
    check(h5writer_open(argv[1], &options, &store));

    h5writer_dataset *frames = NULL;
    const uint64_t shape[] = {FRAMES, SIDE, SIDE};
    h5writer_definition wanted = {.name = "frames", .type = "float32", .rank = 3, .shape = shape};
    check(h5writer_require_dataset(store, &wanted, &frames));

    h5writer_range *missing = NULL;
    size_t gaps = 0;
    uint64_t computed = 0;
    check(h5writer_missing(store, &missing, &gaps));
    for (size_t gap = 0; gap < gaps; gap++)
        for (uint64_t step = missing[gap].first; step <= missing[gap].last; step++, computed++) {
            float frame[SIDE][SIDE];
            compute(step, frame);
            h5writer_array array = {frames, frame, sizeof frame};
            check(h5writer_submit(store, step, &array, 1, 0));
        }
    free(missing);

    check(h5writer_finish(store, FRAMES));
    check(h5writer_close(store));
    printf("computed %" PRIu64 " of %d frames\n", computed, FRAMES);
    return 0;
}
