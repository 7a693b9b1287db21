/* usage: listed ADDRESS NUMBERS SIZE
 *
 * Submits chunks of SIZE bytes to the dataset x, replacing any that it has. The file NUMBERS lists
 * them as native 64-bit integers, and each chunk begins with its number. Prints the seconds until
 * each tenth of them is durable. */
#include "base/clock.h"
#include "client/c/h5writer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void must(bool succeeded, const char *why)
{
    if (!succeeded) {
        fprintf(stderr, "listed: %s\n", why != NULL ? why : h5writer_error());
        exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: listed ADDRESS NUMBERS SIZE\n", stderr);
        return 2;
    }
    FILE *numbers = fopen(argv[2], "rb");
    struct stat file;
    must(numbers != NULL && fstat(fileno(numbers), &file) == 0, "cannot open NUMBERS");
    uint64_t count = (uint64_t)file.st_size / sizeof(uint64_t);
    size_t size = strtoull(argv[3], NULL, 10);
    char *bytes = malloc(size);
    must(bytes != NULL && size >= sizeof(uint64_t), "SIZE is out of range");
    memset(bytes, 1 + getpid() % 255, size);

    h5writer *store;
    h5writer_dataset *dataset;
    must(h5writer_open(argv[1], NULL, &store) == H5WRITER_OK, NULL);
    must(h5writer_find_dataset(store, "x", &dataset) == H5WRITER_OK, NULL);
    h5writer_array array = {dataset, bytes, size};
    for (uint64_t tenth = 1, sent = 0; tenth <= 10; tenth++) {
        double started = clock_now();
        for (; sent < count * tenth / 10; sent++) {
            uint64_t chunk;
            must(fread(&chunk, sizeof chunk, 1, numbers) == 1, "cannot read NUMBERS");
            memcpy(bytes, &chunk, sizeof chunk);
            must(h5writer_submit(store, chunk, &array, 1, H5WRITER_REPLACE) == H5WRITER_OK, NULL);
        }
        must(h5writer_wait(store) == H5WRITER_OK, NULL);
        printf("%f\n", clock_now() - started);
    }
    must(h5writer_close(store) == H5WRITER_OK, NULL);
    free(bytes);
    return fclose(numbers) != 0;
}
