/* The inside of a store, shared by the files of this folder and by nothing else. */
#ifndef STORE_STATE_H
#define STORE_STATE_H

#include "base/histogram.h"
#include "daemon/store/space.h"
#include "daemon/store/store.h"

#include <pthread.h>

/* A first-in, first-out list of structs that have a `next`. Empty when zeroed. */
#define QUEUE(type)                                                                                \
    struct {                                                                                       \
        type *head, *tail; /* NOLINT(bugprone-macro-parentheses): a type takes none */             \
    }
#define queue_push(queue, item)                                                                    \
    ((item)->next = NULL,                                                                          \
     *((queue)->head != NULL ? &(queue)->tail->next : &(queue)->head) = (item),                    \
     (queue)->tail = (item))
#define queue_pop(queue)                                                                           \
    ({                                                                                             \
        __auto_type popped = (queue)->head;                                                        \
        (queue)->head = popped != NULL ? popped->next : NULL;                                      \
        popped;                                                                                    \
    })
typedef QUEUE(struct request) request_queue;

/* The first member of whatever a lane is to work on. */
struct job {
    struct job *next;
    void (*run)(struct store *store, struct job *job);
};

/* The commits that share a pair of syncs and a line of the manifest. */
struct group {
    struct buffer operations;
    bool wrote_data;
    size_t unrecorded_results; /* that are to be recorded with the change under way: see once.c */
    struct ranges new_tiles;   /* shared tiles that no durable record names yet */
    request_queue answered;    /* their replies wait for the syncs */
    request_queue reads;       /* they start after the syncs */
};

struct publisher {
    struct header live;
    bool stale;          /* the file needs a new header, even without a new commit */
    struct build *build; /* under way, or built and in the current group */
    bool recorded;       /* the second of those */
    struct range spare;  /* room for the next header, set aside while the disk has some */
    uint64_t metadata_size;
    double last_start, failed_at, looked_at, debt, debt_at; /* for pacing */
    struct error postponed;
    request_queue waiters;
    enum {
        PACE_STEADY,
        PACE_HURRIED,  /* for a start or a stop, which tries once */
        PACE_GIVEN_UP, /* that try has failed */
    } pace;
};

struct store {
    /* Fixed once the store is open. */
    struct io *io;
    char *path;
    struct file data;
    struct space *space;
    uint64_t id, memory, compaction_floor;
    void (*wake)(void *context);
    void *wake_context;
    VEC(pthread_t) threads;

    /* Under `lock`. */
    pthread_mutex_t lock;
    struct {
        pthread_cond_t ready;
        QUEUE(struct job) jobs;
    } lanes[LANE_COUNT];
    request_queue submitted, finished;
    struct pool *pool;
    bool stopping;
    double busy_since;
    struct error failure; /* never changes once set */

    /* Set by the commit thread once the manifest says that the file is being written. */
    atomic_bool writing;
    bool cannot_reserve; /* fixed from then on: see room.c */
    _Atomic double room_is_ample_until;

    /* The commit thread's. */
    struct manifest manifest;
    struct catalog *catalog;
    uint32_t mode; /* the file's permissions, to restore at a clean stop */
    uint64_t compact_after;
    struct group group;
    struct publisher publisher;
    struct tile_cache *tiles;
    json_t *notices;
    struct {
        uint64_t bytes, commits, rejections, groups, publishes;
        struct histogram sync_seconds, commit_seconds;
    } counted;
};

#define WRITER_THREADS 4

/* lanes.c */
struct store *store_new(const struct store_options *options);
void store_free(struct store *store);
int lanes_start(struct store *store, struct error *err);
void lanes_stop(struct store *store);
/* Without threads: works until every lane is idle. */
void lanes_drain(struct store *store);
void lanes_push(struct store *store, enum store_lane lane, struct job *job);
/* Hands the requests back to the owner, and empties the queue. */
void store_finish(struct store *store, request_queue *requests);
void store_wake(struct store *store);
/* I6: takes over `err` as the store's failure, unless it has one, and gives `err` that failure. */
int store_fail(struct store *store, struct error *err);
PRINTF_LIKE(2, 3) void store_notice(struct store *store, const char *format, ...);

/* commit.c */
/* Serves the jobs and requests that are ready as one group. False if there was nothing to do. */
bool commit_step(struct store *store);
/* Makes the group durable, or fails the store. */
int commit_group(struct store *store, struct error *err);
/* I6: fails the store if a file was deleted, replaced or cut. */
int commit_check_files(struct store *store, struct error *err);
/* Records that the file is being written, once. */
int commit_begin_writing(struct store *store, struct error *err);
/* Makes sure that `size` more bytes of operations can join the group. Nothing fails for want of
 * room after this, so a change calls it before it touches the catalog. */
int commit_prepare(struct store *store, uint64_t size, bool urgent, struct error *err);
/* Prepares and applies a list of checked operations as one commit, and frees the list. */
int commit_change(struct store *store, json_t *operations, bool urgent, struct error *err);
/* Follows every change of the catalog. */
void commit_release(struct store *store);
/* Rewrites the manifest if it has outgrown its catalog. */
void commit_compact(struct store *store);

/* room.c */
/* What must stay free for a header and the manifest; and for the changes that free space. */
#define ROOM_MARGIN MIB
#define URGENT_ROOM_MARGIN (64 * KIB)
/* Fails if the file system sets no blocks aside, and has less than `size` free. Any thread. */
int room_check(struct store *store, uint64_t size, struct error *err);

static inline double store_now(struct store *store)
{
    return store->io->now(store->io);
}

#endif
