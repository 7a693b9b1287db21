/* Random reads and writes of the kinds that libhdf5 makes, on a journal and on its model. */
#ifndef TEST_JOURNAL_EDITS_H
#define TEST_JOURNAL_EDITS_H

#include "daemon/journal/journal.h"
#include "tests/daemon/journal/image.h"

struct editor {
    uint64_t *dice;
    struct journal *journal;
    struct image image; /* what the journal must read as */
    uint64_t superblock;
    uint64_t most;         /* the file stays about this short */
    struct ranges written; /* the blocks that this transaction has written to */
};

/* Each of these fails if a call on the journal does. A wrong read ends the test. */
int edits_change(struct editor *editor, struct error *err);
int edits_read(struct editor *editor, struct error *err);
/* Brings the superblock up to date, as a flush does. */
int edits_stamp(struct editor *editor, struct error *err);
int edits_spoil_superblock(struct editor *editor, struct error *err);

/* Writes from memory that lies as far into a block as `offset` does, if `aligned`. */
int edits_write(struct editor *editor, const char *bytes, size_t size, uint64_t offset,
                bool aligned, struct error *err);

#endif
