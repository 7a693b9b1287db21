/* What an opener tells the journal. */
#ifndef JOURNAL_OPTIONS_H
#define JOURNAL_OPTIONS_H

#include "base/error.h"
#include "base/io.h"
#include "base/memory.h"

#define JOURNAL_SUFFIX ".journal"
/* The names of a journal, and of an HDF5 file, until each is complete. */
#define JOURNAL_DRAFT_SUFFIX ".journal-draft"
#define JOURNAL_NEW_FILE_SUFFIX ".journal-file"

/* What a superblock has for its version during a publish (J4). */
#define JOURNAL_MARK 0x7f
#define JOURNAL_LENGTH_LIMIT (UINT64_C(1) << 50)

/* h5py's modes: r, r+, a, w and x. */
enum journal_mode {
    JOURNAL_READ,
    JOURNAL_UPDATE,
    JOURNAL_UPDATE_OR_CREATE,
    JOURNAL_REPLACE,
    JOURNAL_CREATE,
};

/* Sizes are in blocks. Tests make these small, to reach every path with small files. */
struct journal_limits {
    uint64_t small;  /* an append up to this size goes through the log, which saves a sync */
    uint64_t pages;  /* held in memory by a transaction, and again by unpublished commits */
    uint64_t log;    /* a publish empties the log once it is half full */
    uint64_t window; /* the unit in which the spill area is given out */
    uint64_t ranges; /* how many separate ranges a transaction places, before it joins them */
};

#define JOURNAL_LIMITS                                                                             \
    ((struct journal_limits){.small = 256 * KIB / BLOCK,                                           \
                             .pages = 8 * MIB / BLOCK,                                             \
                             .log = 64 * MIB / BLOCK,                                              \
                             .window = 64 * MIB / BLOCK,                                           \
                             .ranges = 65536})

struct journal_options {
    struct io *io;
    const char *path;
    enum journal_mode mode;
    struct journal_limits limits;
};

#endif
