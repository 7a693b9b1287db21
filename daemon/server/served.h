/* A served file: its store, and all else that belongs to the file and not to the process.
 *
 * The two ways of writing take turns at it. Its store is opened for the first visit that wants
 * chunks, and is closed to *lend* the file to h5py programs. Each side is refused while the other
 * has a visit. Opening and closing are errands, and visits wait for them in order.
 *
 * A *stop* ends the clients of the store, closes it, and then tells them how that went. A storage
 * failure is such a stop (I6). The file of --store stops once, and the daemon with it. Under a
 * --root, a store also stops when its last client has gone, and the next visit opens it again.
 *
 * Every task is answered exactly once, by served_collect or at the latest when the store has
 * closed, and never from inside the call that submits it. */
#ifndef SERVER_SERVED_H
#define SERVER_SERVED_H

#include "daemon/api/api.h"
#include "daemon/server/claims.h"
#include "daemon/server/producers.h"
#include "daemon/server/visit.h"
#include "proto/operations.h"
#include "proto/runtime.h"

/* A request in the store's hands. It may be the first member of something larger. */
struct task {
    struct request request;
    void (*done)(struct task *task); /* has the answer; the task is freed when it returns */
    void *context;
};

enum store_phase {
    STORE_CLOSED,
    STORE_OPENING,
    STORE_OPEN,
    STORE_CLOSING,
};

/* The store's last answers to served_refresh. */
struct store_report {
    json_t *status, *stats; /* NULL before the first */
    double asked_at;
};

/* A file under a --root. */
struct served *served_new(const struct commons *commons, const char *path);
/* The file of --store, which it announces. It takes over the store, which is NULL for a file that
 * starts out lent. `entry` must outlive it. */
struct served *served_new_only(const struct commons *commons, const struct runtime_entry *entry,
                               struct store *store);
/* Whether it is closed, and has neither a visit nor anything left to do. */
bool served_is_at_rest(const struct served *served);
/* A file at rest may be freed unless it is held. */
void served_hold(struct served *served);
void served_release(struct served *served);
bool served_is_held(const struct served *served);
void served_free(struct served *served);

void served_visit(struct served *served, struct visit *visit);
/* Whether it is under a --root, and no client has or wants its store. */
bool served_is_deserted(const struct served *served);
/* Asks for a stop. The first reason is kept, and served_stopping gives it, or NULL. */
void served_stop(struct served *served, const char *why);
const char *served_stopping(const struct served *served);
/* Asks for a stop, after which the connection's request `id` gets this reply, or the failure. */
void served_stop_and_reply(struct served *served, const char *why, struct connection *connection,
                           uint64_t id, json_t *reply);
/* Why its last stop failed. The code is ERROR_NONE if it did not. */
const struct error *served_failure(const struct served *served);

enum store_phase served_phase(const struct served *served);
struct store *served_store(const struct served *served); /* NULL unless it is open */
const char *served_path(const struct served *served);
const char *served_name(const struct served *served); /* under the root */
struct claims *served_claims(const struct served *served);
struct producers *served_producers(const struct served *served);
struct upload_pool *served_upload_pool(const struct served *served);
/* The list in which client.c keeps the file's open clients. */
struct link *served_clients(struct served *served);
size_t served_count_clients(const struct served *served);
/* A new list of what its borrowers tell of themselves. */
json_t *served_describe_borrowers(const struct served *served);

/* The highest epoch that the store has reported. A higher one voids every claim. */
uint64_t served_epoch(const struct served *served);
void served_note_epoch(struct served *served, uint64_t epoch);

/* Takes over an allocated task. */
void served_submit(struct served *served, struct task *task);
/* Submits a question of the server's own, which has no arguments. */
void served_ask(struct served *served, enum operation operation, void (*done)(struct task *task),
                void *context);
/* For a task that was never submitted. */
void task_free(struct task *task);

/* Asks the open store for a new report, unless it owes one. */
void served_refresh(struct served *served);
const struct store_report *served_report(const struct served *served);

/* The loop calls these two on each turn. The first finishes the tasks that the store has answered,
 * and is false if the store had no news. The second answers visits, opens, closes, and looks up
 * claims. */
bool served_collect(struct served *served);
void served_advance(struct served *served);
/* The loop calls this one several times a second. */
void served_tick(struct served *served);

#endif
