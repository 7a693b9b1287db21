/* A simulated disk with one folder, behind `struct io`, for stepped stores. It keeps what is
 * durable apart from what a process sees, and aborts on calls that a real system would punish. */
#ifndef SIM_DISK_H
#define SIM_DISK_H

#include "base/io.h"
#include "base/ranges.h"
#include "tests/sim/content.h"

#define SECTOR UINT64_C(512)
#define DISK_CAPACITY (64 * GIB / BLOCK)
#define DISK_STORE "/sim/run.h5"
#define DISK_MANIFEST DISK_STORE ".manifest"

/* A change to a file that no sync has covered yet. */
struct change {
    enum {
        CHANGE_WRITE,
        CHANGE_PUNCH,
        CHANGE_GROW, /* to `offset`, by a write past the end */
        CHANGE_LENGTH,
    } kind;
    uint64_t offset, size;
    char *bytes;
};

struct inode {
    struct content seen, durable;
    VEC(struct change) changes;
    struct ranges allocated; /* block numbers */
    struct io_stat stat, durable_stat;
    bool sync_failed; /* in this process */
};

/* As a change to the folder, it also takes the name `from` away; inode 0 is then a removal. */
struct entry {
    char name[80], from[80];
    uint64_t inode;
};

struct entries {
    struct entry *items;
    size_t count, capacity;
};

struct descriptor {
    uint64_t inode; /* 0 once closed */
    unsigned flags;
};

enum disk_call {
    CALL_READ = 1,
    CALL_WRITE = 2,
    CALL_SYNC = 4,
    CALL_OTHER = 8, /* any other change to a file or the folder */
    CALL_ANY = 15,
    CALL_MODE = 16, /* not among those: the store does without, as it must on some file systems */
    CALL_DIRECT_WRITE = 32, /* those of the writes that go to the HDF5 file */
};

struct disk {
    struct io io;
    VEC(struct inode *) inodes; /* inode n is item n - 1 */
    struct entries seen, durable, changes;
    VEC(struct descriptor) descriptors;
    uint64_t dice;
    double clock;
    unsigned calls; /* in the store's current step; too many mean that it hangs */

    /* The test sets these at any time. */
    uint64_t capacity; /* in blocks */
    bool has_reader;
    bool probe_fails;
    bool like_smb;        /* a rename first removes what is in its way, which must be closed */
    bool displaces_owner; /* each start takes the file from an owner that may be alive */
    bool cannot_reserve;  /* as on ext3: a full disk then strikes in a write, as a fault does */
    double delay;         /* seconds that a call takes, besides a moment */
    bool short_calls;     /* reads and writes often do only a part */
    bool forged;          /* the manifest may say anything, so the store is not audited */
    bool dead;            /* every call fails with EIO */
    struct {
        unsigned calls;     /* which of enum disk_call count */
        unsigned countdown; /* the call that takes this from 1 to 0 fails */
        int error;          /* with this errno */
        bool lasting;       /* and so do all later ones of those kinds */
        bool struck;
    } fault;
    /* Called before each call that changes or syncs anything. */
    void (*watch)(void *context, const char *call);
    void *watch_context;
};

struct disk *disk_new(uint64_t seed);
void disk_free(struct disk *disk);
uint64_t disk_used_blocks(const struct disk *disk);
/* NULL if there is no such file. */
struct inode *disk_find(const struct disk *disk, const char *path);
/* Gives a file these bytes, durably, creating it if need be. */
void disk_put(struct disk *disk, const char *path, const void *bytes, size_t size);
/* What other programs may do to a file. The first two are durable. disk_set_content takes over the
 * content and keeps the inode; disk_replace_by_copy keeps the content and changes the inode. */
void disk_set_content(struct disk *disk, const char *path, struct content content);
void disk_replace_by_copy(struct disk *disk, const char *path);
void disk_append(struct disk *disk, const char *path, const char *text);
void disk_touch(struct disk *disk, const char *path);

/* The disk as the next process finds it after a kill: what was not synced still is not. */
struct disk *disk_after_kill(const struct disk *disk);
/* The disk after a power cut, which kept some of the sectors, lengths and names not yet synced. */
struct disk *disk_after_power_cut(const struct disk *disk, uint64_t *dice);
/* Of the names and bytes that a process sees, and of how much of that is unsynced. */
uint64_t disk_hash(const struct disk *disk);

/* Shared by the files of the simulation. */
void change_apply(const struct change *change, struct content *content);
void inode_change(const struct disk *disk, struct inode *inode, struct change change);
void inode_forget_changes(struct inode *inode);
void entries_apply(struct entries *entries, const struct entry *change);
struct entries entries_copy(const struct entries *entries);
void disk_set_calls(struct disk *disk);

#endif
