/* The requests of a greeted client: those that the server answers, and its part in the store's. */
#include "daemon/server/state.h"

#include "base/log.h"
#include "base/text.h"

#include <inttypes.h>
#include <unistd.h>

/* About what jansson takes for one value, however short its text. */
#define VALUE_COST 64

static const char *op_of(const json_t *message)
{
    return json_string_value(json_object_get(message, "op"));
}

/* False unless it is a whole number from 0 up. */
static bool get_count(const json_t *message, const char *key, uint64_t *count)
{
    const json_t *value = json_object_get(message, key);
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return false;
    *count = (uint64_t)json_integer_value(value);
    return true;
}

static bool failed(const struct task *task)
{
    return task->request.error.code != ERROR_NONE;
}

static void answer(struct task *task)
{
    struct request *request = &task->request;
    if (failed(task)) {
        connection_reject(task->connection, task->id, &request->error);
        return;
    }
    struct buffer frame = {0};
    frame_add_message(&frame, task->id, request->reply, request->payload,
                      (uint32_t)request->payload_size);
    connection_send(task->connection, frame);
    if (request->payload_size > 0) {
        size_t size = request->payload_size;
        connection_send(task->connection, (struct buffer){request->payload, size, size});
        request->payload = NULL;
    }
}

/* For what may alter which chunks are missing. */
static void answer_change(struct task *task)
{
    task->server->claims.outdated = true;
    answer(task);
}

static void answer_status(struct task *task)
{
    if (!failed(task))
        json_object_set_new(task->request.reply, "pid", json_integer(getpid()));
    answer(task);
}

static void answer_finish(struct task *task)
{
    task->server->claims.outdated = true;
    answer_status(task);
}

static void answer_stats(struct task *task)
{
    if (!failed(task))
        stats_complete(task->server, task->request.reply, task->request.message);
    answer(task);
}

static void move_to_epoch(struct task *task)
{
    struct connection *connection = task->connection;
    connection->barrier = false;
    if (!failed(task) && get_count(task->request.reply, "epoch", &connection->epoch)) {
        const char *op = op_of(task->request.message);
        if (connection->epoch > task->server->epoch)
            log_line("%s by %s: clients from before must open the store again",
                     strcmp(op, "open") == 0 ? "overwrite" : op, connection->peer);
        claims_set_epoch(task->server, connection->epoch);
    }
}

static void answer_overwrite(struct task *task)
{
    move_to_epoch(task);
    answer_change(task);
}

static void answer_rollback(struct task *task)
{
    move_to_epoch(task);
    answer_finish(task);
}

static void answer_after_stop(struct task *task, json_t *reply, const char *why)
{
    task->connection->barrier = true;
    task->connection->last_id = task->id;
    task->connection->last_reply = reply;
    if (task->server->stopping == NULL)
        task->server->stopping = why;
}

static void answer_bye(struct task *task)
{
    struct server *server = task->server;
    connection_end(task->connection);
    if (failed(task))
        answer(task);
    else if (server_deserted(server))
        answer_after_stop(task, json_pack("{sb}", "stopping", true), "the last client has gone");
    else
        connection_reply(task->connection, task->id, json_pack("{sb}", "stopping", false));
}

/* Each of these sees a request first. It submits or parks the task, or else frees it. */

static void refuse(struct task *task)
{
    answer(task);
    task_free(task);
}

static void succeed(struct task *task)
{
    connection_reply(task->connection, task->id, json_object());
    task_free(task);
}

static void submit_alone(struct task *task)
{
    task->connection->barrier = true;
    task_submit(task);
}

static const struct connection *other_writer(const struct connection *connection)
{
    const struct link *clients = &connection->server->clients;
    for (const struct link *link = clients->next; link != clients; link = link->next) {
        const struct connection *other = MEMBER_OF(link, struct connection, member);
        if (other != connection && !other->observer)
            return other;
    }
    return NULL;
}

static void begin_open(struct task *task)
{
    if (!json_is_true(json_object_get(task->request.message, "overwrite"))) {
        task_submit(task);
        return;
    }
    /* The store refuses it, since only the store knows whether this is a repeat (I5). */
    const struct connection *other = other_writer(task->connection);
    if (other != NULL)
        json_object_set_new(task->request.message, "other_writer", text_json(other->peer));
    task->done = answer_overwrite;
    submit_alone(task);
}

static void begin_whole(struct task *task)
{
    const json_t *message = task->request.message;
    uint64_t id = 0;
    if (get_count(message, "upload", &id) ||
        get_count(json_object_get(message, "dataset"), "upload", &id))
        task->request.upload = uploads_take(task->connection, id, &task->bytes);
    task_submit(task);
}

static void begin_read(struct task *task)
{
    uint64_t size = 0;
    get_count(task->request.message, "size", &size);
    task->promised = MIN(size, READ_LIMIT);
    task->connection->parked = task;
}

static bool is_list_of_text(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return false;
    return list == NULL || json_is_null(list) || json_is_array(list);
}

static void begin_stats(struct task *task)
{
    if (is_list_of_text(json_object_get(task->request.message, "include")) &&
        is_list_of_text(json_object_get(task->request.message, "exclude"))) {
        task_submit(task);
        return;
    }
    error_format(&task->request.error, ERROR_USAGE, "include and exclude must be lists of globs");
    refuse(task);
}

/* Refuses the request if it lacks the number. */
static bool require_count(struct task *task, const char *key, uint64_t *count)
{
    if (get_count(task->request.message, key, count))
        return true;
    error_format(&task->request.error, ERROR_USAGE, "%s needs '%s', a whole number from 0 up",
                 op_of(task->request.message), key);
    refuse(task);
    return false;
}

static void begin_discard(struct task *task)
{
    uint64_t id = 0;
    if (require_count(task, "upload", &id)) {
        uploads_discard(task->connection, id);
        succeed(task);
    }
}

static void begin_claim(struct task *task)
{
    claims_request(task->connection, task->id);
    task_free(task);
}

static void begin_release(struct task *task)
{
    uint64_t chunk = 0;
    if (require_count(task, "chunk", &chunk)) {
        claims_release(task->connection, (struct range){chunk, chunk + 1});
        succeed(task);
    }
}

/* A client that has the reply to every earlier request will resend none of them, so the store may
 * forget their results. One that said goodbye ahead of its replies may still lose them. */
static void begin_bye(struct task *task)
{
    const struct serial *serial = &task->request.serial;
    json_decref(task->request.message);
    task->request.message =
        json_pack("{ss sb}", "op", "flush", "leaving", serial->floor >= serial->number);
    submit_alone(task);
}

static void begin_flush(struct task *task)
{
    json_object_del(task->request.message, "leaving"); /* only begin_bye can vouch for it */
    task_submit(task);
}

static void begin_stop(struct task *task)
{
    answer_after_stop(task, json_object(), "a client asked for it");
    task_free(task);
}

static void begin_greeting_again(struct task *task)
{
    error_format(&task->request.error, ERROR_PROTOCOL, "this connection is already greeted");
    refuse(task);
}

/* The store gets every other request as it is. */
static const struct operation {
    const char *name;
    void (*begin)(struct task *task);
    void (*done)(struct task *task);
} operations[] = {
    {"open", begin_open, answer_change},
    {"define", task_submit, answer_change},
    {"whole", begin_whole, answer_change},
    {"delete", task_submit, answer_change},
    {"drop", task_submit, answer_change},
    {"read", begin_read, answer},
    {"status", task_submit, answer_status},
    {"flush", begin_flush, answer_status},
    {"trim", task_submit, answer_status},
    {"finish", task_submit, answer_finish},
    {"rollback", submit_alone, answer_rollback},
    {"undo", submit_alone, answer_rollback},
    {"stats", begin_stats, answer_stats},
    {"discard", begin_discard, NULL},
    {"claim", begin_claim, NULL},
    {"release", begin_release, NULL},
    {"ping", succeed, NULL},
    {"bye", begin_bye, answer_bye},
    {"stop", begin_stop, NULL},
    {"hello", begin_greeting_again, NULL},
    {"auth", begin_greeting_again, NULL},
};

static struct operation find_operation(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(operations); i++)
        if (strcmp(operations[i].name, name) == 0)
            return operations[i];
    return (struct operation){name, task_submit, answer};
}

static struct task *task_of_frame(struct connection *connection, const struct frame *frame,
                                  json_t *message, void (*done)(struct task *task))
{
    struct task *task = task_new(connection->server, connection, message, done);
    task->id = frame->id;
    task->request.serial = (struct serial){connection->client, frame->id, 0};
    task->cost += frame->body_size;
    task->large = frame->body_size > SMALL_BODY;
    return task;
}

/* An upper bound, found without parsing. */
static size_t count_values(const char *json, size_t size)
{
    size_t count = 1;
    for (size_t i = 0; i < size; i++)
        count += json[i] == ',' || json[i] == '[' || json[i] == '{';
    return count;
}

int requests_message(struct connection *connection, const struct frame *frame, const char *body,
                     struct error *err)
{
    size_t values = count_values(body, frame->body_size);
    uint64_t value_limit = connection->server->options->memory / (2 * VALUE_COST);
    if (values > value_limit) {
        error_format(err, ERROR_LIMIT,
                     "a message of %zu values is over the limit of %" PRIu64
                     ". Raise the daemon's --memory",
                     values, value_limit);
        connection_reject(connection, frame->id, err);
        return 0;
    }
    json_t *message = NULL;
    if (frame_parse_message(body, frame->body_size, &message, err) != 0)
        return -1;
    if (op_of(message) == NULL) {
        json_decref(message);
        return error_set(err, ERROR_PROTOCOL, "a message needs an 'op'");
    }
    if (connection->phase == PHASE_STRANGER) {
        greeting_message(connection, frame->id, message);
        json_decref(message);
        return 0;
    }
    struct operation operation = find_operation(op_of(message));
    struct task *task = task_of_frame(connection, frame, message, operation.done);
    task->cost += values * VALUE_COST;
    get_count(message, "floor", &task->request.serial.floor);
    operation.begin(task);
    return 0;
}

static void answer_commit(struct task *task)
{
    struct connection *connection = task->connection;
    struct producer *producer = connection->producer;
    if (failed(task)) {
        if (producer != NULL)
            producer->rejections++;
        server_note(task->server, "rejected a commit of %s: %s", connection->peer,
                    task->request.error.message);
        answer(task);
        return;
    }
    if (producer != NULL) {
        producer->commits++;
        producer->bytes += task->bytes;
        producer->commit_seconds += clock_now() - task->started;
    }
    task->server->claims.outdated = true;
    struct buffer frame = {0};
    frame_add_ack(&frame, task->id, task->request.chunk);
    connection_send(connection, frame);
}

int requests_commit(struct connection *connection, const struct frame *frame, const char *body,
                    struct error *err)
{
    struct commit commit;
    if (frame_parse_commit(body, frame->body_size, &commit, err) != 0)
        return -1;
    struct task *task = task_of_frame(connection, frame, NULL, answer_commit);
    task->request.commit = commit;
    task->request.serial.floor = commit.floor;
    task->request.upload = uploads_take(connection, commit.upload, &task->bytes);
    task_submit(task);
    return 0;
}
