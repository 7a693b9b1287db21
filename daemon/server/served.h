/* A served file: its store, and all else that belongs to the file and not to the process.
 *
 * It is served from served_start until somebody calls served_stop, and is then closed within the
 * same turn of the loop. Every task is answered exactly once, by served_collect or at the latest by
 * served_close, and never from inside the call that submits it.
 *
 * While the store has no clients, the file can be *lent* to h5py programs. The store is then closed
 * until a client of chunks comes again. Closing and opening it wait for the disk, but at those
 * moments the daemon has nobody else to serve. */
#ifndef SERVER_SERVED_H
#define SERVER_SERVED_H

#include "daemon/api/api.h"
#include "daemon/server/claims.h"
#include "daemon/server/producers.h"
#include "daemon/server/uploads.h"
#include "proto/operations.h"
#include "proto/runtime.h"

/* A request in the store's hands. It may be the first member of something larger. */
struct task {
    struct request request;
    void (*done)(struct task *task); /* has the answer; the task is freed when it returns */
    void *context;
};

/* Opens the store again, after the file was lent. */
struct store_opener {
    int (*open)(void *context, struct store **store, struct error *err);
    void *context;
};

/* Takes over the store, which is NULL for a file that starts out lent. */
struct served *served_new(struct store *store, struct store_opener opener,
                          const struct runtime_entry *entry);
/* Also tells other programs, in the runtime folder and beside the file, where it is served. */
void served_start(struct served *served, uv_loop_t *loop, struct budget *budget,
                  const char *addresses);
/* Asks for the close. The first reason is kept, and served_stopping gives it, or NULL. */
void served_stop(struct served *served, const char *why);
const char *served_stopping(const struct served *served);
/* End every client first. `failure` gets the store's error, if it has one. */
void served_close(struct served *served, struct error *failure);
/* Takes NULL too. */
void served_free(struct served *served);

/* Each of these does nothing if the file is in that state already. The first fails with ERROR_BUSY
 * while the store has a client. For the second, no h5py program may have the file open. */
int served_lend(struct served *served, struct error *err);
int served_take_back(struct served *served, struct error *err);

struct store *served_store(const struct served *served); /* NULL while it is lent, or closed */
const char *served_path(const struct served *served);
struct claims *served_claims(const struct served *served);
struct producers *served_producers(const struct served *served);
struct upload_pool *served_upload_pool(const struct served *served);
/* The list in which client.c keeps the file's open clients. */
struct link *served_clients(struct served *served);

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

/* The loop calls these two on each turn. The first finishes the tasks that the store has answered,
 * and stops if the store has failed (I6). It is false if the store had no news. */
bool served_collect(struct served *served);
void served_advance_claims(struct served *served);

#endif
