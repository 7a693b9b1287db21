/* What a store should hold after a series of requests. It shares no code with the store.
 *
 * A workload sends seeded operations to the real store, which runs without threads on a disk in
 * memory. The history applies each answered operation to this model, and the two must agree on the
 * answer. Before a call that changes the disk, the examiner takes what a crash would leave, and the
 * judge reads that with libhdf5 into a view. The view must be one that the model has had, and after
 * recovery no older than the last acknowledgement.
 *
 * Every array is of 32-bit elements that follow from a seed, which is also the first of them, so
 * that a whole file can be told in a few numbers. */
#ifndef SIM_MODEL_H
#define SIM_MODEL_H

#include "base/error.h"
#include "base/memory.h"
#include "tests/sim/plan.h"

enum {
    OWNERS = 2,  /* of an attribute: the root and the first dataset */
    NO_ROWS = 1, /* stands for the seed of an empty ragged chunk */
    LOST = 2,    /* and for that of a whole array which is marked as missing */
    MOST_SHELVES = 64,
    FIRST_SEED = 16, /* 0 means absent */
};

#define FILL UINT32_C(0xfafbfcfd)
#define WHOLE_NAME "table"
#define ATTRIBUTE_NAME "note"

/* What a reader can see. */
struct view {
    uint32_t defined; /* a bit for each dataset */
    uint32_t total;   /* or 0 while it is unknown */
    uint32_t chunks[DATASETS][MOST_CHUNKS];
    uint32_t attributes[OWNERS];
    uint32_t whole;
};

struct model {
    struct view view;
    struct {
        uint32_t seed, shelf;
    } shelved[DATASETS][MOST_CHUNKS];
    /* 1 for values, shown or shelved, that were part of a complete chunk. */
    uint8_t once_complete[DATASETS][MOST_CHUNKS];
    /* And 1 for those that were so when a dataset was added, or some were rolled back. */
    uint8_t of_earlier_pass[DATASETS][MOST_CHUNKS];
    uint32_t shelves, epoch;
    /* By each shelf's rollback: a bit for each dataset, or 0 for all. */
    uint8_t named[MOST_SHELVES];
};

#define OP_TABLE(X)                                                                                \
    X(OP_PUT, "put", 30)                                                                           \
    X(OP_REPLACE, "replace", 14)                                                                   \
    X(OP_APPEND, "append", 8)                                                                      \
    X(OP_DROP, "drop", 7)                                                                          \
    X(OP_DROP_UNCHANGED, "drop", 4)                                                                \
    X(OP_ATTRIBUTE, "set_attrs", 5)                                                                \
    X(OP_WHOLE, "whole", 4)                                                                        \
    X(OP_DEFINE, "define", 3)                                                                      \
    X(OP_DELETE, "delete", 1)                                                                      \
    X(OP_RESIZE, "resize", 4)                                                                      \
    X(OP_ROLLBACK_SOME, "rollback", 3)                                                             \
    X(OP_ROLLBACK, "rollback", 4)                                                                  \
    X(OP_UNDO, "undo", 6)                                                                          \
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
    unsigned total;  /* for OP_RESIZE, and for the fixed shapes of OP_DEFINE */
    uint64_t commit; /* for OP_DROP_UNCHANGED: one at which the first dataset's chunk held `seed` */
};

const char *op_name(enum op_kind kind);

/* `place` sets apart arrays of one seed. Some seeds give elements that do not compress. */
void elements_make(uint32_t *elements, size_t count, uint32_t seed, unsigned place);
static inline unsigned elements_place(unsigned dataset)
{
    return dataset + 1;
}
/* Of an attribute or a whole array: small, or large enough to take another way. */
size_t elements_count(uint32_t seed);

/* Applies a request sent under `epoch`, unless it gives the error that the store must give.
 * `*chunk` is where a commit went. */
enum error_code model_apply(struct model *model, const struct plan *plan, struct op op,
                            uint64_t epoch, unsigned *chunk);
/* One more than the highest chunk. */
unsigned view_end(const struct view *view);
/* How many chunks may be put. */
unsigned view_limit(const struct view *view, const struct plan *plan);
bool view_is_complete(const struct view *view, unsigned chunk);
/* Whether `view` shows nothing but what `full` does, though it may lack chunks or the whole array.
 */
bool view_is_part_of(const struct view *view, const struct view *full);
void view_describe(const struct view *view, const struct plan *plan, struct buffer *text);

#endif
