/* What a store should hold after a series of requests. It shares no code with the store.
 *
 * Every array is of 32-bit elements that follow from a seed, which is also the first of them, so
 * that a whole file can be told in a few numbers. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "proto/error.h"
#include "proto/memory.h"

#include <stdbool.h>

enum {
    DATASETS = 3,
    CHUNKS = 8,
    OWNERS = 2,      /* of an attribute: the root and the first dataset */
    NO_ROWS = 1,     /* stands for the seed of an empty ragged chunk */
    FIRST_SEED = 16, /* 0 means absent */
    KINDS = 18,      /* of dataset: every layout with every codec */
};

#define FILL UINT32_C(0xfafbfcfd)
#define WHOLE_NAME "table"
#define ATTRIBUTE_NAME "note"

struct kind {
    const char *name;
    unsigned rows; /* of a chunk; 0 if ragged */
    unsigned width;
    bool shared; /* what the store is expected to choose */
    const char *compression;
};

/* What stays the same through one workload. */
struct plan {
    bool grows;
    struct kind kinds[DATASETS];
};

/* What a reader can see. */
struct view {
    uint32_t defined; /* a bit for each dataset */
    uint32_t chunks[DATASETS][CHUNKS];
    uint32_t attributes[OWNERS];
    uint32_t whole;
};

struct model {
    struct view view;
    struct {
        uint32_t seed, shelf;
    } shelved[DATASETS][CHUNKS];
    uint32_t shelves;
};

#define OP_TABLE(X)                                                                                \
    X(OP_PUT, "put", 30)                                                                           \
    X(OP_REPLACE, "replace", 14)                                                                   \
    X(OP_APPEND, "append", 8)                                                                      \
    X(OP_DROP, "drop", 7)                                                                          \
    X(OP_ATTRIBUTE, "set_attrs", 5)                                                                \
    X(OP_WHOLE, "whole", 4)                                                                        \
    X(OP_DEFINE, "define", 3)                                                                      \
    X(OP_DELETE, "delete", 1)                                                                      \
    X(OP_ROLLBACK, "rollback", 4)                                                                  \
    X(OP_UNDO, "undo", 4)                                                                          \
    X(OP_TRIM, "trim", 3)                                                                          \
    X(OP_OVERWRITE, "open", 1)                                                                     \
    X(OP_FLUSH, "flush", 5)                                                                        \
    X(OP_VERIFY, "verify", 3)

/* X(enumerator, name, how often a workload picks it) */
enum op_kind {
#define X(kind, name, weight) kind,
    OP_TABLE(X)
#undef X
};

struct op {
    enum op_kind kind;
    unsigned chunk;    /* or an attribute's owner */
    uint32_t datasets; /* a bit for each */
    uint32_t seed;
};

const char *op_name(enum op_kind kind);
struct plan plan_of(uint64_t seed);
unsigned plan_rows(const struct plan *plan, unsigned dataset, unsigned chunk, uint32_t seed);
/* Of a fixed shape, whose last chunk is short. */
unsigned plan_length(const struct plan *plan, unsigned dataset);
const char *plan_owner_path(const struct plan *plan, unsigned owner);

/* `place` sets apart arrays of one seed. Some seeds give elements that do not compress. */
void elements_make(uint32_t *elements, size_t count, uint32_t seed, unsigned place);
static inline unsigned elements_place(unsigned dataset)
{
    return dataset + 1;
}
/* Of an attribute or a whole array: small, or large enough to take another way. */
size_t elements_count(uint32_t seed);

/* Applies the request, unless it gives the error that the store must give. `*chunk` is where a
 * commit went. */
enum error_code model_apply(struct model *model, const struct plan *plan, struct op op,
                            unsigned *chunk);
/* One more than the highest chunk. */
unsigned view_end(const struct view *view);
bool view_is_complete(const struct view *view, unsigned chunk);
void view_describe(const struct view *view, struct buffer *text);

#endif
