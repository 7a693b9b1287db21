/* usage: pipelined ADDRESS FIRST COUNT
 *
 * Submits 4 KiB chunks to the growing dataset x, and prints the seconds until all are durable. */
#include "base/clock.h"
#include "client/c/h5writer.h"

#include <stdio.h>
#include <stdlib.h>

#define LENGTH 1024

static void must(h5writer_result result)
{
    if (result != H5WRITER_OK) {
        fprintf(stderr, "pipelined: %s\n", h5writer_error());
        exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: pipelined ADDRESS FIRST COUNT\n", stderr);
        return 2;
    }
    uint64_t first = strtoull(argv[2], NULL, 10), count = strtoull(argv[3], NULL, 10);
    uint64_t shape[] = {H5WRITER_GROWS, LENGTH};
    h5writer_definition definition = {.name = "x", .type = "uint32", .rank = 2, .shape = shape};
    h5writer *store;
    h5writer_dataset *dataset;
    must(h5writer_open(argv[1], NULL, &store));
    must(h5writer_require_dataset(store, &definition, &dataset));

    uint32_t row[LENGTH];
    for (uint32_t i = 0; i < LENGTH; i++)
        row[i] = i * 2654435761u;
    h5writer_array array = {dataset, row, sizeof(row)};
    double started = clock_now();
    for (uint64_t chunk = first; chunk < first + count; chunk++) {
        row[0] = (uint32_t)chunk;
        must(h5writer_submit(store, chunk, &array, 1, 0));
    }
    must(h5writer_wait(store));
    printf("%f\n", clock_now() - started);
    must(h5writer_close(store));
    return 0;
}
