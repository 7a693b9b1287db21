/* What the files of daemon/server/ share. Everything here runs on the loop's thread.
 *
 * Callbacks do little more than note what happened. Just before the loop sleeps, server.c collects
 * the store's results, lets queued connections go on, and sends each its replies in one write. */
#ifndef SERVER_STATE_H
#define SERVER_STATE_H

#include "base/list.h"
#include "base/ranges.h"
#include "daemon/server/outbox.h"
#include "daemon/server/server.h"
#include "proto/token.h"

#include <uv.h>

#define SCRATCH_SIZE (256 * KIB)

enum listener_kind {
    LISTEN_UNIX,
    LISTEN_TCP,
    LISTEN_TLS,
    LISTEN_METRICS,
};

struct listener {
    struct server *server;
    enum listener_kind kind;
    int fd;
    char *address; /* for the ready line; NULL for the further sockets of one host name */
    char *file;    /* a Unix socket that we made, and so remove */
    int held;      /* an O_PATH descriptor of that file, or -1 */
    uv_poll_t poll;
};

struct producer {
    char *name;
    uint64_t bytes, commits, rejections, connections;
    double commit_seconds, back_pressure_seconds;
    double left; /* when a connection of it last closed */
};

struct open_upload {
    uint64_t id, bytes;
    struct upload *upload;
    struct link holding; /* in server->holders while it may have a buffer of the store's */
    double held_since;
};

enum phase {
    PHASE_STRANGER,  /* has yet to say who it is, or to prove it */
    PHASE_OPEN,      /* its requests are served */
    PHASE_ENDING,    /* nothing more is read; what it submitted is still answered */
    PHASE_PARTING,   /* its last replies are being sent */
    PHASE_LINGERING, /* its input is dropped, since a reset could destroy those replies */
};

/* Why a connection's input is not being read. */
enum wait {
    WAIT_NONE,
    WAIT_REPLY, /* for a request on which the next ones depend */
    WAIT_ROOM,  /* back-pressure */
};

struct intake {
    struct buffer carried; /* read but not yet digested, from `offset` on */
    size_t offset;
    size_t counted;             /* how much of it is in server->carried */
    size_t lookahead;           /* how much to read when the next bytes may be a header */
    uint32_t piece_size, left;  /* of the payload that is arriving */
    struct open_upload *upload; /* which it belongs to */
    uint32_t reserved;          /* of server->bodies, for a large body that is arriving */
    double reserved_at;
    enum wait wait;
};

struct connection {
    struct server *server;
    enum listener_kind kind;
    enum phase phase;
    char *peer;           /* for the log */
    struct error refusal; /* the answer to its greeting, if there is no room for it */
    struct link member;   /* in server->strangers, clients or leavers, by phase */
    struct link queued;   /* in server->ready or waiting, or in neither while the socket is idle */
    struct link touched;  /* in server->touched */
    double since;         /* when it entered its phase */
    double heard;         /* when it last sent something, or was kept waiting */

    struct transport transport;
    uv_poll_t poll;
    int events;
    struct intake intake;
    VEC(struct open_upload *) uploads;
    struct outbox outbox;
    double owed_since; /* when the outbox was last empty */
    json_t *farewell;  /* the last message, with id 0 */

    json_t *hello; /* until the welcome */
    struct token_hex nonce, challenge;
    uint64_t client, epoch;
    bool observer;
    struct producer *producer; /* NULL for strangers and observers */

    size_t tasks, messages; /* submitted and not yet collected; those that are not commits */
    size_t promised;        /* bytes of payload that they will bring */
    bool barrier;           /* one of them must be answered before more is read */
    struct task *parked;    /* a `read` that waits for memory */
    uint64_t last_id;       /* a `stop` or `bye` to answer once the store is closed, */
    json_t *last_reply;     /* and with what */

    struct ranges claims;
    size_t waiting_claims;
};

/* A request in the store's hands. Its connection, if it has one, outlives it. */
struct task {
    struct request request;
    struct connection *connection;
    struct server *server;
    uint64_t id;
    void (*done)(struct task *task);
    size_t cost;     /* the memory that it takes, */
    bool large;      /* of server->bodies rather than server->backlog */
    size_t promised; /* the most payload that its reply can have */
    uint64_t bytes;  /* of its upload */
    double started;
    json_t *kept; /* for `done` */
};

struct claim {
    struct connection *connection;
    uint64_t id;
};

struct claims {
    VEC(struct claim) waiting;
    VEC(struct connection *) holders;
    bool outdated;          /* a survey could tell something new */
    bool surveying;         /* one is under way, */
    size_t covered;         /* for this many of the waiting claims */
    struct ranges released; /* since it began */
};

struct server {
    const struct server_options *options;
    const struct runtime_entry *entry;
    struct store *store; /* NULL once it is closed */
    uint64_t epoch;
    char *token;
    SSL_CTX *tls;
    VEC(struct listener *) listeners;
    bool listening;

    uv_loop_t loop;
    uv_prepare_t settle;
    uv_idle_t hurry;
    uv_async_t wake;
    uv_timer_t tick, yield, watchdog;
    uv_signal_t signals[3];

    struct link strangers, clients, leavers; /* oldest first */
    size_t stranger_count, client_count;
    struct link ready;   /* connections whose turn ended before their input did */
    struct link waiting; /* those that cannot go on, longest first */
    struct link touched; /* those with something to send, or a phase to finish */
    struct link holders; /* of open_upload, longest first */
    bool woken;          /* by the store */
    bool changed;        /* the waiting ones are worth another try */
    char *scratch;       /* every connection reads its frames here */

    /* Bytes of large requests, of small ones, and of replies that are unsent or promised. Each
     * may pass `budget` by one item, and then holds up whoever would add to it. */
    uint64_t budget, bodies, backlog, replies;
    uint64_t carried, upload_count;

    struct claims claims;
    VEC(struct producer *) producers;
    uint64_t turned_away;
    double log_debt, logged_at;
    uint64_t unlogged;

    double started, ticked, reported_at;
    char *reported; /* the status that systemd has */
    bool reporting, had_client;
    const char *stopping; /* why */
    struct error failure;
};

static inline double clock_now(void)
{
    return (double)uv_hrtime() / 1e9;
}

/* server.c */

/* Logs what a peer can cause at will, and so only a few lines a minute of it. */
void server_note(struct server *server, const char *format, ...) PRINTF_LIKE(2, 3);
/* Whether this is a private daemon that nobody needs any more. */
bool server_deserted(const struct server *server);

/* listeners.c */

int listeners_inherit(struct server *server, struct error *err);
int listeners_bind(struct server *server, struct error *err);
/* Only the holder of the store's lock may bind its socket in the runtime folder. */
int listeners_bind_runtime(struct server *server, struct error *err);
/* Closes the sockets, and removes the files of those that we made. */
void listeners_close(struct server *server);

/* admission.c */

/* Raises the limit on open files as far as it may go. Fails unless a client will then fit, once
 * the daemon has opened so many more descriptors of its own. */
int admission_check(size_t still_to_open, struct error *err);
void admission_start(struct server *server);
void admission_resume(struct server *server);
void admission_stop(struct server *server);

/* connection.c */

/* Takes over `fd` and `peer`. */
struct connection *connection_new(struct server *server, enum listener_kind kind, int fd,
                                  char *peer);
void connection_enter(struct connection *connection, enum phase phase);
void connection_touch(struct connection *connection);
/* Each of these takes over its last argument, and sends it at the next connection_flush. */
void connection_send(struct connection *connection, struct buffer bytes);
void connection_reply(struct connection *connection, uint64_t id, json_t *reply);
void connection_reject(struct connection *connection, uint64_t id, struct error *err);
/* Gives up its uploads and claims. It closes once its submitted requests are answered. */
void connection_end(struct connection *connection);
/* The same, with an error to log and send. Takes over `err`. Id 0 blames no request. */
void connection_fail(struct connection *connection, uint64_t id, struct error *err);
/* Sends what it can and moves on through the last phases. The memory lasts until the loop turns. */
void connection_flush(struct connection *connection);
/* For a stranger that has ended: sends what the socket takes, and frees the descriptor now. */
void connection_close_early(struct connection *connection);
void connection_check_time(struct connection *connection);

/* intake.c */

/* Gives a connection a turn at its input. False if it could not move at all. */
bool intake_serve(struct connection *connection);
void intake_serve_queues(struct server *server);
void intake_clear(struct connection *connection);

/* uploads.c */

/* Finds or opens one. NULL if there are too many. */
struct open_upload *uploads_open(struct connection *connection, uint64_t id, struct error *err);
/* upload_window and upload_received, which also keep track of who holds the buffers. */
bool uploads_window(struct connection *connection, void **bytes, size_t *size);
void uploads_received(struct connection *connection, size_t size, size_t window);
/* Hands one over to the caller. NULL if no piece has opened it. */
struct upload *uploads_take(struct connection *connection, uint64_t id, uint64_t *bytes);
void uploads_discard(struct connection *connection, uint64_t id);
void uploads_discard_all(struct connection *connection);

/* tasks.c */

/* Takes over `message`, which is NULL for a commit. `done` is called when the store has answered,
 * and the task is then freed. */
struct task *task_new(struct server *server, struct connection *connection, json_t *message,
                      void (*done)(struct task *task));
/* A question of the server's own. */
struct task *task_query(struct server *server, struct connection *connection, const char *op,
                        void (*done)(struct task *task));
void task_submit(struct task *task);
void task_free(struct task *task);
void tasks_finish(struct link *finished);
/* Whether a connection may begin a request of this frame; and submit its parked one. */
bool tasks_have_room(const struct connection *connection, const struct frame *frame);
bool tasks_unpark(struct connection *connection);

/* A body above this is large, and needs a share of server->bodies. */
#define SMALL_BODY (8 * KIB)

/* requests.c and greeting.c. An error from these ends the connection. */

int requests_message(struct connection *connection, const struct frame *frame, const char *body,
                     struct error *err);
int requests_commit(struct connection *connection, const struct frame *frame, const char *body,
                    struct error *err);
void greeting_message(struct connection *connection, uint64_t id, json_t *message);

/* claims.c */

void claims_request(struct connection *connection, uint64_t id);
void claims_release(struct connection *connection, struct range chunks);
/* Also forgets its waiting claims. */
void claims_abandon(struct connection *connection);
/* Takes note of the store's epoch. A new one voids every claim. */
void claims_set_epoch(struct server *server, uint64_t epoch);
void claims_advance(struct server *server);

/* stats.c */

void stats_join(struct connection *connection, const char *name);
void stats_leave(struct connection *connection);
/* Adds `producers` to the store's reply, and applies the globs of `request`, which may be NULL. */
void stats_complete(const struct server *server, json_t *stats, const json_t *request);
void stats_free(struct server *server);

/* metrics.c */

/* Looks at what a scraper has sent so far, and answers once its request is whole. */
void metrics_request(struct connection *connection, const char *bytes, size_t size);

/* supervision.c */

/* Tells systemd that we are ready, and then how the run and the commit thread are doing. */
void supervision_start(struct server *server);
void supervision_tick(struct server *server);

#endif
