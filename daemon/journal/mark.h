/* The little that the journal knows of HDF5: where a superblock may be, and its version, in whose
 * place a publish puts the mark (J4). Pure functions. */
#ifndef JOURNAL_MARK_H
#define JOURNAL_MARK_H

#include "daemon/journal/codec.h"

#define SIGNATURE_SIZE 8

/* These take the block that holds the superblock, and that superblock's offset in the file. */
bool superblock_has_signature(const char *block, uint64_t offset);
/* Whether it is there, without the mark, in a file of that length. */
bool superblock_is_plain(const char *block, uint64_t offset, uint64_t length);
unsigned superblock_version(const char *block, uint64_t offset);
void superblock_set_version(char *block, uint64_t offset, unsigned version);
uint64_t superblock_witness(const char *block, uint64_t offset);

static inline struct range superblock_block(uint64_t offset)
{
    return (struct range){offset / BLOCK, offset / BLOCK + 1};
}

#endif
