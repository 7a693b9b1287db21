#include "daemon/api/dispatch.h"

#include "daemon/api/advice.h"
#include "daemon/api/handlers.h"
#include "daemon/api/notes.h"
#include "daemon/store/once.h"
#include "proto/operations.h"

#include <assert.h>

/* Reports nothing, but is where the store learns that a client will resend nothing more. */
static int reply_flush(struct store *store, struct request *request, struct error *err)
{
    (void)err;
    if (json_is_true(json_object_get(request->message, "leaving")))
        once_forget_client(store_committer(store), request->serial.client);
    return 0;
}

/* An operation without any is the server's to answer. */
static const struct handlers {
    request_handler *serve, *reply, *start;
} handlers[OPERATION_COUNT] = {
    [OPERATION_COMMIT] = {.serve = serve_commit},
    [OPERATION_HELLO] = {.reply = reply_hello},
    [OPERATION_OPEN] = {.serve = serve_open, .reply = reply_hello},
    [OPERATION_DEFINE] = {.serve = serve_define, .reply = reply_define},
    [OPERATION_DESCRIBE] = {.reply = reply_describe},
    [OPERATION_PLAN] = {.reply = reply_plan},
    [OPERATION_WHOLE] = {.serve = serve_whole},
    [OPERATION_DELETE] = {.serve = serve_delete},
    [OPERATION_ATTRS] = {.reply = reply_attrs},
    [OPERATION_SET_ATTRS] = {.serve = serve_set_attrs},
    [OPERATION_CHUNKS] = {.reply = reply_chunks},
    [OPERATION_DROP] = {.serve = serve_drop},
    [OPERATION_LOCATE] = {.reply = reply_locate},
    [OPERATION_READ] = {.start = start_read},
    [OPERATION_VERIFY] = {.start = start_verify},
    [OPERATION_STATUS] = {.reply = reply_status},
    [OPERATION_STATS] = {.reply = reply_stats},
    [OPERATION_FLUSH] = {.reply = reply_flush},
    [OPERATION_FINISH] = {.serve = serve_finish},
    [OPERATION_RESIZE] = {.serve = serve_resize},
    [OPERATION_ROLLBACK] = {.serve = serve_rollback},
    [OPERATION_UNDO] = {.serve = serve_undo},
    [OPERATION_TRIM] = {.serve = serve_trim, .reply = reply_trim},
};

/* The result of a commit is its chunk, and that of a message the epoch after it. */
static int change(void *context, uint64_t *result, struct error *err)
{
    struct request *request = context;
    struct store *store = request->private.store;
    int status = handlers[request->private.operation].serve(store, request, err);
    *result = request->message != NULL ? catalog_of(store)->epoch : request->chunk;
    advice_add_in(request->language, err, store_path(store)); /* a repeat gets the same words */
    return status;
}

static int run_handlers(struct store *store, struct request *request, struct error *err)
{
    enum operation operation = request->private.operation;
    const struct handlers *these = &handlers[operation];
    if (store_failure(store) != NULL)
        return error_copy(err, store_failure(store));
    if (these->serve == NULL && these->reply == NULL && these->start == NULL)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this daemon does not know the request. Upgrade h5writerd");
    assert(operation_has(operation, TRAIT_CHANGES) == (these->serve != NULL));
    if (request->message != NULL)
        request->reply = json_object();
    if (these->serve != NULL && once_run(store_committer(store), request->serial, change, request,
                                         &request->chunk, err) != 0)
        return -1;
    if (these->reply != NULL && these->reply(store, request, err) != 0)
        return -1;
    bool leaves_quietly =
        operation == OPERATION_FLUSH && json_is_false(json_object_get(request->message, "publish"));
    if (operation_has(operation, TRAIT_PUBLISHES) && !leaves_quietly)
        request_await_publish(store, request, request->private.waiter.trim);
    return 0;
}

static void serve(struct store_call *call)
{
    struct request *request = MEMBER_OF(call, struct request, private.call);
    struct store *store = request->private.store;
    struct committer *committer = store_committer(store);
    (void)run_handlers(store, request, &request->error);
    json_decref(request->private.refusals);
    /* I6. If someone has cut or replaced a file, that is the better explanation. */
    if (request->error.code == ERROR_STORAGE && store_failure(store) == NULL &&
        committer_check_files(committer, &request->error) == 0)
        failure_set(committer_resources(committer)->failure, &request->error);
    request->upload = NULL;
}

/* An error would tell the client that a change which is committed was not made (I5), so its reply
 * only mentions a setback. But a flush or a finish asks for nothing else than a publish. */
static bool fails_without_publish(enum operation operation)
{
    return operation == OPERATION_FLUSH || operation == OPERATION_FINISH;
}

static void reply_published(struct store *store, struct request *request,
                            struct wait_outcome outcome)
{
    enum operation operation = request->private.operation;
    if (request->private.waiter.trim != TRIM_NONE)
        json_object_set_new(request->reply, "freed", number_json(outcome.freed));
    if (operation_has(operation, TRAIT_PUBLISHES))
        (void)reply_status(store, request, &request->error);
    if (operation_has(operation, TRAIT_PUBLISHES) && operation_has(operation, TRAIT_CHANGES))
        json_object_set_new(request->reply, "epoch",
                            number_json(request->chunk)); /* not a later one */
    if (outcome.setback != NULL) {
        struct error setback = {0};
        error_assign(&setback, outcome.setback);
        advice_add(&setback, store_path(store), NULL);
        json_object_set_new(request->reply, "publish_error", error_to_json(&setback));
        error_clear(&setback);
    }
}

static void end_wait(struct waiter *waiter, struct wait_outcome outcome)
{
    struct request *request = MEMBER_OF(waiter, struct request, private.waiter);
    struct store *store = request->private.store;
    if (outcome.failure != NULL)
        error_assign(&request->error, outcome.failure);
    else if (outcome.setback != NULL && fails_without_publish(request->private.operation))
        (void)publisher_check(store_publisher(store), &request->error);
    else
        reply_published(store, request, outcome);
    commit_loop_return(store_commit_loop(store), &request->private.call);
}

/* Returns true if someone else is now to hand the request back. */
static bool hand_on(struct store *store, struct request *request)
{
    request_handler *start = handlers[request->private.operation].start;
    if (start != NULL)
        return start(store, request, &request->error) == 0;
    if (request->private.awaits_publish)
        waiters_add(store_waiters(store), &request->private.waiter);
    return request->private.awaits_publish;
}

static void conclude(struct store_call *call, const struct error *failure)
{
    struct request *request = MEMBER_OF(call, struct request, private.call);
    struct store *store = request->private.store;
    if (failure != NULL)
        error_assign(&request->error, failure);
    bool succeeded = request->error.code == ERROR_NONE;
    if (succeeded && request->message == NULL)
        notes_count_commit(store, &request->commit, false,
                           commit_loop_seconds_since_submit(store_commit_loop(store), call));
    if (!succeeded || !hand_on(store, request))
        commit_loop_return(store_commit_loop(store), call);
}

void dispatch_prepare(struct store *store, struct request *request)
{
    request->private = (struct request_private){
        .store = store,
        .operation = operation_of(request->message),
        .call = {.upload = request->upload, .serve = serve, .conclude = conclude},
        .waiter.done = end_wait,
    };
}
