/* Reads stored chunks back, for any thread that has a dataset, or an excerpt of one, to itself. */
#ifndef STORE_CHECK_H
#define STORE_CHECK_H

#include "base/file.h"
#include "daemon/catalog/dataset.h"

/* Reads a tile's plain bytes into `plain`, which is from memory_blocks. */
int tile_load(struct file *file, const struct schema *schema, const struct tile *tile, char *plain,
              struct error *err);

/* Reads shared tiles as one run of plain bytes for each column. Zero all but the first two. */
struct column_reader {
    struct file *file;
    const struct dataset *dataset;
    struct range held; /* the blocks of the file that `window` has */
    char *window, *decoded;
    size_t window_room;
    uint64_t loaded; /* the tile that `plain` points to */
    const char *plain;
    struct error error; /* of loading it */
};

/* Gives the next bytes from `offset` on, at most `*size`, and says how many. An absent tile is
 * fill. They last until the next call. */
int column_read(struct column_reader *reader, uint64_t column, uint64_t offset, uint64_t *size,
                const char **bytes, struct error *err);
void column_reader_free(struct column_reader *reader);

/* Starts zeroed. */
struct verdict {
    struct ranges bad;    /* chunks that cannot be read, or do not match */
    struct ranges summed; /* chunks that had no checksums, and now have them in `dataset` */
    uint64_t bytes;
    struct error unreadable; /* the first read that failed, which may not fail again */
};

/* Checks the chunks of a range, shelved ones too. */
void check_chunks(struct file *file, struct dataset *dataset, struct range chunks,
                  struct verdict *verdict);
/* Whether an own tile that has a hash matches it. */
bool check_tile(struct file *file, const struct tile *tile, struct verdict *verdict);
/* Fails if a read did. That may work the next time, so it is no ground for dropping a chunk. */
int verdict_check_reads(const struct verdict *verdict, struct error *err);
void verdict_free(struct verdict *verdict);

#endif
