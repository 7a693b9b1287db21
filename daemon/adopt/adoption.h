/* The steps that turn a file into a catalog, all within one process. */
#ifndef ADOPT_ADOPTION_H
#define ADOPT_ADOPTION_H

#include "daemon/adopt/adopt.h"
#include "daemon/h5/tiles.h"

/* A dataset of the file. */
struct member {
    struct h5_object *object;
    const struct dataset *old; /* of the same name before an edit, or NULL */
    json_t *layout;            /* as marks_layout gives it; NULL until decided */
    bool marked;               /* the file itself gave the layout */
    const char *why_whole;     /* if it shares the first axis and still has no chunks */
    struct schema *schema;
    struct table tiles;
    struct ranges stored_rows;  /* those that have all their tiles, and are not named as lost */
    struct ranges touched_rows; /* those that have any */
    struct ranges chunks;       /* those that count */
    struct ranges excluded;     /* the rows of the chunks that an option rules out */
    struct ranges remnants;     /* rows outside the chunks that go on being shown */
    struct ranges hidden;       /* and those that held something, but are excluded */
    struct member *spans;       /* of a ragged dataset */
    VEC(struct range) places;   /* of a ragged dataset: the rows of each chunk that counts */
    bool unchanged;             /* its tiles mean what those of `old` did */
    struct {
        uint64_t number;
        void *bytes;
    } decoded; /* the tile that was looked into last */
};

struct adoption {
    struct adopt_options options;
    const struct catalog *old; /* or NULL */
    struct h5_reader *reader;
    struct h5_objects objects;
    VEC(struct member) members;
    bool was_store;
    struct member *largest; /* of a foreign file: it sets the length of the run; or NULL */
    json_t *notices;
};

/* As adopt_file, but in this process and on an open file. */
int adoption_run(struct h5_reader *reader, struct h5_objects *objects,
                 const struct adopt_options *options, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err);

/* The steps, in order. */
int adopt_choose_layouts(struct adoption *adoption, struct error *err);
int adopt_count_chunks(struct adoption *adoption, struct error *err);
void adopt_find_remnants(struct adoption *adoption);
int adopt_keep_placeholders(struct adoption *adoption, struct error *err);
int adopt_fill_catalog(struct adoption *adoption, struct catalog *catalog, struct error *err);
void adopt_report(struct adoption *adoption, const struct catalog *catalog);

void adopt_notice(struct adoption *adoption, const char *format, ...) PRINTF_LIKE(2, 3);
/* The chunks that count in every dataset that has chunks, as a new set. */
struct ranges adopt_common_chunks(const struct adoption *adoption);
/* The rows that the dataset named by --done calls finished. */
int adopt_finished_rows(struct adoption *adoption, struct ranges *rows, struct error *err);

/* NULL if there is none. */
struct member *member_find(const struct adoption *adoption, const char *path);
/* Whether some stored chunks, which are not among those that count, look as if the writer never
 * got to them. It reads a sample. */
bool member_looks_unwritten(struct adoption *adoption, struct member *member,
                            const struct ranges *chunks);
/* The rows of some chunks, unless the dataset is ragged, as a new set. */
struct ranges member_rows(const struct member *member, const struct ranges *chunks);

/* The calls that read array data. */

/* Where in a row to look: bytes of its part in one column of tiles. */
struct place {
    uint64_t row, column;
    struct range bytes;
};
/* Gives them as the file reads. They last until the next call. */
int member_read(struct adoption *adoption, struct member *member, struct place place,
                const char **bytes, struct error *err);
/* Whether a row, or the first few MiB of a large one, holds only `element`. */
bool member_row_holds(struct adoption *adoption, struct member *member, uint64_t row,
                      const char *element);
/* Each of these returns those of `rows` that it names, as a new set, and counts in any that cannot
 * be read: the rows that differ from the fill value, and those that end in zero or fill in one of
 * their tiles. */
struct ranges member_rows_with_data(struct adoption *adoption, struct member *member,
                                    const struct ranges *rows);
struct ranges member_rows_ending_blank(struct adoption *adoption, struct member *member,
                                       const struct ranges *rows);

static inline bool adoption_excludes(const struct adoption *adoption)
{
    return adoption->options.done != NULL || adoption->options.has_upto;
}

static inline bool member_has_chunks(const struct member *member)
{
    return member->schema->layout != LAYOUT_WHOLE;
}

#endif
