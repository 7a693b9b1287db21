/* The connections of the process: their phases, their turns at reading, and their output.
 *
 * A connection knows nothing of what its input means. Its *owner* does, and is called through a
 * handler. The phases only ever advance:
 *
 *   greeting   the peer has yet to say who it is, or to prove it; it gets little time and memory
 *   open       its requests are served; a scraper of metrics skips this phase
 *   ending     nothing more is read, and the answers that the store owes it are awaited
 *   parting    its last replies are being sent
 *   lingering  its input is dropped, since a reset could destroy those replies
 *
 * Sending and ending only take note. Bytes leave and connections close in connections_flush, so
 * that replies share a write, and no caller finds a connection freed under its hands. */
#ifndef SERVER_CONNECTION_H
#define SERVER_CONNECTION_H

#include "daemon/server/budget.h"
#include "daemon/server/listeners.h"
#include "daemon/server/tls.h"

struct connection_handler {
    /* Calls connection_read once and digests the bytes, or pauses. Returns how many it read. */
    size_t (*read)(void *owner);
    /* Tries to go on after a pause, of which `back_pressure` seconds were spent waiting for room.
     * Returns how many bytes it digested. An owner that never pauses needs none. */
    size_t (*resume)(void *owner, double back_pressure);
    /* Only an open connection calls these two. The first says whether something has half arrived.
     */
    bool (*is_midway)(void *owner);
    void (*check_time)(void *owner);
    /* `end`, unless it is NULL, is called as the connection ends, which can be in the
     * middle of `read`. `drop_input` follows once no input is in use, and may be repeated. */
    void (*end)(void *owner);
    void (*drop_input)(void *owner);
    /* The last call. The owner frees itself. */
    void (*close)(void *owner);
};

/* Why a connection's input is not being read. */
enum pause {
    PAUSE_NONE,
    PAUSE_REPLY, /* for a request on which the next ones depend */
    PAUSE_ROOM,  /* back-pressure */
};

struct connection_counts {
    size_t greeting, open; /* those now in these phases */
    uint64_t admitted, turned_away;
};

/* `tls` may be NULL. Release the result with free(), once the loop has ended. */
struct connections *connections_new(uv_loop_t *loop, const struct server_options *options,
                                    struct budget *budget, SSL_CTX *tls);
struct connection_counts connections_count(const struct connections *all);
/* How many scrapers have asked, and do not have their whole answer yet. */
size_t connections_count_scrapes(const struct connections *all);
/* Whether this is a private daemon that nobody needs any more. */
bool connections_deserted(const struct connections *all);

/* Gives a turn to each connection that has input left over, and to the paused ones if there may be
 * room. connections_have_work says whether a further call could do anything. */
void connections_take_turns(struct connections *all);
bool connections_have_work(const struct connections *all);
/* Sends what the sockets take, and moves ended connections on. True if none is left. */
bool connections_flush(struct connections *all);
/* Enforces the timeouts. Call it several times a second. */
void connections_check_time(struct connections *all);
/* Closes the connection that has been greeting longest, if there are too many such, or if
 * descriptors are `scarce` and it has had its chance. */
void connections_evict(struct connections *all, bool scarce);
/* The two steps of a stop. The files close between them, with `failure` as the result, and
 * meanwhile only those connections part that have had a farewell of their own. */
void connections_end(struct connections *all);
void connections_say_farewell(struct connections *all, const struct error *failure);

/* Takes over `fd`. Give the connection its owner before anything else. */
struct connection *connection_new(struct connections *all, enum listener_kind kind, int fd);
void connection_set_owner(struct connection *connection, const struct connection_handler *handler,
                          void *owner);
struct connections *connection_siblings(const struct connection *connection);
struct budget *connection_budget(const struct connection *connection);
const char *connection_peer(const struct connection *connection); /* for messages */

/* Takes over `err`, which says why there is no room. Unless it closes `at_once`, the connection is
 * kept so that its greeting can be answered with that. */
void connection_refuse(struct connection *connection, struct error *err, bool at_once);
/* Opens it under the name that its greeting gave. */
void connection_admit(struct connection *connection, const char *name);
/* Sends the reply that ends its greeting, and takes that over. */
void connection_welcome(struct connection *connection, uint64_t id, json_t *welcome);
/* Fails with the error of connection_refuse, if there was one. */
int connection_check_refusal(const struct connection *connection, struct error *err);

/* These three are for the handler's `read` and `resume`. A pause lasts until the next `resume`. */
size_t connection_read(struct connection *connection, void *bytes, size_t size);
void connection_pause(struct connection *connection, enum pause pause);
bool connection_is_reading(const struct connection *connection);
/* Seconds since the peer last sent something or was kept waiting. Renewing starts them afresh. */
double connection_silence(const struct connection *connection);
void connection_renew_silence(struct connection *connection);

/* Each of these takes over its last argument. */
void connection_send(struct connection *connection, struct buffer bytes);
void connection_reply(struct connection *connection, uint64_t id, json_t *reply);
void connection_reject(struct connection *connection, uint64_t id, struct error *err);
/* The reply is kept until its farewell, and a failure then takes its place. */
void connection_reply_after_stop(struct connection *connection, uint64_t id, json_t *reply);
size_t connection_unsent(const struct connection *connection);

/* A held connection does not part, so it and its owner last until every hold is released. */
void connection_hold(struct connection *connection);
void connection_release(struct connection *connection);
void connection_end(struct connection *connection);
/* Tells a connection that has ended how the stop of its file went. */
void connection_say_farewell(struct connection *connection, const struct error *failure);
/* The same as connection_end, with an error to log and send. Takes over `err`. Id 0 blames no
 * request. */
void connection_fail(struct connection *connection, uint64_t id, struct error *err);

#endif
