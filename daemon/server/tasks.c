/* Requests in the store's hands, and the limits that keep their memory bounded. A connection that
 * meets one of them is not refused: it is not read until there is room. */
#include "daemon/server/state.h"

#define TASK_LIMIT 4096
/* Nothing tells how long the reply to a message will be, so few are under way at once. */
#define MESSAGE_LIMIT 16
#define REPLY_LIMIT (2 * READ_LIMIT)

struct task *task_new(struct server *server, struct connection *connection, json_t *message,
                      void (*done)(struct task *task))
{
    struct task *task = memory_zeroed(sizeof *task);
    task->request.message = message;
    task->request.epoch = connection != NULL ? connection->epoch : server->epoch;
    task->server = server;
    task->connection = connection;
    task->done = done;
    task->cost = sizeof *task;
    return task;
}

struct task *task_query(struct server *server, struct connection *connection, const char *op,
                        void (*done)(struct task *task))
{
    return task_new(server, connection, json_pack("{ss}", "op", op), done);
}

static uint64_t *account_of(const struct task *task)
{
    return task->large ? &task->server->bodies : &task->server->backlog;
}

void task_submit(struct task *task)
{
    struct connection *connection = task->connection;
    *account_of(task) += task->cost;
    task->server->replies += task->promised;
    if (connection != NULL) {
        connection->tasks++;
        connection->messages += task->request.message != NULL;
        connection->promised += task->promised;
    }
    task->started = clock_now();
    api_submit(task->server->store, &task->request);
}

void task_free(struct task *task)
{
    request_clear(&task->request);
    json_decref(task->kept);
    free(task);
}

static void finish(struct task *task)
{
    struct connection *connection = task->connection;
    *account_of(task) -= task->cost;
    task->server->replies -= task->promised;
    task->server->changed = true;
    if (connection != NULL) {
        connection->tasks--;
        connection->messages -= task->request.message != NULL;
        connection->promised -= task->promised;
        connection_touch(connection);
    }
    task->done(task);
    task_free(task);
}

void tasks_finish(struct link *finished)
{
    for (struct request *request; (request = api_next(finished)) != NULL;)
        finish(MEMBER_OF(request, struct task, request));
}

/* When the daemon as a whole is short of room, a connection that holds none still gets a small
 * request through, so that no client can lock the others out. */
bool tasks_have_room(const struct connection *connection, const struct frame *frame)
{
    const struct server *server = connection->server;
    size_t owed = connection->outbox.size + connection->promised;
    if (connection->tasks >= TASK_LIMIT || owed > REPLY_LIMIT ||
        (frame->kind == FRAME_MESSAGE && connection->messages >= MESSAGE_LIMIT))
        return false;
    return (frame->body_size <= SMALL_BODY || server->bodies < server->budget) &&
           (connection->tasks == 0 || server->backlog < server->budget) &&
           (owed + connection->messages == 0 || server->replies < server->budget);
}

bool tasks_unpark(struct connection *connection)
{
    if (connection->server->replies >= connection->server->budget)
        return false;
    task_submit(connection->parked);
    connection->parked = NULL;
    return true;
}
