#include "client/c/client.h"

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "client/c/dataset.h"

#include <assert.h>
#include <inttypes.h>

#define WINDOW_REQUESTS 4096
#define WINDOW_BYTES (64 * MIB)
#define LONGEST_PAUSE 2.0
#define PING_SECONDS 1.0
/* Submitted requests gather for at most this long, as long as they are small and more are coming.
 */
#define GATHER_SECONDS 0.001
#define GATHER_BYTES (MIB / 4)
/* A put uses its request's id as its upload's. Other uploads count from here. */
#define FIRST_UPLOAD (UINT64_C(1) << 52)

/* Daemons in a row whose share may fail them, before we take it to be broken. */
#define STORAGE_TRIES 5

struct h5writer {
    struct peer *peer;
    double timeout;
    struct channel *channel; /* NULL while there is no connection */
    uint64_t connections;    /* how many there have been */
    bool reconnects;
    bool stopped;         /* the daemon said that it was told to stop */
    bool gave_up;         /* requests were failed for want of a daemon, which has not come back */
    double stalled_since; /* the first loss since the last reply, or 0 */
    unsigned storage_failures; /* daemons that ended with one since the last reply */
    double polled_at, pinged_at;

    struct client_request *window[WINDOW_REQUESTS]; /* those without a reply, by id */
    uint64_t floor, next_id;
    uint64_t held_bytes;
    struct error deferred; /* the first failure of a detached request */
    uint64_t deferred_count;

    uint64_t uploads; /* how many client_begin_upload has begun */
    VEC(struct h5writer_dataset *) datasets;
    h5writer_options callbacks; /* only the callbacks and their context are set */
    struct map notices;         /* those already passed on, as keys */
};

static struct client_request **slot_of(h5writer *store, uint64_t id)
{
    return &store->window[id % WINDOW_REQUESTS];
}

void client_notify(const h5writer *store, const char *text)
{
    if (store->callbacks.on_notice == NULL)
        return;
    char *printable = text_printable(text);
    store->callbacks.on_notice(store->callbacks.context, printable);
    free(printable);
}

bool client_may_notify(h5writer *store, const char *topic)
{
    if (store->callbacks.on_notice == NULL ||
        map_get(&store->notices, topic, strlen(topic)) != NULL)
        return false;
    map_add(&store->notices, topic, strlen(topic), store);
    return true;
}

static void pass_notices(h5writer *store, const json_t *message)
{
    const json_t *notices = json_object_get(message, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++) {
        const char *text = json_string_value(json_array_get(notices, i));
        if (text != NULL && client_may_notify(store, text))
            client_notify(store, text);
    }
}

static bool leaves_outcome_open(const struct error *err)
{
    return err->code == ERROR_UNKNOWN || err->code == ERROR_STORAGE;
}

/* Keeps one failure for a later call. Any other code would say that nothing was stored, so an
 * unknown outcome goes before an earlier rejection. */
static void defer_failure(h5writer *store, const struct client_request *request)
{
    bool first = store->deferred_count++ == 0;
    if (first || (leaves_outcome_open(&request->error) && !leaves_outcome_open(&store->deferred)))
        error_format(&store->deferred, request->error.code, "submitted chunk %" PRIu64 ": %s",
                     request->chunk, request->error.message);
}

/* Takes a request that has its result out of the window. */
static void complete(h5writer *store, struct client_request *request)
{
    assert(*slot_of(store, request->id) == request && store->held_bytes >= request->held_bytes);
    *slot_of(store, request->id) = NULL;
    while (store->floor < store->next_id && *slot_of(store, store->floor) == NULL)
        store->floor++;
    store->held_bytes -= request->held_bytes;
    request->done = true;
    if (!request->detached)
        return;
    if (request->error.code != ERROR_NONE)
        defer_failure(store, request);
    error_clear(&request->error);
    json_decref(request->reply);
    free(request);
}

/* Fails every request. One that went out may have been applied, unless the daemon said not. */
static void abandon(h5writer *store, const struct error *why)
{
    while (store->floor < store->next_id) {
        struct client_request *request = *slot_of(store, store->floor);
        enum error_code code = why->code;
        if (request->sent && code != ERROR_STORAGE)
            code = ERROR_UNKNOWN;
        else if (!request->sent && code == ERROR_UNKNOWN)
            code = ERROR_UNAVAILABLE;
        error_format(&request->error, code, "%s", why->message);
        complete(store, request);
    }
    store->stalled_since = 0;
    store->gave_up = true;
}

static void transmit(h5writer *store, struct client_request *request)
{
    assert(!request->done && request->id >= store->floor); /* I5: the daemon still has its result */
    request->send(request, store->channel, store->floor);
    request->sent = true;
}

static bool is_transient(enum error_code code)
{
    return code == ERROR_UNAVAILABLE || code == ERROR_BUSY || code == ERROR_LIMIT;
}

/* Nobody would serve such a store again, and we are not to undo a stop. */
static bool stop_is_final(const h5writer *store)
{
    return peer_is_private(store->peer) ||
           (peer_is_shared(store->peer) && !address_has_scheme(peer_label(store->peer)));
}

static int reconnect(h5writer *store, struct error *err)
{
    if (store->channel != NULL)
        return 0;
    if (store->stopped && (stop_is_final(store) || !store->reconnects))
        return error_set(err, ERROR_UNAVAILABLE, "%s: the daemon was stopped",
                         peer_label(store->peer));
    if (!store->reconnects)
        return error_set(err, ERROR_UNAVAILABLE, "%s: the daemon has gone",
                         peer_label(store->peer));
    if (store->stalled_since == 0)
        store->stalled_since = clock_now();
    /* The pause grows with the stall, also if the daemon greets us and then dies each time. */
    int result = error_set(err, ERROR_UNAVAILABLE, "%s: the connection is lost again and again",
                           peer_label(store->peer));
    while (result != 0) {
        double stalled = clock_now() - store->stalled_since;
        bool share_is_away = err->code == ERROR_STORAGE && peer_outlasts_storage(store->peer);
        if (!is_transient(err->code) && !share_is_away)
            return -1;
        if (stalled > store->timeout)
            return error_advise(err, "Gave up after %g s", store->timeout);
        clock_pause(MIN(0.005 + stalled / 4, LONGEST_PAUSE));
        result = peer_connect(store->peer, &store->channel, err);
    }
    error_clear(err);
    store->connections++;
    store->stopped = store->gave_up = false;
    pass_notices(store, peer_welcome(store->peer));
    for (uint64_t id = store->floor; id < store->next_id; id++)
        if (*slot_of(store, id) != NULL)
            transmit(store, *slot_of(store, id));
    return 0;
}

static void lose_link(h5writer *store, struct error *why)
{
    channel_close(store->channel);
    store->channel = NULL;
    error_prefix(why, "%s", peer_label(store->peer));
    if (!store->reconnects || why->code == ERROR_UNKNOWN || why->code == ERROR_STORAGE) {
        abandon(store, why);
    } else if (!store->stopped || !stop_is_final(store)) {
        error_suffix(why, "Connecting again");
        client_notify(store, why->message);
    }
}

/* A message with id 0 ends the connection. */
static int handle_farewell(h5writer *store, const json_t *message, struct error *err)
{
    if (error_from_json(message, err) != 0)
        return -1;
    pass_notices(store, message);
    store->stopped = true;
    /* What an earlier connection sent may still have been applied by an earlier daemon. */
    for (uint64_t id = store->floor; id < store->next_id && store->connections == 1; id++)
        if (*slot_of(store, id) != NULL)
            (*slot_of(store, id))->sent = false;
    return error_set(err, ERROR_UNAVAILABLE, "the daemon was stopped");
}

/* A share may come back. Its daemon's end is then like a kill, and `err` says so. */
static bool is_worth_a_new_daemon(h5writer *store, const json_t *message, struct error *err)
{
    if (message == NULL || !store->reconnects || !peer_outlasts_storage(store->peer) ||
        store->storage_failures == STORAGE_TRIES || error_from_json(message, err) == 0)
        return false;
    if (err->code != ERROR_STORAGE) {
        error_clear(err);
        return false;
    }
    store->storage_failures++;
    err->code = ERROR_UNAVAILABLE;
    return true;
}

static void take_payload(struct client_request *request, const struct reply *reply)
{
    if (reply->payload_size != request->payload_size)
        error_format(&request->error, ERROR_PROTOCOL, "the daemon sent %zu bytes in place of %zu",
                     reply->payload_size, request->payload_size);
    else if (reply->payload_size > 0)
        memcpy(request->payload, reply->payload, reply->payload_size);
}

static int handle_reply(h5writer *store, const struct reply *reply, struct error *err)
{
    if (is_worth_a_new_daemon(store, reply->message, err))
        return -1;
    if (reply->id == 0)
        return handle_farewell(store, reply->message, err);
    if (reply->id == UNCOUNTED_ID) {
        store->stalled_since = 0;
        return 0;
    }
    struct client_request *request = *slot_of(store, reply->id);
    if (request == NULL || request->id != reply->id)
        return error_set(err, ERROR_PROTOCOL, "the daemon answered a request that is not open");
    store->stalled_since = 0;
    store->storage_failures = 0;
    if (reply->message == NULL) {
        request->chunk = reply->chunk;
        if (store->callbacks.on_commit != NULL)
            store->callbacks.on_commit(store->callbacks.context, reply->chunk);
    } else if (error_from_json(reply->message, &request->error) == 0) {
        request->reply = json_incref(reply->message);
        pass_notices(store, reply->message);
    }
    if (request->error.code == ERROR_NONE)
        take_payload(request, reply);
    complete(store, request);
    return 0;
}

static void reconnect_or_abandon(h5writer *store)
{
    struct error err = {0};
    if (reconnect(store, &err) != 0)
        abandon(store, &err);
    error_clear(&err);
}

/* Handles the replies at hand. With `wait`, it first gets one, or loses or regains the channel. */
static void advance(h5writer *store, bool wait)
{
    struct error err = {0};
    if (wait)
        reconnect_or_abandon(store);
    for (; store->channel != NULL; wait = false) {
        struct reply reply = {0};
        int found = channel_receive(store->channel, wait, &reply, &err);
        if (found == 0)
            break;
        if (found < 0 || handle_reply(store, &reply, &err) != 0)
            lose_link(store, &err);
        json_decref(reply.message);
    }
    error_clear(&err);
}

void client_poll(h5writer *store)
{
    if (store->channel != NULL) {
        channel_flush(store->channel);
        channel_poll(store->channel);
    }
    advance(store, store->channel == NULL && store->floor < store->next_id);
    store->polled_at = clock_now();
}

static bool has_room(const h5writer *store, uint64_t bytes)
{
    return store->next_id - store->floor < WINDOW_REQUESTS &&
           (store->held_bytes == 0 || bytes == 0 || store->held_bytes + bytes <= WINDOW_BYTES);
}

void client_send(h5writer *store, struct client_request *request)
{
    while (!has_room(store, request->held_bytes))
        advance(store, true);
    request->id = store->next_id++;
    assert(*slot_of(store, request->id) == NULL);
    *slot_of(store, request->id) = request;
    store->held_bytes += request->held_bytes;
    if (store->channel != NULL)
        transmit(store, request);
}

void client_submit(h5writer *store, struct client_request *request)
{
    bool large = request->held_bytes >= GATHER_BYTES;
    request->detached = true;
    client_send(store, request);
    if (large || clock_now() - store->polled_at > GATHER_SECONDS)
        client_poll(store);
}

int client_wait(h5writer *store, struct client_request *request, struct error *err)
{
    while (!request->done)
        advance(store, true);
    if (request->error.code == ERROR_NONE)
        return 0;
    error_clear(err);
    *err = request->error;
    request->error = (struct error){0};
    return -1;
}

static void send_message(const struct client_request *request, struct channel *channel,
                         uint64_t floor)
{
    json_object_set_new(request->message, "floor", json_integer((json_int_t)floor));
    frame_add_message(channel_output(channel), request->id, request->message, NULL, 0);
}

void client_send_message(h5writer *store, struct client_request *request, json_t *message)
{
    *request = (struct client_request){.send = send_message, .message = message};
    const size_t room_for_floor = 32;
    size_t size = json_dumpb(message, NULL, 0, JSON_COMPACT) + room_for_floor;
    size_t limit =
        (size_t)json_integer_value(json_object_get(peer_welcome(store->peer), "message_limit"));
    if (message == NULL) /* json_pack refused it */
        error_format(&request->error, ERROR_USAGE, "a name or text is missing, or is not UTF-8");
    else if (size > limit)
        error_format(&request->error, ERROR_LIMIT, "a message of %s is over the limit of %s",
                     text_size(size).text, text_size(limit).text);
    request->done = request->error.code != ERROR_NONE;
    if (!request->done)
        client_send(store, request);
}

static bool moves_epoch(const json_t *message)
{
    const char *op = json_string_value(json_object_get(message, "op"));
    return strcmp(op, "rollback") == 0 || strcmp(op, "undo") == 0 ||
           json_is_true(json_object_get(message, "overwrite"));
}

int client_reply(h5writer *store, struct client_request *request, json_t **reply, struct error *err)
{
    int result = client_wait(store, request, err);
    if (result == 0 && moves_epoch(request->message))
        peer_set_epoch(store->peer, json_object_get(request->reply, "epoch"));
    json_decref(request->message);
    if (reply != NULL)
        *reply = request->reply;
    else
        json_decref(request->reply);
    return result;
}

int client_call(h5writer *store, json_t *message, json_t **reply, struct error *err)
{
    struct client_request request;
    client_send_message(store, &request, message);
    return client_reply(store, &request, reply, err);
}

/* It stays outside the window, which pings would fill behind a request that waits for hours. */
static void ping(h5writer *store)
{
    json_t *message = json_pack("{ss}", "op", "ping");
    frame_add_message(channel_output(store->channel), UNCOUNTED_ID, message, NULL, 0);
    json_decref(message);
    store->pinged_at = clock_now();
}

int client_call_patiently(h5writer *store, json_t *message, json_t **reply, struct error *err)
{
    struct client_request request;
    client_send_message(store, &request, message);
    while (!request.done) {
        reconnect_or_abandon(store);
        if (store->channel == NULL)
            continue;
        if (!channel_await(store->channel, PING_SECONDS))
            ping(store);
        advance(store, true);
    }
    return client_reply(store, &request, reply, err);
}

void client_keep_alive(h5writer *store)
{
    if (store->channel != NULL && clock_now() - store->pinged_at >= PING_SECONDS)
        ping(store);
    client_poll(store);
}

int client_take_deferred(h5writer *store, struct error *err)
{
    if (store->deferred_count == 0)
        return 0;
    if (store->deferred_count > 1)
        error_suffix(&store->deferred, "%" PRIu64 " more failed too", store->deferred_count - 1);
    error_clear(err);
    *err = store->deferred;
    store->deferred = (struct error){0};
    store->deferred_count = 0;
    return -1;
}

int client_drain(h5writer *store, struct error *err)
{
    while (store->floor < store->next_id)
        advance(store, true);
    return client_take_deferred(store, err);
}

int client_begin_upload(h5writer *store, struct client_upload *upload, struct error *err)
{
    client_poll(store); /* to learn of a daemon that went away while we were idle */
    if (reconnect(store, err) != 0)
        return -1;
    store->stalled_since = 0; /* no reply will come to say so while the upload lasts */
    *upload = (struct client_upload){FIRST_UPLOAD + store->uploads++, store->connections};
    return 0;
}

struct channel *client_upload_channel(const h5writer *store, struct client_upload upload)
{
    return store->connections == upload.connection ? store->channel : NULL;
}

const struct peer *client_peer(const h5writer *store)
{
    return store->peer;
}

int client_require_revision(h5writer *store, const char *feature, struct error *err)
{
    return peer_require_revision(store->peer, feature, err);
}

size_t client_dataset_count(const h5writer *store)
{
    return store->datasets.count;
}

bool client_saw_stop(const h5writer *store)
{
    return store->stopped;
}

void client_mute(h5writer *store)
{
    store->callbacks.on_notice = NULL;
}

h5writer_dataset *client_keep_dataset(h5writer *store, h5writer_dataset *dataset)
{
    vec_foreach (known, &store->datasets)
        if ((*known)->id == dataset->id) {
            dataset_free(dataset);
            return *known;
        }
    dataset->store = store;
    vec_push(&store->datasets, dataset);
    return dataset;
}

void client_free(h5writer *store)
{
    assert(store->floor == store->next_id);
    channel_close(store->channel);
    peer_free(store->peer);
    vec_foreach (dataset, &store->datasets)
        dataset_free(*dataset);
    vec_free(&store->datasets);
    map_clear(&store->notices);
    error_clear(&store->deferred);
    free(store);
}

int client_open(const struct peer_options *options, const h5writer_options *callbacks,
                h5writer **store, struct error *err)
{
    struct peer *peer = peer_new(options, err);
    if (peer == NULL)
        return -1;
    h5writer *made = memory_zeroed(sizeof *made);
    made->peer = peer;
    made->reconnects = !options->observer;
    made->connections = 1;
    made->floor = made->next_id = UNCOUNTED_ID + 1;
    made->callbacks = (h5writer_options){.on_commit = callbacks->on_commit,
                                         .on_notice = callbacks->on_notice,
                                         .context = callbacks->context};
    made->timeout = options->timeout;
    if (peer_connect(peer, &made->channel, err) != 0) {
        client_free(made);
        return -1;
    }
    pass_notices(made, peer_welcome(made->peer));
    *store = made;
    return 0;
}

static int say_goodbye(h5writer *store, struct error *err)
{
    json_t *reply = NULL;
    if (client_call(store, json_pack("{ss}", "op", "bye"), &reply, err) != 0)
        return -1;
    /* A daemon that stops closes the connection once it has let go of the store. */
    store->reconnects = false;
    while (json_is_true(json_object_get(reply, "stopping")) && store->channel != NULL)
        advance(store, true);
    json_decref(reply);
    return 0;
}

int client_close(h5writer *store, struct error *err)
{
    struct error late = {0};
    int result = client_drain(store, err);
    client_poll(store);
    /* A clean stop publishes, which is all that a goodbye is for. */
    if (!store->gave_up && !store->stopped && say_goodbye(store, &late) != 0 && !store->stopped &&
        result == 0)
        result = error_copy(err, &late);
    error_clear(&late);
    client_free(store);
    return result;
}
