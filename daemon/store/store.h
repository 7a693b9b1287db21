/* A store: one HDF5 file and its manifest. One thread, the owner, makes all of these calls and
 * those of upload.h. The store does its work on threads of its own. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "base/io.h"
#include "base/list.h"
#include "daemon/catalog/catalog.h"
#include "proto/frame.h"

#define DEFAULT_MEMORY (64 * MIB)
#define MINIMUM_MEMORY (8 * MIB)

/* What the attributes of a file say, as libhdf5 reads them. */
struct file_identity {
    bool readable; /* libhdf5 opens it and reads all of its metadata */
    bool marked;   /* it has a store id and a commit number */
    uint64_t store_id, commit;
};

struct store_options {
    const char *path;
    struct io *io;
    uint64_t memory;           /* for array bytes on their way to the disk */
    bool create;               /* if there is no file */
    bool overwrite;            /* make a new store in place of whatever is not a sound one */
    bool repair;               /* publish over a damaged header, if a sample of the data is ours */
    bool examined;             /* store_examine has just taken that sample */
    bool discard_edits;        /* publish over another program's edit too */
    bool stepped;              /* start no threads: the owner calls store_step */
    uint64_t compaction_floor; /* a manifest smaller than this is left alone; 0 for the default */

    /* The calls that parse a file which we may not have written. store_open makes them before it
     * starts any thread. Each may be NULL: no file is then readable, or adopted.
     *
     * `adopt` gives a catalog of the file as it is: for a file without a manifest if `take_foreign`
     * is set, with `old` NULL, and for a store that another program has edited. It adds lines
     * for the user to `notices`. The store sets the id, commit, epoch and foreign_end. */
    void (*identify)(const char *path, struct file_identity *identity);
    int (*adopt)(void *context, const char *path, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err);
    void *adopt_context;
    int (*would_adopt)(const char *path, struct error *err); /* asked before advising it */
    bool take_foreign;
};

struct store;
struct upload;

/* Locks the store, and creates or recovers it. A notice is logged, and stays in the status. */
int store_open(const struct store_options *options, struct store **store, struct error *err);
/* Finishes what was submitted, publishes, stops cleanly and frees the store. Discard all uploads
 * first. `*finished` gets the requests that were not yet collected. Fails if the store has. */
struct request;
int store_close(struct store *store, struct request **finished, struct error *err);

const char *store_path(const struct store *store); /* resolved */
uint64_t store_id(const struct store *store);
/* `wake` is called, on any thread, when store_collect has requests, when upload_window is worth
 * another try, or when the store has failed. Set it before the first request or upload. */
void store_set_waker(struct store *store, void (*wake)(void *context), void *context);
/* I6: NULL, or why the store will acknowledge nothing more. Close it and exit. */
const struct error *store_failure(struct store *store);
/* How long the commit thread has been at its current group, for a watchdog. 0 if it is idle. */
double store_busy_seconds(struct store *store);

/* A request of docs/protocol.md. Zero it, fill the first part, and submit it. It must stay where
 * it is until it is collected. Requests take effect in the order of submission.
 *
 * The store answers all but hello's checks, auth, discard, claim, release, ping, bye and stop. To
 * "hello" it gives `epoch` and `notices`; to "stats" it gives `store` and all `datasets`; its
 * status lacks `pid`; and "open" has to name any `other_writer` that stands in `overwrite`'s way.
 */
struct request {
    struct serial serial;  /* a client of 0 is not remembered */
    uint64_t epoch;        /* which the connection writes under */
    json_t *message;       /* or NULL for a commit; the store only reads it */
    struct commit commit;  /* its `upload` and `floor` are not read here */
    struct upload *upload; /* or NULL; the store takes it over */

    struct error error;  /* on failure */
    json_t *reply;       /* on the success of a message */
    uint64_t chunk;      /* on the success of a commit */
    void *payload;       /* for `read` */
    size_t payload_size; /* at most READ_LIMIT */

    struct link link;
    struct request *next; /* links what store_collect returns */
    struct {
        double submitted;
        uint64_t awaited;
        enum {
            TRIM_NONE,
            TRIM_MOVES,
            TRIM_CUTS
        } trims;
    } private;
};

void store_submit(struct store *store, struct request *request);
/* The finished requests, oldest first, or NULL. */
struct request *store_collect(struct store *store);
/* Frees what a collected request points to: message, parts, error, reply and payload. */
void request_clear(struct request *request);

enum store_lane {
    LANE_WRITE,  /* puts uploads on the disk */
    LANE_COMMIT, /* owns the catalog, the manifest, the superblock and every sync */
    LANE_BUILD,  /* makes headers */
    LANE_READ,   /* serves `read` and `verify` */
    LANE_COUNT,
};

/* For a stepped store: does one unit of a lane's work, and returns false if it had none. */
bool store_step(struct store *store, enum store_lane lane);

#endif
