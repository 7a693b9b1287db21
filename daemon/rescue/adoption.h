/* The steps that turn a file into a catalog, all within one process. */
#ifndef RESCUE_ADOPTION_H
#define RESCUE_ADOPTION_H

#include "daemon/h5/reader.h"
#include "daemon/rescue/adopt.h"

/* A dataset of the file. */
struct member {
    const struct h5_object *object;
    const struct dataset *old; /* of the same name before an edit, or NULL */
    json_t *layout;            /* as marks_layout gives it; NULL until decided */
    bool marked;               /* the file itself gave the layout */
    const char *why_whole;     /* if it shares the first axis and still has no chunks */
    struct schema *schema;
    struct table tiles;
    struct ranges stored_rows; /* those that have all their tiles */
    struct ranges chunks;      /* those that count */
    struct member *spans;      /* of a ragged dataset */
    VEC(struct range) places;  /* of a ragged dataset: the rows of each chunk that counts */
    bool unchanged;            /* its tiles mean what those of `old` did */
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
    json_t *notices;
};

/* As rescue_adopt, but in this process and on an open file. */
int adoption_run(struct h5_reader *reader, const struct adopt_options *options,
                 const struct catalog *old, struct catalog **catalog, json_t *notices,
                 struct error *err);

/* The steps, in order. */
int adopt_choose_layouts(struct adoption *adoption, struct error *err);
int adopt_count_chunks(struct adoption *adoption, struct error *err);
int adopt_keep_placeholders(struct adoption *adoption, struct error *err);
int adopt_fill_catalog(struct adoption *adoption, struct catalog *catalog, struct error *err);
void adopt_report(struct adoption *adoption, const struct catalog *catalog);

void adopt_notice(struct adoption *adoption, const char *format, ...) PRINTF_LIKE(2, 3);
/* The rows that the dataset named by --done calls finished. */
int adopt_finished_rows(struct adoption *adoption, struct ranges *rows, struct error *err);

/* NULL if there is none. */
struct member *member_find(const struct adoption *adoption, const char *path);
/* The first elements of a row, as the file reads: member_peek_size bytes, which last until the
 * next call. */
int member_peek(struct adoption *adoption, struct member *member, uint64_t row,
                const char **elements, struct error *err);
size_t member_peek_size(const struct member *member);

static inline bool member_has_chunks(const struct member *member)
{
    return member->schema->layout != LAYOUT_WHOLE;
}

#endif
