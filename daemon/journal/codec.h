/* The bytes of FILE.journal: see "The journal" in docs/format.md. Pure functions. */
#ifndef JOURNAL_CODEC_H
#define JOURNAL_CODEC_H

#include "daemon/journal/options.h"
#include "daemon/journal/pages.h"

/* A superblock starts at a multiple of this, and a disk writes that much whole or not at all. */
#define SUPERBLOCK_SECTOR UINT64_C(512)
/* Its signature and its version, which are all of it that the engine understands. */
#define SUPERBLOCK_PREFIX 9

/* The state of the HDF5 file to which the first commit of a log applies. */
struct baseline {
    uint64_t length;
    uint64_t superblock; /* its offset */
    uint64_t version;    /* of the superblock, which the mark hides */
    uint64_t witness;    /* the hash of the superblock's sector, apart from that version */
};

struct sidecar_header {
    uint64_t salt; /* new for each log, so that no entry of an earlier one passes its checksum */
    struct baseline baseline;
    uint64_t mode;        /* the HDF5 file's own permissions */
    uint64_t known_count; /* the log has had at least this many entries */
    uint64_t log, window; /* as in struct journal_limits */
};

/* Blocks that a transaction has put on the disk before its commit. */
struct placement {
    struct ranges blocks;
    uint64_t hash;
};

/* The window of the HDF5 file that each window of the spill area stands for. */
struct windows {
    uint64_t *items;
    size_t count, capacity;
};

/* What one commit changes. Each part hides those before it. Empty when zeroed. */
struct delta {
    uint64_t length;
    uint64_t cut; /* the blocks from here to the former end become zeros, since the file shrank */
    struct placement appended; /* past the former end, and in their place already */
    struct placement spilled;  /* before it, and in the spill area */
    struct pages pages;
    uint64_t old_hash; /* of what `spilled` hides, plus that of what `pages` hide (J5) */
};

void delta_free(struct delta *delta);

/* Each of these takes one block. Decoding gives ERROR_UNSUPPORTED for a later format, and
 * ERROR_CORRUPT for anything else that is no header. */
void codec_encode_header(const struct sidecar_header *header, char *block);
int codec_decode_header(const char *block, struct sidecar_header *header, struct error *err);

/* An entry of the log holds a delta. The first has number 1. */
struct entry_head {
    uint64_t number;
    uint64_t blocks; /* of the whole entry */
};

/* Returns aligned memory, which the caller frees, and sets `head->blocks`. */
char *codec_encode_entry(const struct sidecar_header *header, struct entry_head *head,
                         const struct delta *delta, const struct windows *windows);
/* Whether a block begins an entry of this log. */
bool codec_decode_head(const struct sidecar_header *header, const char *block,
                       struct entry_head *head);
/* Whether all of an entry whose head was decoded reached the disk. */
bool codec_entry_is_whole(const struct sidecar_header *header, const char *entry);
/* Reads a whole entry that follows a state of `old_length` bytes. False if it makes no sense. The
 * caller frees the delta and the windows either way. */
bool codec_decode_entry(const char *entry, uint64_t old_length, struct delta *delta,
                        struct windows *windows);

#endif
