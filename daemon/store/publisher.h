/* The publisher makes the file show what the catalog holds (I3). It is the commit thread's.
 *
 *     IDLE ─due─▶ TIDYING ─▶ BUILDING ─built─▶ RECORDED ─group synced─▶ superblock written ─▶ IDLE
 *                    └──────────┴──no room, or libhdf5 refuses──▶ IDLE, with a setback
 *
 * The build thread writes a header of a snapshot into unused space. That header then joins a group
 * like any other data, and the superblock is pointed at it only after the group is durable. So at
 * every instant the superblock names a whole header, of commits that are all durable.
 *
 * A setback loses nothing. The file stays behind, and the publish is tried again. A write or a sync
 * that fails for any other cause is no setback, but fails the store (I6). The publisher
 * knows nothing of who waits for it: waiters.h asks it what the file shows. */
#ifndef STORE_PUBLISHER_H
#define STORE_PUBLISHER_H

#include "daemon/store/committer.h"

enum publisher_state {
    PUBLISHER_IDLE,
    PUBLISHER_TIDYING, /* see tidy.h */
    PUBLISHER_BUILDING,
    PUBLISHER_RECORDED,
};

struct publisher_report {
    enum publisher_state state;
    struct header live;
    bool live_will_do; /* false if it is damaged or is to be moved, so a new one is needed anyway */
    uint64_t publishes;
};

/* `live` is the header that the file shows. If that will not do, only its commit counts. */
struct publisher *publisher_new(struct committer *committer, const struct header *live,
                                bool live_will_do);
void publisher_free(struct publisher *publisher);

const struct publisher_report *publisher_report(const struct publisher *publisher);
/* Whether the file shows every commit up to that one. */
bool publisher_shows(const struct publisher *publisher, uint64_t commit);
/* The dead space that publishes have left: old headers, and the tiles with gaps that they showed.
 */
uint64_t publisher_pinned_size(const struct publisher *publisher, const struct room_report *report);
/* Whether readers keep so much of that from being reused that publishes are slowed down. */
bool publisher_is_pinned(const struct publisher *publisher, const struct room_report *report);
/* How often the file then shows new commits, unless somebody waits for them. */
double publisher_pinned_seconds(const struct publisher *publisher);

/* When the next publish is due, or INFINITY. If it is `awaited`, that is at once. */
double publisher_due_at(const struct publisher *publisher, bool awaited);
/* After each group: switches to a header that the group has recorded. */
void publisher_switch(struct publisher *publisher);
void publisher_start_if_due(struct publisher *publisher, bool awaited);
/* Asks for another header, although there is no new commit. */
void publisher_repeat(struct publisher *publisher);
/* Without threads: makes the file show every commit, or says why it cannot. It tries once. */
int publisher_catch_up(struct publisher *publisher, struct error *err);

/* Why the last attempt has failed, given only once for each. Otherwise NULL. */
const struct error *publisher_take_setback(struct publisher *publisher);
/* Fails, saying that the commits are safe and why the file is behind, until a publish succeeds. */
int publisher_check(const struct publisher *publisher, struct error *err);

#endif
