#include "daemon/server/client.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/api/trials.h"
#include "daemon/server/quota.h"

#include <unistd.h>

struct client {
    struct connection *connection;
    struct served *served; /* NULL until it has joined */
    struct link member;    /* in served_clients, until it ends */
    uint64_t id, epoch;
    enum language language;
    struct producer *producer; /* NULL for an observer */
    struct quota *quota;
    struct uploads *uploads;
    struct claimant *claimant;
    bool barrier;
    struct call *parked;
};

/* A client's request, from its frame to its reply. */
struct call {
    struct task task; /* first, so that freeing the task frees the call */
    struct client *client;
    enum operation operation;
    uint64_t id;
    struct cost cost;
    bool may_change_epoch;
    bool is_barrier;   /* the client's later requests wait for its reply */
    uint64_t uploaded; /* bytes */
    double submitted;
};

/* False unless it is a whole number from 0 up. */
static bool get_count(const json_t *message, const char *key, uint64_t *count)
{
    const json_t *value = json_object_get(message, key);
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return false;
    *count = (uint64_t)json_integer_value(value);
    return true;
}

/* The store's answers */

static void answer_commit(struct call *call)
{
    struct client *client = call->client;
    struct request *request = &call->task.request;
    if (request->error.code != ERROR_NONE) {
        producer_count(client->producer, (struct producer_counts){.rejections = 1});
        loop_log_limited("rejected a commit of %s: %s", connection_peer(client->connection),
                         request->error.message);
        connection_reject(client->connection, call->id, &request->error);
        return;
    }
    producer_count(client->producer,
                   (struct producer_counts){.commits = 1,
                                            .bytes = call->uploaded,
                                            .commit_seconds = clock_now() - call->submitted});
    struct buffer frame = {0};
    frame_add_ack(&frame, call->id, request->chunk);
    connection_send(client->connection, frame);
}

static void reply_after_stop(struct call *call, json_t *reply, const char *why)
{
    served_stop_and_reply(call->client->served, why, call->client->connection, call->id, reply);
}

static void answer_bye(struct call *call)
{
    struct connection *connection = call->client->connection;
    connection_end(connection);
    if (call->task.request.error.code != ERROR_NONE)
        connection_reject(connection, call->id, &call->task.request.error);
    else if (connections_deserted(connection_siblings(connection)) ||
             served_is_deserted(call->client->served))
        reply_after_stop(call, json_pack("{sb}", "stopping", true), "the last client has gone");
    else
        connection_reply(connection, call->id, json_pack("{sb}", "stopping", false));
}

static void follow_epoch(struct call *call)
{
    struct client *client = call->client;
    if (!get_count(call->task.request.reply, "epoch", &client->epoch))
        return;
    if (client->epoch > served_epoch(client->served))
        log_line("%s: %s by %s: clients from before must open the store again",
                 served_path(client->served),
                 call->operation == OPERATION_OPEN ? "overwrite" : operation_name(call->operation),
                 connection_peer(client->connection));
    served_note_epoch(client->served, client->epoch);
}

static void answer_message(struct call *call)
{
    struct client *client = call->client;
    struct request *request = &call->task.request;
    if (request->error.code != ERROR_NONE) {
        connection_reject(client->connection, call->id, &request->error);
        return;
    }
    if (call->may_change_epoch)
        follow_epoch(call);
    if (operation_has(call->operation, TRAIT_STATUS))
        json_object_set_new(request->reply, "pid", json_integer(getpid()));
    if (call->operation == OPERATION_STATS)
        producers_complete_stats(served_producers(client->served), request->reply,
                                 request->message);

    size_t size = request->payload_size;
    assert(size <= READ_LIMIT);
    struct buffer frame = {0};
    struct buffer text = request_reply_text(request);
    frame_add_text(&frame, call->id, text.items, text.count, request->payload, (uint32_t)size);
    vec_free(&text);
    connection_send(client->connection, frame);
    if (size > 0) {
        connection_send(client->connection, (struct buffer){request->payload, size, size});
        request->payload = NULL;
    }
}

static void on_answer(struct task *task)
{
    struct call *call = MEMBER_OF(task, struct call, task);
    quota_refund(call->client->quota, &call->cost);
    if (operation_has(call->operation, TRAIT_CHANGES))
        claims_outdate(served_claims(call->client->served));
    if (call->is_barrier)
        call->client->barrier = false;

    if (call->operation == OPERATION_COMMIT)
        answer_commit(call);
    else if (call->operation == OPERATION_BYE)
        answer_bye(call);
    else
        answer_message(call);
}

/* Requests for the store */

static void submit(struct call *call)
{
    /* I5: only a client's newest connection submits, so a resent request follows its original. */
    assert(!list_empty(&call->client->member));
    quota_charge(call->client->quota, &call->cost);
    call->submitted = clock_now();
    served_submit(call->client->served, &call->task);
}

/* The store refuses an overwrite, since only the store knows whether this is a repeat (I5). */
static void name_other_writer(const struct client *client, json_t *message)
{
    const struct link *clients = served_clients(client->served);
    for (const struct link *link = clients->next; link != clients; link = link->next) {
        const struct client *other = MEMBER_OF(link, struct client, member);
        if (other != client && other->producer != NULL) {
            json_object_set_new(message, "other_writer",
                                text_json(connection_peer(other->connection)));
            return;
        }
    }
}

/* Adds to a request what only the server knows, and submits or parks it. */
static void pass_on(struct call *call)
{
    struct client *client = call->client;
    struct request *request = &call->task.request;
    json_t *message = request->message;
    uint64_t number = 0;
    call->may_change_epoch = operation_has(call->operation, TRAIT_NEW_EPOCH);
    switch (call->operation) {
    case OPERATION_OPEN:
        call->may_change_epoch = json_is_true(json_object_get(message, "overwrite"));
        if (call->may_change_epoch)
            name_other_writer(client, message);
        if (json_is_true(json_object_get(message, "readonly")))
            request->serial.client = 0; /* so that not even its result is recorded */
        break;
    case OPERATION_WHOLE:
        if (get_count(message, "upload", &number) ||
            get_count(json_object_get(message, "dataset"), "upload", &number))
            request->upload = uploads_take(client->uploads, number, &call->uploaded);
        break;
    case OPERATION_READ:
        get_count(message, "size", &number);
        call->cost.promised = MIN(number, READ_LIMIT);
        client->parked = call;
        return;
    case OPERATION_BYE:
        /* A client that has the reply to every earlier request will resend none of them, so the
         * store may forget their results. One that said goodbye ahead of its replies may still
         * lose them. */
        request->message = json_pack("{ss sb sb}", "op", operation_name(OPERATION_FLUSH), "leaving",
                                     request->serial.floor >= request->serial.number, "publish",
                                     !json_is_false(json_object_get(message, "publish")));
        json_decref(message);
        break;
    case OPERATION_FLUSH:
        json_object_del(message, "leaving"); /* only a `bye` can vouch for it */
        json_object_del(message, "publish");
        break;
    default:
        break;
    }
    call->is_barrier = call->may_change_epoch || trials_needed(request->message);
    client->barrier = call->is_barrier || call->operation == OPERATION_BYE;
    submit(call);
}

/* Requests for the server */

static bool is_list_of_text(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return list == NULL || json_is_null(list) || json_is_array(list);
}

/* Checks what the server itself reads from a message, and gives the number that it names. */
static int check_arguments(const struct call *call, uint64_t *number, struct error *err)
{
    const json_t *message = call->task.request.message;
    const char *key = call->operation == OPERATION_DISCARD ? "upload" : "chunk";
    switch (call->operation) {
    case OPERATION_HELLO:
    case OPERATION_AUTH:
        return error_set(err, ERROR_PROTOCOL, "this connection is already greeted");
    case OPERATION_STATS:
        if (!is_list_of_text(json_object_get(message, "include")) ||
            !is_list_of_text(json_object_get(message, "exclude")))
            return error_set(err, ERROR_USAGE, "include and exclude must be lists of globs");
        break;
    case OPERATION_DISCARD:
    case OPERATION_RELEASE:
        if (!get_count(message, key, number))
            return error_set(err, ERROR_USAGE, "%s needs '%s', a whole number from 0 up",
                             operation_name(call->operation), key);
        break;
    default:
        break;
    }
    return 0;
}

/* False if the request is one for the store. */
static bool answer_here(struct call *call, uint64_t number)
{
    struct client *client = call->client;
    const json_t *names = json_object_get(call->task.request.message, "names");
    switch (call->operation) {
    case OPERATION_CLAIM:
        claimant_claim(client->claimant, names, call->id, served_epoch(client->served));
        return true;
    case OPERATION_STOP: /* nobody is read while the file is stopping */
        reply_after_stop(call, json_object(), "a client asked for it");
        return true;
    case OPERATION_RELEASE:
        claimant_release(client->claimant, names, call->id, number);
        return true;
    case OPERATION_DISCARD:
        uploads_discard(client->uploads, number);
        break;
    case OPERATION_PING:
        break;
    default:
        return false;
    }
    connection_reply(client->connection, call->id, json_object());
    return true;
}

/* `message` is NULL for a commit. */
static struct call *call_new(struct client *client, const struct frame *frame, json_t *message)
{
    assert(loop_is_this_thread() && !client->barrier && client->parked == NULL);
    struct call call = {
        .task = {.request = {.serial = {client->id, frame->id, 0},
                             .epoch = client->epoch,
                             .message = message,
                             .language = client->language},
                 .done = on_answer},
        .client = client,
        .operation = operation_of(message),
        .id = frame->id,
        .cost = {.account = frame->body_size > SMALL_BODY ? ACCOUNT_BODIES : ACCOUNT_BACKLOG,
                 .bytes = sizeof call + frame->body_size,
                 .message = message != NULL},
    };
    return memory_copy(&call, sizeof call);
}

static void take_message(void *self, const struct frame *frame, json_t *message, size_t memory)
{
    struct client *client = self;
    struct call *call = call_new(client, frame, message);
    struct request *request = &call->task.request;
    call->cost.bytes += memory;
    get_count(message, "floor", &request->serial.floor);
    uint64_t number = 0;
    if (check_arguments(call, &number, &request->error) != 0) {
        connection_reject(client->connection, call->id, &request->error);
        task_free(&call->task);
    } else if (answer_here(call, number)) {
        task_free(&call->task);
    } else {
        pass_on(call);
    }
}

static void take_commit(struct client *client, const struct frame *frame,
                        const struct commit *commit)
{
    struct call *call = call_new(client, frame, NULL);
    struct request *request = &call->task.request;
    request->commit = *commit;
    request->serial.floor = commit->floor;
    request->upload = uploads_take(client->uploads, commit->upload, &call->uploaded);
    submit(call);
}

static int take_frame(void *self, const struct frame *frame, const char *body, struct error *err)
{
    struct client *client = self;
    struct piece piece;
    struct commit commit;
    switch (frame->kind) {
    case FRAME_PIECE:
        if (frame_parse_piece(body, &piece, err) != 0)
            return -1;
        return uploads_begin_piece(client->uploads, frame, &piece, err);
    case FRAME_COMMIT:
        if (frame_parse_commit(body, frame->body_size, &commit, err) != 0)
            return -1;
        take_commit(client, frame, &commit);
        return 0;
    default:
        return error_set(err, ERROR_PROTOCOL, "malformed frame: a store takes no frame of kind %d",
                         frame->kind);
    }
}

static bool window(void *self, void **bytes, size_t *size)
{
    return uploads_window(((struct client *)self)->uploads, bytes, size);
}

static void received(void *self, size_t size, size_t room)
{
    uploads_received(((struct client *)self)->uploads, size, room);
}

/* The life of a client */

/* The older connection's submitted requests come first in the store, so a resent one repeats. */
static void end_older_connection(struct link *clients, uint64_t id)
{
    for (struct link *link = clients->next; link != clients; link = link->next) {
        struct client *older = MEMBER_OF(link, struct client, member);
        if (older->id == id && id != 0) {
            connection_end(older->connection);
            return;
        }
    }
}

struct client *client_new(struct connection *connection, uint64_t id, enum language language)
{
    struct client *client = memory_zeroed(sizeof *client);
    *client = (struct client){
        .connection = connection,
        .id = id,
        .language = language,
        .quota = quota_new(connection),
        .barrier = true, /* its requests need the store, and its epoch */
    };
    list_init(&client->member);
    return client;
}

void client_join(struct client *client, struct served *served, const char *name, bool observer)
{
    end_older_connection(served_clients(served), client->id);
    served_hold(served);
    client->served = served;
    client->producer = observer ? NULL : producers_join(served_producers(served), name);
    client->uploads = uploads_new(served_upload_pool(served), served_store(served));
    client->claimant = claimant_new(served_claims(served), client->connection, &client->epoch);
    list_append(served_clients(served), &client->member);
}

void client_start(struct client *client, uint64_t epoch)
{
    client->epoch = epoch;
    client->barrier = false;
}

/* Gives up its uploads, its claims and its parked request. */
static void end(void *self)
{
    struct client *client = self;
    if (client->served == NULL)
        return;
    list_leave(&client->member);
    uploads_free(client->uploads);
    claimant_free(client->claimant);
    if (client->parked != NULL)
        task_free(&client->parked->task);
    client->uploads = NULL;
    client->claimant = NULL;
    client->parked = NULL;
}

static void free_client(void *self)
{
    struct client *client = self;
    assert(list_empty(&client->member));
    producer_leave(client->producer);
    if (client->served != NULL)
        served_release(client->served);
    free(client->quota);
    free(client);
}

static bool is_midway(void *self)
{
    const struct client *client = self;
    return client->served != NULL && uploads_any(client->uploads);
}

/* Submits a parked request if it can. */
static enum pause advance(void *self)
{
    struct client *client = self;
    if (client->barrier || served_stopping(client->served) != NULL)
        return PAUSE_REPLY;
    if (client->parked == NULL)
        return PAUSE_NONE;
    if (budget_is_full(connection_budget(client->connection), ACCOUNT_REPLIES))
        return PAUSE_ROOM;
    submit(client->parked);
    client->parked = NULL;
    return PAUSE_NONE;
}

static bool has_room(void *self, const struct frame *frame)
{
    /* A piece waits for its window instead. */
    return frame->kind == FRAME_PIECE || quota_allows(((struct client *)self)->quota, frame);
}

static void count_back_pressure(void *self, double seconds)
{
    struct client *client = self;
    producer_count(client->producer, (struct producer_counts){.back_pressure_seconds = seconds});
}

static void check_silence(void *self, double timeout)
{
    struct client *client = self;
    if (client->served != NULL && connection_silence(client->connection) > timeout &&
        claimant_release_all(client->claimant))
        loop_log_limited("%s has been silent for %g s: its claims go to others",
                         connection_peer(client->connection), timeout);
}

struct recipient client_recipient(struct client *client)
{
    static const struct recipient_calls calls = {
        .advance = advance,
        .has_room = has_room,
        .take_message = take_message,
        .take_frame = take_frame,
        .window = window,
        .received = received,
        .is_midway = is_midway,
        .count_back_pressure = count_back_pressure,
        .check_time = check_silence,
        .end = end,
        .free = free_client,
    };
    return (struct recipient){&calls, client};
}
