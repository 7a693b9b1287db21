/* The requests of docs/protocol.md, served on the commit thread. A handler that fails has changed
 * nothing, unless the store has failed. Its error need not name the file. */
#ifndef STORE_REQUESTS_H
#define STORE_REQUESTS_H

#include "daemon/store/state.h"

/* Serves a request as part of the current group, and queues it for whatever it must wait for. */
void request_serve(struct store *store, struct request *request);
/* Completes the reply to a request that has waited for a publish. */
void request_reply_published(struct store *store, struct request *request);

/* commit_change for a request, which must be of the current epoch. An empty list changes nothing.
 */
int request_change(struct store *store, struct request *request, json_t *operations, bool urgent,
                   struct error *err);
int request_check_epoch(const struct store *store, const struct request *request,
                        struct error *err);
/* These read an argument of the message. The caller frees a path. */
int request_number(const struct request *request, const char *key, uint64_t *number,
                   struct error *err);
int request_path(const struct request *request, const char *key, char **path, struct error *err);
int request_dataset(struct store *store, const struct request *request, struct dataset **dataset,
                    struct error *err);

/* Each adds its keys to `request->reply`. */
typedef int request_handler(struct store *store, struct request *request, struct error *err);

/* once.c */
/* Runs `change`, unless the request is a repeat, which gets the first result. */
int once_change(struct store *store, struct request *request, request_handler *change,
                struct error *err);
/* For a client that will resend nothing. */
void once_forget_client(struct store *store, uint64_t client);

/* put.c */
request_handler serve_commit;
/* define.c */
request_handler serve_define, serve_whole, reply_define, reply_plan, reply_describe;
/* objects.c */
request_handler serve_delete, serve_set_attrs, reply_attrs;
/* Fails unless libhdf5 can build this dataset, or else these attributes. */
int check_buildable(struct schema *schema, json_t *attrs, struct error *err);
/* run.c */
request_handler serve_open, serve_finish, serve_drop, serve_rollback, serve_undo, serve_trim,
    reply_trim;
/* status.c */
request_handler reply_hello, reply_status, reply_chunks, reply_stats;
json_t *status_shape(const struct dataset *dataset, uint64_t total);
/* read.c and verify.c. A `start_` handler queues a job that finishes the request. */
request_handler reply_locate, start_read, start_verify;
/* Starts a request that was queued in the group's `reads`. */
void request_start_read(struct store *store, struct request *request);
/* Whether a request that waits for a publish has failed if none can be made. */
bool request_only_publishes(const struct request *request);
/* Names the file in the error, if there is one, and hands the request back. */
void request_finish(struct store *store, struct request *request);

#endif
