/* A dataset of the file that is being adopted: its tiles, its schema, and a look into its rows. */
#ifndef ADOPT_MEMBER_H
#define ADOPT_MEMBER_H

#include "daemon/h5/listing.h"

struct member;

/* The object must outlive it. */
struct member *member_new(struct h5_reader *reader, struct h5_object *object);
void member_free(struct member *member);
const struct h5_object *member_object(const struct member *member);

/* It has no tiles until they are loaded. They are a table of struct tile, by number. */
int member_load_tiles(struct member *member, struct error *err);
const struct table *member_tiles(const struct member *member);

/* Gives it the schema of a description, in place of any that it had. All below need one. */
int member_describe(struct member *member, const json_t *description, struct error *err);
/* Changes axis 0 to another size, or with UINT64_MAX lets it grow. */
int member_reshape(struct member *member, uint64_t size, struct error *err);
/* It lasts until one of those two is called. */
struct schema *member_schema(const struct member *member);
bool member_has_chunks(const struct member *member);
/* The rows of some chunks, unless the dataset is ragged, as a new set. */
struct ranges member_rows(const struct member *member, const struct ranges *chunks);

/* The calls that read array data. */

/* Where in a row to look: bytes of its part in one column of tiles. */
struct place {
    uint64_t row, column;
    struct range bytes;
};

/* Gives them as the file reads. They last until the next call. */
int member_read(struct member *member, struct place place, const char **bytes, struct error *err);
/* Whether a chunk's first row, or the first few MiB of a large one, holds only `element`. */
bool member_chunk_holds(struct member *member, uint64_t chunk, const char *element);
/* Each of these returns those of `rows` that it names, as a new set, and counts in any that cannot
 * be read: the rows that differ from the fill value, and those that end in zero or fill in one of
 * their tiles. */
struct ranges member_rows_with_data(struct member *member, const struct ranges *rows);
struct ranges member_rows_ending_blank(struct member *member, const struct ranges *rows);

#endif
