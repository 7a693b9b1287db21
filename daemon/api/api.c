#include "daemon/api/api.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/api/advice.h"
#include "daemon/api/dispatch.h"
#include "daemon/api/notes.h"
#include "daemon/api/trials.h"
#include "daemon/journal/recovery.h"
#include "daemon/store/start.h"

#include <assert.h>

/* Who hears of the notices of a start. */
struct audience {
    const char *path;
    json_t *notices;
    bool logs;
};

static void hear(void *context, const struct error *notice)
{
    const struct audience *audience = context;
    struct error advised = {0};
    error_assign(&advised, notice);
    advice_add(&advised, audience->path, NULL);
    if (audience->logs)
        log_line("%s", advised.message);
    json_array_append_new(audience->notices, text_json(advised.message));
    error_clear(&advised);
}

static void log_with_advice(const char *path, struct error *err)
{
    advice_add(err, path, NULL);
    log_line("%s", err->message);
}

/* Advice names the file as the store's messages do. The caller frees it. */
static char *resolved_path(const struct store_options *options)
{
    char *path = NULL;
    return options->io->resolve(options->io, options->path, &path) == 0
               ? path
               : memory_string(options->path);
}

/* A stopped store may have been edited through h5writerd.File, whose writer may have been cut off.
 */
static int finish_journal(const struct store_options *options, const char *path, struct error *err)
{
    struct io *io = options->io;
    if (!recovery_finds_sidecar(io, path, JOURNAL_SUFFIX))
        return 0;
    bool exists = io->stat_path(io, path, &(struct io_stat){0}) == 0;
    return recovery_clear(io, path, exists ? options->overwrite : options->create, err);
}

/* The store goes on owning the path by itself. */
static int own_and_open(struct store_options *options, const char *path, struct store **store,
                        struct error *err)
{
    if (options->io->own(options->io, path, &options->io, err) != 0)
        return -1;
    int result = finish_journal(options, path, err);
    if (result == 0)
        result = store_open(options, store, err);
    options->io->disown(options->io);
    return result;
}

int api_open(const struct store_options *options, adoption_check *would_adopt, struct store **store,
             struct error *err)
{
    char *path = resolved_path(options);
    struct audience audience = {path, json_array(), true};
    struct store_options heard = *options;
    heard.notice = hear;
    heard.notice_context = &audience;
    heard.log = log_with_advice;
    int result = own_and_open(&heard, path, store, err);
    if (result == 0)
        store_set_context(*store, notes_new(audience.notices));
    advice_add(err, path, would_adopt);
    json_decref(audience.notices);
    free(path);
    return result;
}

int api_examine(const struct store_options *options, adoption_check *would_adopt,
                struct catalog **catalog, json_t *problems, struct records *drops,
                struct error *err)
{
    char *path = resolved_path(options);
    struct store_options heard = *options;
    heard.notice = hear;
    heard.notice_context = &(struct audience){path, problems, false};
    int result = start_examine(&heard, catalog, drops, err);
    advice_add(err, path, would_adopt);
    free(path);
    return result;
}

int api_close(struct store *store, struct link *finished, struct error *err)
{
    int result = store_stop(store, err);
    advice_add(err, store_path(store), NULL);
    if (finished != NULL)
        api_collect(store, finished);
    notes_free(store_context(store));
    store_free(store);
    return result;
}

static void try_and_submit(struct job *job)
{
    struct request *request = MEMBER_OF(job, struct request, private.trial);
    trials_run(request);
    commit_loop_submit(store_commit_loop(request->private.store), &request->private.call);
}

void api_submit(struct store *store, struct request *request)
{
    assert(worker_is(WORKER_NONE));
    dispatch_prepare(store, request);
    request->private.trial.run = try_and_submit;
    if (trials_needed(request->message))
        work_queue_push(committer_resources(store_committer(store))->queue, WORKER_BUILD,
                        &request->private.trial);
    else
        commit_loop_submit(store_commit_loop(store), &request->private.call);
}

/* An error names the file and the next step, and comes without a reply. */
static void finish_error(const char *path, struct request *request)
{
    advice_add_in(request->language, &request->error, path);
    if (strncmp(request->error.message, path, strlen(path)) != 0)
        error_prefix(&request->error, "%s", path);
    json_decref(request->reply);
    request->reply = NULL;
}

void api_collect(struct store *store, struct link *finished)
{
    struct link calls;
    list_init(&calls);
    commit_loop_collect(store_commit_loop(store), &calls);
    for (struct request *request; (request = api_next(&calls)) != NULL;) {
        if (request->error.code != ERROR_NONE)
            finish_error(store_path(store), request);
        list_append(finished, &request->private.call.link);
    }
}

struct request *api_next(struct link *finished)
{
    struct link *first = list_take_first(finished);
    return first != NULL ? MEMBER_OF(first, struct request, private.call.link) : NULL;
}

const struct ranges *request_list(const struct request *request, const char *key)
{
    vec_foreach (list, &request->lists)
        if (strcmp(list->key, key) == 0)
            return &list->chunks;
    return NULL;
}

struct buffer request_reply_text(const struct request *request)
{
    char *object = json_dumps(request->reply, JSON_COMPACT);
    if (object == NULL)
        memory_exhausted();
    size_t size = strlen(object);
    struct buffer text = {object, size - 1, size + 1}; /* without the closing brace */
    vec_foreach (list, &request->lists) {
        buffer_printf(&text, "%s\"%s\":", text.count > 1 ? "," : "", list->key);
        ranges_write_json(&list->chunks, &text);
    }
    buffer_add(&text, "}", 1);
    return text;
}

json_t *request_reply_json(const struct request *request)
{
    json_t *reply = json_copy(request->reply);
    if (reply == NULL)
        return NULL;
    vec_foreach (list, &request->lists)
        json_object_set_new(reply, list->key, ranges_to_json(&list->chunks));
    return reply;
}

void request_clear(struct request *request)
{
    vec_foreach (list, &request->lists)
        vec_free(&list->chunks);
    vec_free(&request->lists);
    json_decref(request->message);
    json_decref(request->reply);
    free(request->commit.parts);
    free(request->payload);
    error_clear(&request->error);
    request->message = request->reply = NULL;
    request->commit.parts = NULL;
    request->payload = NULL;
}
