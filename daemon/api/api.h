/* A store as its owner uses it: requests of docs/protocol.md go in, and replies come out.
 *
 * This layer alone knows the JSON of requests and replies, and the words of advice for users. It
 * makes each request a call on the store's commit thread. There a handler reads the arguments,
 * checks them against the catalog, and gives the store typed records. A request then waits for its
 * group to be durable (I2), and perhaps for a publish or a read, before it is handed back.
 *
 * Each layer wraps the one below: a server's `struct call` has a `task`, which has a `request`,
 * which has the store's `store_call`.
 *
 * One thread at a time, the owner, calls all of these functions. */
#ifndef API_API_H
#define API_API_H

#include "daemon/store/store.h"
#include "proto/operations.h"

/* In which a client's user has to take the next step. */
enum language {
    LANGUAGE_PYTHON,
    LANGUAGE_C,
    LANGUAGE_SHELL,
    LANGUAGE_COUNT,
};

/* A member of a reply that lists chunks. As jansson's values, a run would take 200 bytes. */
struct reply_list {
    const char *key;
    struct ranges chunks;
};

/* Zero it, fill the first part, and submit it. It must stay where it is until it is collected.
 * Requests take effect in the order of submission, with one exception. If trials_needed is true of
 * one, later ones may overtake it, so whatever must follow it has to wait for its reply.
 *
 * The store answers all but hello's checks, auth, discard, claim, release, ping, bye and stop. To
 * "hello" it gives `epoch`, `notices` and `shared_disk`; to "stats" it gives `store` and all
 * `datasets`; its status lacks `pid`. An "open" has to name any `other_writer` that stands in
 * `overwrite`'s way, and a "flush" may say that its client is `leaving`, or wants no `publish`. */
struct request {
    struct serial serial;  /* a client of 0 is not remembered */
    uint64_t epoch;        /* which the connection writes under */
    json_t *message;       /* or NULL for a commit; it is only read */
    struct commit commit;  /* its `upload` and `floor` are not read here */
    struct upload *upload; /* or NULL; the store takes it over */
    enum language language;

    struct error error;  /* on failure */
    json_t *reply;       /* on the success of a message */
    uint64_t chunk;      /* of a commit; for a message that changes the store, the epoch after it */
    void *payload;       /* for `read` */
    size_t payload_size; /* at most READ_LIMIT */
    VEC(struct reply_list) lists; /* of chunks: too long, at times, to be part of `reply` */

    struct request_private {
        struct store *store;
        enum operation operation;
        struct job trial;
        json_t *refusals; /* the errors of its trials, by name, until it is served */
        struct store_call call;
        bool awaits_publish;
        struct waiter waiter;
    } private;
};

/* Returns 0 if `h5writerctl adopt` would take the file. It is asked before that is advised. */
typedef int adoption_check(const char *path, struct error *err);

/* Opens the store. A notice is logged, and stays in the status. `would_adopt` may be NULL. */
int api_open(const struct store_options *options, adoption_check *would_adopt, struct store **store,
             struct error *err);
/* start_examine in daemon/store/start.h, which appends its notices to `problems`. */
int api_examine(const struct store_options *options, adoption_check *would_adopt,
                struct catalog **catalog, json_t *problems, struct records *drops,
                struct error *err);
/* Stops the store and frees it. Discard all uploads first. The list `finished`, unless NULL, gets
 * the requests that were not yet collected. Fails if the store has. */
int api_close(struct store *store, struct link *finished, struct error *err);

void api_submit(struct store *store, struct request *request);
/* Appends the finished requests to a list, oldest first. */
void api_collect(struct store *store, struct link *finished);
/* Takes the first request off such a list, or gives NULL. */
struct request *api_next(struct link *finished);
/* One of its `lists`, or NULL. */
const struct ranges *request_list(const struct request *request, const char *key);
/* The reply with its lists, as JSON text that the caller frees. */
struct buffer request_reply_text(const struct request *request);
/* The same as a new object, for a caller in this process. NULL if there is no reply. */
json_t *request_reply_json(const struct request *request);
/* Frees what a collected request points to: message, parts, error, reply, lists and payload. */
void request_clear(struct request *request);

#endif
