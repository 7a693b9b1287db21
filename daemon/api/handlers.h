/* The handlers of requests, which dispatch.c runs on the commit thread. Each adds its keys to
 * `request->reply`. One that fails has changed nothing, unless the store has failed. Its error need
 * not name the file.
 *
 * A `serve_` handler makes a change, once for a serial. A `reply_` handler only reports, and runs
 * for a repeat too. A `start_` handler runs once the group is durable, and if it succeeds it sees
 * to it that the request's call is returned. */
#ifndef API_HANDLERS_H
#define API_HANDLERS_H

#include "daemon/api/arguments.h"
#include "daemon/api/trials.h"

typedef int request_handler(struct store *store, struct request *request, struct error *err);

/* arrays.c */
request_handler serve_commit, serve_whole;
/* chunk_lists.c */
request_handler reply_chunks;
/* datasets.c */
request_handler serve_define, reply_define, reply_plan, reply_describe;
/* objects.c */
request_handler serve_delete, serve_set_attrs, reply_attrs;
/* opening.c */
request_handler serve_open, serve_finish;
/* reading.c */
request_handler reply_locate, start_read, start_verify;
/* resizing.c */
request_handler serve_resize;
/* status.c */
request_handler reply_hello, reply_status, reply_stats;
/* Null if it is unknown. */
json_t *status_total(uint64_t total);
/* The shape of a dataset as the file shows it. */
json_t *status_shape(const struct dataset *dataset, uint64_t total);
/* taking_back.c */
request_handler serve_drop, serve_rollback, serve_undo, serve_trim, reply_trim;

#endif
