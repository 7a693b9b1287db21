/* The store is the engine for chunks: one HDF5 file and its manifest. It takes typed changes, and
 * leaves the protocol and the wording of advice to daemon/api. Its threads (base/workers.h) and its
 * memory (pool.h) are the process's, and other stores may share them.
 *
 * One thread at a time, the owner, opens a store, feeds it uploads and calls, and collects the
 * calls when they are done. The parts are these, and each uses only those below it:
 *
 *     commit_loop  the commit thread: serves calls in groups, and hands them back
 *     waiters      calls that wait for a publish, and with trim.h for a shorter file
 *     publisher    when to build a header, and the switch to it (I3)
 *     tidy         readies the shared tiles that have gaps for a header (I4)
 *     put, once    the commit of a chunk, and the results for repeats (I5)
 *     reads        stored bytes, read back on threads of their own
 *     upload       pieces on their way from a socket to the disk, in the pool's memory
 *     committer    the catalog and the manifest: makes a group durable (I2)
 *     room         the file's blocks: disk behind the allocator in space.h (I1)
 *     pool, failure, waker
 *
 * A store is first unwritten: it changes neither file until it is asked to. It is then written, and
 * ends stopped, or failed (I6). It is correct because nothing that a reader or a recovery may look
 * at is ever overwritten, and nothing is named before it is durable. start.h says how it begins.
 *
 * The code cites the invariants of docs/durability.md by number. In short:
 *
 *     I1  Committed bytes, and headers that a reader may hold, are never altered.
 *     I2  Data is durable before or with its manifest line, and only then is the producer told.
 *     I3  The superblock points only at a synced header, of synced commits.
 *     I4  Rows without a commit read as fill, and are listed as missing.
 *     I5  A request that is sent again gets its first result.
 *     I6  After a storage error nothing more is acknowledged.
 *     I7  Recovery is a replay and a publish, and may itself crash.
 *     I8  Whatever is discarded is said, and what cannot be explained is refused.
 *     I9  The catalog's tables have no fixed size, and each limit has a name.
 *     I10 A file has one owner among all hosts. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "daemon/store/commit_loop.h"
#include "daemon/store/options.h"
#include "daemon/store/upload.h"

struct store;

/* For the owner */

/* Locks the store, and creates or recovers it. */
int store_open(const struct store_options *options, struct store **store, struct error *err);
/* Finishes what was submitted, publishes and stops cleanly. Discard all uploads first. Afterwards
 * only the finished calls can be collected, and the store freed. Fails if the store has. */
int store_stop(struct store *store, struct error *err);
void store_free(struct store *store);

/* `wake` is called, on any thread, when there are calls to collect, when upload_window is worth
 * another try, or when the store has failed. Set it before the first call or upload. */
void store_set_waker(struct store *store, void (*wake)(void *context), void *context);
/* Keeps a pointer for the calls to use. Set it before the first. */
void store_set_context(struct store *store, void *context);
/* upload_begin, for this store. */
struct upload *upload_new(struct store *store);
/* How long the commit thread has been at its current group, for a watchdog. 0 if it is idle. */
double store_busy_seconds(struct store *store);
/* For a stepped store: does one unit of a worker's work, and returns false if it had none. */
bool store_step(struct store *store, enum worker worker);
/* Aborts unless the catalog and the map of space agree. For tests, between steps. */
void store_audit(struct store *store);

/* For any thread */

const char *store_path(const struct store *store); /* resolved */
uint64_t store_id(const struct store *store);
void *store_context(const struct store *store);
/* I6: NULL, or why the store will acknowledge nothing more. Stop it. */
const struct error *store_failure(struct store *store);

/* The parts that a call uses */

struct commit_loop *store_commit_loop(const struct store *store);
struct waiters *store_waiters(const struct store *store);
struct publisher *store_publisher(const struct store *store);
struct committer *store_committer(const struct store *store);

#endif
