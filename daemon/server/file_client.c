#include "daemon/server/file_client.h"

#include "base/text.h"
#include "daemon/api/file_session.h"
#include "daemon/server/census.h"
#include "proto/operations.h"

#include <math.h>

/* The bytes of requests and replies that one client may have in the daemon. */
#define CLIENT_SHARE (16 * MIB)
/* A private daemon keeps a connection that has no file open for this long. */
#define IDLE_SECONDS 5.0
/* A publish is begun this early, since the loop may sleep until its next tick. */
#define PUBLISH_LEAD_SECONDS 0.3

struct file_call {
    struct link link;
    uint64_t id;
    size_t cost; /* in ACCOUNT_BODIES */
    struct payload payload;
    struct file_request request;
};

struct file_client {
    struct folder *folder;
    struct connection *connection;
    struct link member;
    size_t cost;       /* of all its calls */
    struct link queue; /* calls that are whole, and wait for a batch */
    struct file_call *arriving;
    size_t arrived; /* of its payload */
    double arriving_since;
    bool started, ended, released;
    char *subject; /* the path that its greeting has asked about, or NULL */

    struct visit visit;
    bool awaits_file; /* the batch is a file_open, whose visit has no answer yet */
    struct census census;
    uint64_t list_id; /* of the file_list that waits for that, or 0 */

    /* The session as the last batch left it. */
    struct file_status status;
    json_t *description;

    /* While `busy`, these belong to the thread that serves the batch. */
    bool busy;
    struct errand errand;
    struct file_session *session;
    struct link batch;
    bool batch_publishes, batch_closes;
    struct error batch_error;
};

/* Calls */

static struct file_call *call_new(struct file_client *client, const struct frame *frame,
                                  size_t memory)
{
    struct file_call *call = memory_zeroed(sizeof *call);
    *call = (struct file_call){.id = frame->id, .cost = sizeof *call + frame->body_size + memory};
    list_init(&call->link);
    client->cost += call->cost;
    budget_take(connection_budget(client->connection), ACCOUNT_BODIES, call->cost);
    return call;
}

static void call_free(struct file_client *client, struct file_call *call)
{
    client->cost -= call->cost;
    budget_release(connection_budget(client->connection), ACCOUNT_BODIES, call->cost);
    payloads_give_back(folder_spares(client->folder), call->payload);
    file_request_clear(&call->request);
    free(call);
}

static void free_calls(struct file_client *client, struct link *calls)
{
    for (struct link *link = calls->next; link != calls;) {
        struct file_call *call = MEMBER_OF(link, struct file_call, link);
        link = link->next;
        call_free(client, call);
    }
    list_init(calls);
}

/* Batches */

/* The only function here that does not run on the loop's thread. */
static void serve_batch(struct errand *errand)
{
    struct file_client *client = MEMBER_OF(errand, struct file_client, errand);
    for (struct link *link = client->batch.next; link != &client->batch; link = link->next)
        file_session_serve(client->session, &MEMBER_OF(link, struct file_call, link)->request);
    if (client->batch_closes)
        (void)file_session_close(client->session, &client->batch_error);
    else if (client->batch_publishes)
        (void)file_session_publish(client->session, &client->batch_error);
}

static void answer(struct file_client *client, struct file_call *call)
{
    struct file_request *request = &call->request;
    if (request->ended_session) {
        connection_fail(client->connection, 0, &request->error);
    } else if (request->error.code != ERROR_NONE) {
        connection_reject(client->connection, call->id, &request->error);
    } else if (request->reply != NULL) {
        struct buffer frame = {0};
        frame_add_message(&frame, call->id, request->reply, request->payload.items,
                          (uint32_t)request->payload.count);
        connection_send(client->connection, frame);
        if (request->payload.count > 0) {
            connection_send(client->connection, request->payload);
            request->payload = (struct buffer){0};
        }
    }
}

static void end_batch(struct errand *errand)
{
    struct file_client *client = MEMBER_OF(errand, struct file_client, errand);
    client->busy = false;
    client->status = file_session_status(client->session);
    if (!client->status.open)
        visit_end(&client->visit);
    json_decref(client->description);
    client->description = file_session_describe(client->session);
    for (struct link *link = client->batch.next; link != &client->batch; link = link->next)
        answer(client, MEMBER_OF(link, struct file_call, link));
    free_calls(client, &client->batch);
    if (client->batch_error.code != ERROR_NONE)
        connection_fail(client->connection, 0, &client->batch_error);
    connection_renew_silence(client->connection);
}

static void begin_batch(struct file_client *client, enum errand_kind kind, bool publishes)
{
    client->batch_closes = client->ended;
    client->batch_publishes = publishes;
    client->busy = true;
    client->errand = (struct errand){.kind = kind, .run = serve_batch, .done = end_batch};
    errands_start(folder_commons(client->folder)->errands, &client->errand);
}

static struct file_call *first_call(const struct link *calls)
{
    return MEMBER_OF(calls->next, struct file_call, link);
}

static bool next_is_open(const struct file_client *client)
{
    return !list_empty(&client->queue) &&
           operation_of(first_call(&client->queue)->request.message) == OPERATION_FILE_OPEN;
}

static void on_visit(struct visit *visit, struct served *served, struct error *err)
{
    struct file_client *client = MEMBER_OF(visit, struct file_client, visit);
    struct file_call *call = first_call(&client->batch);
    client->awaits_file = false;
    if (served != NULL) {
        call->request.path = served_path(served);
        begin_batch(client, ERRAND_OPEN, false);
    } else {
        connection_reject(client->connection, call->id, err);
        free_calls(client, &client->batch);
    }
}

static json_t *describe(const struct visit *visit)
{
    const struct file_client *client = MEMBER_OF(visit, struct file_client, visit);
    if (client->description == NULL)
        return NULL;
    json_t *file = json_pack("{so sI sf}", "writer", text_json(connection_peer(client->connection)),
                             "commits", (json_int_t)client->status.commits, "idle_seconds",
                             clock_now() - client->status.commit_time);
    json_object_update(file, client->description);
    return file;
}

static void borrow_file(struct file_client *client)
{
    list_append(&client->batch, client->queue.next);
    client->awaits_file = true;
    client->visit = (struct visit){.kind = VISIT_BORROW,
                                   .connection = client->connection,
                                   .answer = on_visit,
                                   .describe = describe};
    list_init(&client->visit.link);
    const json_t *path = json_object_get(first_call(&client->batch)->request.message, "path");
    struct buffer name = {0};
    struct error err = {0};
    if (text_parse_base64(path, &name)) {
        folder_visit(client->folder, &name, &client->visit);
    } else {
        error_format(&err, ERROR_USAGE, "file_open needs 'path', in base64");
        on_visit(&client->visit, NULL, &err);
    }
    vec_free(&name);
}

static void advance(struct file_client *client)
{
    while (!client->busy && !client->awaits_file && !client->status.open && next_is_open(client))
        borrow_file(client);
    if (client->busy || client->awaits_file || client->released)
        return;
    bool publish_is_due = client->status.publish_time < clock_now() + PUBLISH_LEAD_SECONDS;
    if (client->ended && !client->status.open) {
        client->released = true;
        connection_release(client->connection);
    } else if (client->ended || publish_is_due || !list_empty(&client->queue)) {
        /* An open may follow a close, and then has to borrow its file first. */
        while (!list_empty(&client->queue) && (list_empty(&client->batch) || !next_is_open(client)))
            list_append(&client->batch, client->queue.next);
        begin_batch(client, ERRAND_BATCH, publish_is_due);
    }
}

void file_clients_advance(struct folder *folder)
{
    assert(loop_is_this_thread());
    const struct link *clients = folder_clients(folder);
    for (struct link *link = clients->next; link != clients; link = link->next)
        advance(MEMBER_OF(link, struct file_client, member));
}

/* The recipient's calls */

static enum pause await_reply(void *self)
{
    const struct file_client *client = self;
    return client->started && client->list_id == 0 ? PAUSE_NONE : PAUSE_REPLY;
}

/* It has no more than it leaves to the others, since its disk may hang. */
static bool has_room(void *self, const struct frame *frame)
{
    (void)frame;
    const struct file_client *client = self;
    const struct budget *budget = connection_budget(client->connection);
    return client->cost + connection_unsent(client->connection) < CLIENT_SHARE &&
           client->cost < budget_left(budget, ACCOUNT_BODIES) &&
           !budget_is_full(budget, ACCOUNT_REPLIES);
}

static void on_census(struct census *census)
{
    struct file_client *client = MEMBER_OF(census, struct file_client, census);
    connection_reply(client->connection, client->list_id, census_list(census, client->subject));
    connection_release(client->connection);
    client->list_id = 0;
}

static void stop(struct file_client *client, uint64_t id)
{
    if (client->subject != NULL && folder_only_file(client->folder) == NULL) {
        struct error err = {0};
        error_format(&err, ERROR_BUSY,
                     "%s is open in an h5py program. Close it there. To stop the daemon, with all "
                     "its files, give its address alone",
                     client->subject);
        connection_reject(client->connection, id, &err);
        return;
    }
    connection_reply_after_stop(client->connection, id, json_object());
    folder_stop(client->folder, "a client asked for it");
    connection_end(client->connection);
}

/* False if the request is one for the session. */
static bool answer_here(struct file_client *client, uint64_t id, enum operation operation)
{
    struct error err = {0};
    if (operation == OPERATION_FILE_LIST) {
        client->list_id = id;
        connection_hold(client->connection);
        census_begin(&client->census, client->folder, on_census);
    } else if (operation == OPERATION_PING) {
        connection_reply(client->connection, id, json_object());
    } else if (operation == OPERATION_STOP) {
        stop(client, id);
    } else if (!operation_has(operation, TRAIT_FILE)) {
        error_format(&err, ERROR_UNSUPPORTED, "that is no request for a file that h5py writes");
        connection_reject(client->connection, id, &err);
    } else {
        return false;
    }
    return true;
}

static void take_message(void *self, const struct frame *frame, json_t *message, size_t memory)
{
    struct file_client *client = self;
    if (answer_here(client, frame->id, operation_of(message))) {
        json_decref(message);
        return;
    }
    json_int_t promised = json_integer_value(json_object_get(message, "size"));
    struct file_call *call = call_new(client, frame, memory + MIN((size_t)promised, READ_LIMIT));
    call->request.message = message;
    list_append(&client->queue, &call->link);
}

static void received(void *self, size_t size, size_t window)
{
    struct file_client *client = self;
    client->arrived += size;
    if (size < window)
        return;
    list_append(&client->queue, &client->arriving->link);
    client->arriving = NULL;
}

static int take_frame(void *self, const struct frame *frame, const char *body, struct error *err)
{
    struct file_client *client = self;
    struct writes writes = {0};
    if (frame->kind != FRAME_WRITE)
        return error_set(err, ERROR_PROTOCOL, "a client that greets for files sends no chunks");
    if (frame_parse_writes(frame, body, &writes, err) != 0)
        return -1;
    struct payload payload = payloads_take(folder_spares(client->folder), &writes);
    struct file_call *call = call_new(client, frame, payload.capacity);
    call->payload = payload;
    call->request = (struct file_request){
        .writes = writes, .bytes = payload.bytes, .hash = frame->payload_hash};
    client->arriving = call;
    client->arrived = 0;
    client->arriving_since = clock_now();
    if (frame->payload_size == 0)
        received(client, 0, 0);
    return 0;
}

static bool window(void *self, void **bytes, size_t *size)
{
    const struct file_client *client = self;
    *bytes = client->arriving->payload.bytes + client->arrived;
    *size = writes_size(&client->arriving->request.writes) - client->arrived;
    return true;
}

static bool is_midway(void *self)
{
    const struct file_client *client = self;
    return client->status.open;
}

static bool is_idle(const struct file_client *client)
{
    return !client->busy && !client->status.open && client->cost == 0;
}

static void check_time(void *self, double timeout)
{
    struct file_client *client = self;
    /* A slow sender is left in peace until it keeps others waiting. */
    if (client->arriving != NULL && clock_now() - client->arriving_since > timeout &&
        budget_is_full(connection_budget(client->connection), ACCOUNT_BODIES)) {
        struct error err = {0};
        error_format(&err, ERROR_LIMIT, "a write took over %g s to arrive (--peer-timeout)",
                     timeout);
        connection_fail(client->connection, 0, &err);
    } else if (folder_commons(client->folder)->options->private && is_idle(client) &&
               connection_silence(client->connection) > IDLE_SECONDS) {
        connection_end(client->connection);
    }
}

/* What still waits was never acknowledged, and nobody is left to hear of it. */
static void end(void *self)
{
    struct file_client *client = self;
    client->ended = true;
    free_calls(client, &client->queue);
    if (client->awaits_file) {
        client->awaits_file = false;
        visit_end(&client->visit);
        free_calls(client, &client->batch);
    }
}

static void free_client(void *self)
{
    struct file_client *client = self;
    assert(client->released);
    if (client->arriving != NULL)
        call_free(client, client->arriving);
    list_leave(&client->member);
    if (list_empty(folder_clients(client->folder)))
        payloads_free(folder_spares(client->folder));
    file_session_free(client->session);
    free(client->subject);
    free(client);
}

struct recipient file_client_new(struct folder *folder, struct connection *connection)
{
    static const struct recipient_calls calls = {
        .advance = await_reply,
        .has_room = has_room,
        .take_message = take_message,
        .take_frame = take_frame,
        .window = window,
        .received = received,
        .is_midway = is_midway,
        .check_time = check_time,
        .end = end,
        .free = free_client,
    };
    struct file_client *client = memory_zeroed(sizeof *client);
    *client = (struct file_client){
        .folder = folder,
        .connection = connection,
        .status.publish_time = INFINITY,
        .session = file_session_new(&folder_commons(folder)->root, folder_page_budget(folder))};
    list_init(&client->member);
    list_init(&client->queue);
    list_init(&client->batch);
    list_init(&client->visit.link);
    list_append(folder_clients(folder), &client->member);
    connection_hold(connection);
    return (struct recipient){&calls, client};
}

void file_client_start(struct file_client *client, const char *path)
{
    client->started = true;
    client->subject = path != NULL ? memory_string(path) : NULL;
}

bool file_clients_are_idle(struct folder *folder)
{
    const struct link *clients = folder_clients(folder);
    for (struct link *link = clients->next; link != clients; link = link->next)
        if (!is_idle(MEMBER_OF(link, struct file_client, member)))
            return false;
    return true;
}
