#include "client/c/client.h"

#include "base/clock.h"
#include "base/text.h"
#include "client/c/dataset.h"

#include <inttypes.h>

#define LONGEST_PAUSE 2.0

static struct request **slot_of(h5writer *store, uint64_t id)
{
    return &store->window[id % WINDOW_REQUESTS];
}

static void notify(const h5writer *store, const char *text)
{
    if (store->callbacks.on_notice == NULL)
        return;
    char *printable = text_printable(text);
    store->callbacks.on_notice(store->callbacks.context, printable);
    free(printable);
}

static void pass_notices(h5writer *store, const json_t *message)
{
    const json_t *notices = json_object_get(message, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++) {
        const char *text = json_string_value(json_array_get(notices, i));
        if (text != NULL && json_object_get(store->notices, text) == NULL) {
            json_object_set_new(store->notices, text, json_true());
            notify(store, text);
        }
    }
}

static void settle(h5writer *store, struct request *request)
{
    *slot_of(store, request->id) = NULL;
    while (store->floor < store->next_id && *slot_of(store, store->floor) == NULL)
        store->floor++;
    store->held_bytes -= request->held_bytes;
    request->done = true;
    if (!request->detached)
        return;
    if (request->error.code != ERROR_NONE && store->deferred_count++ == 0)
        error_format(&store->deferred, request->error.code, "submitted chunk %" PRIu64 ": %s",
                     request->chunk, request->error.message);
    error_clear(&request->error);
    json_decref(request->reply);
    free(request);
}

/* Fails every request. One that went out may have been applied, unless the daemon said not. */
static void abandon(h5writer *store, const struct error *why)
{
    while (store->floor < store->next_id) {
        struct request *request = *slot_of(store, store->floor);
        enum error_code code = why->code;
        if (request->sent && code != ERROR_STORAGE)
            code = ERROR_UNKNOWN;
        else if (!request->sent && code == ERROR_UNKNOWN)
            code = ERROR_UNAVAILABLE;
        error_format(&request->error, code, "%s", why->message);
        settle(store, request);
    }
    store->stalled_since = 0;
    store->gave_up = true;
}

static void transmit(h5writer *store, struct request *request)
{
    request->send(store, request);
    request->sent = true;
}

static bool may_pass(enum error_code code)
{
    return code == ERROR_UNAVAILABLE || code == ERROR_BUSY || code == ERROR_LIMIT;
}

int client_connect(h5writer *store, struct error *err)
{
    if (store->link != NULL)
        return 0;
    if (store->stopped && (peer_is_private(&store->peer) || !store->reconnects))
        return error_set(err, ERROR_UNAVAILABLE, "%s: the daemon was stopped", store->peer.label);
    if (!store->reconnects)
        return error_set(err, ERROR_UNAVAILABLE, "%s: the daemon has gone", store->peer.label);
    if (store->stalled_since == 0)
        store->stalled_since = clock_now();
    /* The pause grows with the stall, also if the daemon greets us and then dies each time. */
    int result = error_set(err, ERROR_UNAVAILABLE, "%s: the connection is lost again and again",
                           store->peer.label);
    while (result != 0) {
        double stalled = clock_now() - store->stalled_since;
        if (!may_pass(err->code))
            return -1;
        if (stalled > store->peer.timeout)
            return error_advise(err, "Gave up after %g s", store->peer.timeout);
        clock_sleep(MIN(0.005 + stalled / 4, LONGEST_PAUSE));
        result = peer_connect(&store->peer, &store->link, err);
    }
    error_clear(err);
    store->connections++;
    store->stopped = store->gave_up = false;
    pass_notices(store, store->peer.welcome);
    for (uint64_t id = store->floor; id < store->next_id; id++)
        if (*slot_of(store, id) != NULL)
            transmit(store, *slot_of(store, id));
    return 0;
}

static void lose_link(h5writer *store, struct error *why)
{
    link_close(store->link);
    store->link = NULL;
    error_prefix(why, "%s", store->peer.label);
    if (!store->reconnects || why->code == ERROR_UNKNOWN || why->code == ERROR_STORAGE) {
        abandon(store, why);
    } else if (!store->stopped || !peer_is_private(&store->peer)) {
        error_suffix(why, "Connecting again");
        notify(store, why->message);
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

static int handle_reply(h5writer *store, const struct reply *reply, struct error *err)
{
    if (reply->id == 0)
        return handle_farewell(store, reply->message, err);
    struct request *request = *slot_of(store, reply->id);
    if (request == NULL || request->id != reply->id)
        return error_set(err, ERROR_PROTOCOL, "the daemon answered a request that is not open");
    store->stalled_since = 0;
    if (reply->message == NULL) {
        request->chunk = reply->chunk;
        if (store->callbacks.on_commit != NULL)
            store->callbacks.on_commit(store->callbacks.context, reply->chunk);
    } else if (error_from_json(reply->message, &request->error) == 0) {
        request->reply = json_incref(reply->message);
        pass_notices(store, reply->message);
    }
    settle(store, request);
    return 0;
}

/* Handles the replies at hand. With `wait`, it first gets one, or loses or regains the link. */
static void advance(h5writer *store, bool wait)
{
    struct error err = {0};
    if (store->link == NULL && wait && client_connect(store, &err) != 0)
        abandon(store, &err);
    for (; store->link != NULL; wait = false) {
        struct reply reply = {0};
        int found = link_receive(store->link, wait, &reply, &err);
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
    if (store->link != NULL) {
        link_flush(store->link);
        link_poll(store->link);
    }
    advance(store, store->link == NULL && store->floor < store->next_id);
    store->polled_at = clock_now();
}

static bool has_room(const h5writer *store, uint64_t bytes)
{
    return store->next_id - store->floor < WINDOW_REQUESTS &&
           (store->held_bytes == 0 || bytes == 0 || store->held_bytes + bytes <= WINDOW_BYTES);
}

void client_send(h5writer *store, struct request *request)
{
    while (!has_room(store, request->held_bytes))
        advance(store, true);
    request->id = store->next_id++;
    *slot_of(store, request->id) = request;
    store->held_bytes += request->held_bytes;
    if (store->link != NULL)
        transmit(store, request);
}

int client_wait(h5writer *store, struct request *request, struct error *err)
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

static void send_message(h5writer *store, const struct request *request)
{
    json_object_set_new(request->message, "floor", json_integer((json_int_t)store->floor));
    frame_add_message(link_output(store->link), request->id, request->message, NULL, 0);
}

void client_send_message(h5writer *store, struct request *request, json_t *message)
{
    *request = (struct request){.send = send_message, .message = message};
    const size_t room_for_floor = 32;
    size_t size = json_dumpb(message, NULL, 0, JSON_COMPACT) + room_for_floor;
    size_t limit =
        (size_t)json_integer_value(json_object_get(store->peer.welcome, "message_limit"));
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

int client_reply(h5writer *store, struct request *request, json_t **reply, struct error *err)
{
    int result = client_wait(store, request, err);
    if (result == 0 && moves_epoch(request->message))
        json_object_set(store->peer.hello, "epoch", json_object_get(request->reply, "epoch"));
    json_decref(request->message);
    if (reply != NULL)
        *reply = request->reply;
    else
        json_decref(request->reply);
    return result;
}

int client_call(h5writer *store, json_t *message, json_t **reply, struct error *err)
{
    struct request request;
    client_send_message(store, &request, message);
    return client_reply(store, &request, reply, err);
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

void client_free(h5writer *store)
{
    link_close(store->link);
    peer_clear(&store->peer);
    vec_foreach (dataset, &store->datasets)
        dataset_free(*dataset);
    vec_free(&store->datasets);
    json_decref(store->notices);
    error_clear(&store->deferred);
    free(store);
}

int client_open(const struct peer_options *options, const h5writer_options *callbacks,
                h5writer **store, struct error *err)
{
    h5writer *made = memory_zeroed(sizeof *made);
    made->reconnects = !options->observer;
    made->connections = 1;
    made->floor = made->next_id = 2; /* the greeting has 1 */
    made->callbacks = (h5writer_options){.on_commit = callbacks->on_commit,
                                         .on_notice = callbacks->on_notice,
                                         .context = callbacks->context};
    made->notices = json_object();
    if (peer_init(&made->peer, options, err) != 0 ||
        peer_connect(&made->peer, &made->link, err) != 0) {
        client_free(made);
        return -1;
    }
    pass_notices(made, made->peer.welcome);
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
    while (json_is_true(json_object_get(reply, "stopping")) && store->link != NULL)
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
