/* Room is space in the file with disk behind it. Any thread may call these, unless one says not.
 *
 * A full disk must reject a change before the catalog has it. So disk blocks are set aside for all
 * space before it is handed out. Some file systems cannot do that: ext3 lacks the call, and on
 * btrfs and ZFS every write needs new blocks. There room_check watches the free disk instead, and
 * stops short of its end. Only another program can then take what the store was counting on. */
#ifndef STORE_ROOM_H
#define STORE_ROOM_H

#include "base/file.h"
#include "daemon/catalog/record.h"
#include "daemon/store/space.h"

/* What must stay free for a header and the manifest; and for the changes that free space. */
#define ROOM_MARGIN MIB
#define URGENT_ROOM_MARGIN (64 * KIB)

struct room_report {
    struct space_report space;
    bool full;                 /* the last attempt to grow failed */
    bool readers_undetectable; /* so dead space stays dead */
};

/* `live` is the header that the file shows, or NULL if it may show anything. `known_free` is what
 * room_free_to_record gave at the last stop, if nothing was written since. */
struct room *room_new(struct file *file, const struct catalog *catalog, const struct header *live,
                      const struct ranges *known_free);
void room_free(struct room *room);

/* Gives whole blocks. */
int room_take(struct room *room, uint64_t size, uint64_t *address, struct error *err);
/* The same, unless that could wait for the disk. */
bool room_take_at_once(struct room *room, uint64_t size, uint64_t *address);
/* Sets disk aside for blocks that are in use, which a sparse copy may have left without. */
int room_reserve_used(struct room *room, struct range blocks, struct error *err);
/* Takes back blocks that no record ever named. */
void room_return(struct room *room, uint64_t address, uint64_t size);
/* Takes the blocks that the catalog's last commit has released. */
void room_release(struct room *room, struct catalog *catalog);
/* Says that a header is durably live. */
void room_published(struct room *room, const struct header *live);
/* Keeps what `commit` named from being written, until room_unpin. */
void room_pin(struct room *room, uint64_t commit);
void room_unpin(struct room *room, uint64_t commit);

/* The spare is room for the next header, set aside so that a full disk can still show what it
 * holds. These are for the commit thread. The first takes a spare, if there is none and the disk
 * allows. The second exchanges it for other blocks of the caller's, or for none. */
void room_keep_spare(struct room *room);
struct range room_swap_spare(struct room *room, struct range blocks);
void room_give_up_spare(struct room *room);

/* Says that the file system sets no blocks aside. Call it before anything is written. */
void room_watch_disk(struct room *room);
/* If it does not: fails unless `size` bytes of disk are free. */
int room_check(struct room *room, uint64_t size, struct error *err);
/* As the file system gives it, or UINT64_MAX. */
uint64_t room_free_disk(struct room *room);

/* Both say how things stand. The second first frees dead space, if there is no reader. */
struct room_report room_report(struct room *room);
struct room_report room_reclaim(struct room *room);
/* Whether `size` bytes are free below `address`. */
bool room_lies_below(struct room *room, uint64_t size, uint64_t address);
/* Gives the disk blocks of free space back to the file system. The second, for the commit thread,
 * also gives up the spare, cuts free space off the end, and says how much disk it has freed. */
void room_punch(struct room *room);
int room_trim(struct room *room, uint64_t *freed, struct error *err);

/* Takes the user's word, until the next room_trim, where readers cannot be detected. */
void room_vouch_for_no_readers(struct room *room);

/* Where readers cannot be detected, the next start would take free space for dead. This gives the
 * free blocks within the file there, or the first of them. The caller frees the list. */
struct ranges room_free_to_record(struct room *room);

/* How long the file must be. */
uint64_t room_length(struct room *room);
/* A count that rises after each call that may have changed the file's length or its reserved
 * blocks, and before the space is handed out. So a sync covers all that were counted when it
 * began. It never waits. */
uint64_t room_changes(struct room *room);
/* Waits until a header that needs the length `end` may go live: see length.h. */
void room_await_length(struct room *room, uint64_t end);

/* Aborts unless the catalog's tiles, the live header and the spare lie in used space. */
void room_audit(struct room *room, const struct catalog *catalog);

#endif
