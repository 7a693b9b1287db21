/* The superblock of an HDF5 file, in versions 0 to 3. */
#ifndef FORMAT_SUPERBLOCK_H
#define FORMAT_SUPERBLOCK_H

#include "daemon/format/draft.h"

#define HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"

/* Fewer bytes than this past the recorded end are padding, or a trailer of some tool. */
#define SPARE_BYTES_LIMIT 512

/* libhdf5 makes the root's header straight after the superblock, and no other starts so early. */
#define ROOT_REACH 128

enum superblock_state {
    SUPERBLOCK_READ,
    SUPERBLOCK_ABSENT,  /* there is no signature */
    SUPERBLOCK_CUT,     /* the file ends inside it */
    SUPERBLOCK_GARBLED, /* or of a later version */
    SUPERBLOCK_SPLIT,   /* the file is one part of a family, or of a split or multi file */
};

enum superblock_flag {
    FLAG_WRITER = 1,
    FLAG_CONSISTENT = 2,
    FLAG_SWMR_WRITER = 4,
};

struct superblock {
    unsigned version;
    unsigned flags;     /* of writers that have not closed the file */
    bool ancient_flags; /* it has flags that say nothing of that */
    bool bad_checksum;
    uint64_t size;
    uint64_t end;           /* the address at which it says that the file ends */
    uint64_t extension;     /* the header that has its further messages, from version 2 on */
    uint64_t root;          /* the root group's object header */
    unsigned node_capacity; /* how many children a node of a version 1 chunk index has room for */
    unsigned group_capacity, symbol_capacity; /* the same for the nodes of a symbol table */
    uint64_t root_tree, root_heap;            /* its copy of the root's symbol table, or 0 */
    uint64_t page_size;                       /* of which the end must be a multiple, or 0 */
    uint64_t stored_base, flags_at, end_at, root_at;
};

/* Finds and reads it, and gives `draft` its base and the sizes of its fields. */
enum superblock_state superblock_read(struct draft *draft, struct superblock *superblock);
/* For a superblock that was found garbled: the version that its other fields have. */
unsigned superblock_infer_version(struct draft *draft);
/* Changes the version in the draft, so that superblock_read is worth another try. */
void superblock_put_version(struct draft *draft, unsigned version);
/* Whether libhdf5 refuses the file for its flags. */
static inline bool superblock_flags_block(const struct superblock *superblock)
{
    return superblock->flags != 0 && superblock->version >= 3;
}

/* Puts one of version 2, with the defaults of libhdf5, at the base. It is the smallest kind, and so
 * fits where any other was. It names no root yet. */
void superblock_create(struct draft *draft, struct superblock *superblock);
void superblock_set_root(struct draft *draft, struct superblock *superblock, uint64_t root);
/* Gives the file libhdf5's default way with free space, in which no list of it is kept. */
void superblock_forget_free_space(struct draft *draft, const struct superblock *superblock);
/* Makes it that of a closed file which ends where `draft` does. */
void superblock_mark_closed(struct draft *draft, const struct superblock *superblock);

#endif
