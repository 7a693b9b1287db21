#include "daemon/api/file_session.h"

#include "base/hash.h"
#include "base/text.h"
#include "daemon/journal/journal.h"
#include "proto/operations.h"

#include <assert.h>
#include <math.h>

static const char *const mode_names[] = {[JOURNAL_READ] = "r",
                                         [JOURNAL_UPDATE] = "r+",
                                         [JOURNAL_UPDATE_OR_CREATE] = "a",
                                         [JOURNAL_REPLACE] = "w",
                                         [JOURNAL_CREATE] = "x"};

struct file_session {
    const struct root *root;
    struct page_budget *budget;
    uint64_t pages;          /* its part of that */
    struct journal *journal; /* NULL while no file is open */
    struct io *owned;        /* while a file is open for writing */
    char *path;
    enum journal_mode mode;
    uint64_t commits;
    double commit_time;
    bool failed;
};

void file_request_clear(struct file_request *request)
{
    json_decref(request->message);
    json_decref(request->reply);
    vec_free(&request->writes);
    vec_free(&request->payload);
    error_clear(&request->error);
}

struct file_session *file_session_new(const struct root *root, struct page_budget *budget)
{
    struct file_session session = {.root = root, .budget = budget};
    return memory_copy(&session, sizeof session);
}

/* Brings the budget up to date, and sets what the file may hold during its next call. */
static void share_pages(struct file_session *session)
{
    uint64_t held = session->journal != NULL ? journal_page_count(session->journal) : 0;
    session->budget->used += held - session->pages; /* which wraps round for a decrease */
    session->pages = held;
    bool tight = session->budget->used > session->budget->limit;
    if (session->journal != NULL)
        journal_limit_pages(session->journal, tight ? JOURNAL_LIMITS.small : JOURNAL_LIMITS.pages);
}

void file_session_free(struct file_session *session)
{
    assert(session->journal == NULL);
    free(session->path);
    free(session);
}

static double now(const struct file_session *session)
{
    return session->root->io->now(session->root->io);
}

struct file_status file_session_status(const struct file_session *session)
{
    bool open = session->journal != NULL;
    return (struct file_status){
        .open = open,
        .commits = session->commits,
        .commit_time = session->commit_time,
        .publish_time = open ? now(session) + journal_publish_delay(session->journal) : INFINITY};
}

json_t *file_session_describe(const struct file_session *session)
{
    if (session->journal == NULL)
        return NULL;
    return json_pack("{so sb sI}", "path", text_json(session->path), "readonly",
                     session->mode == JOURNAL_READ, "length",
                     (json_int_t)journal_length(session->journal));
}

static void disown(struct file_session *session)
{
    if (session->owned != NULL)
        session->owned->disown(session->owned);
    session->owned = NULL;
}

int file_session_close(struct file_session *session, struct error *err)
{
    struct journal *journal = session->journal;
    session->journal = NULL;
    share_pages(session);
    int result = journal != NULL ? journal_close(journal, err) : 0;
    disown(session);
    if (result == 0)
        return 0;
    char *word = text_shell_word(session->path);
    error_suffix(err,
                 "Every commit is safe, but the file may not show them all until it is opened "
                 "through h5writerd again, or you run `h5writerctl resume --store %s`",
                 word);
    free(word);
    return -1;
}

/* Ends the session after an error, and adds to that what has become of the file. */
static int fail(struct file_session *session, struct error *err)
{
    session->failed = true;
    if (session->journal == NULL)
        return -1;
    bool was_new = journal_is_new(session->journal);
    struct error closing = {0};
    if (file_session_close(session, &closing) == 0)
        error_suffix(err, "%s",
                     was_new ? "Nothing was committed, so no file was made or replaced"
                             : "The file is closed, and is as its last commit left it");
    else if (strncmp(closing.message, err->message, strlen(err->message)) == 0)
        error_assign(err, &closing);
    else
        error_suffix(err, "%s", closing.message);
    error_clear(&closing);
    return -1;
}

static int parse_mode(const json_t *message, enum journal_mode *mode, struct error *err)
{
    const char *name = json_string_value(json_object_get(message, "mode"));
    for (size_t i = 0; name != NULL && i < COUNT_OF(mode_names); i++)
        if (strcmp(name, mode_names[i]) == 0) {
            *mode = (enum journal_mode)i;
            return 0;
        }
    return error_set(err, ERROR_USAGE, "file_open needs 'mode': r, r+, a, w or x");
}

/* I10: what is known of a store under this name counts only once the name is ours. */
static int open_journal(struct file_session *session, struct error *err)
{
    struct root root = *session->root;
    if (session->mode != JOURNAL_READ) {
        if (root.io->own(root.io, session->path, &session->owned, err) != 0)
            return -1;
        root.io = session->owned;
        if (root.is_file && session->mode != JOURNAL_UPDATE)
            names_remove_blank_store(root.io, session->path);
        if (names_check_writable(&root, session->path, session->mode, err) != 0)
            return -1;
    }
    struct journal_options options = {root.io, session->path, session->mode, JOURNAL_LIMITS};
    return journal_open(&options, &session->journal, err);
}

static int serve_open(struct file_session *session, struct file_request *request, struct error *err)
{
    if (parse_mode(request->message, &session->mode, err) != 0)
        return -1;
    free(session->path);
    session->path = memory_string(request->path);
    if (names_check_writable(session->root, session->path, session->mode, err) != 0)
        return -1;
    if (open_journal(session, err) != 0) {
        disown(session);
        return -1;
    }
    session->commits = 0;
    session->commit_time = now(session);
    request->reply =
        json_pack("{sI sb sb}", "length", (json_int_t)journal_length(session->journal), "new",
                  journal_is_new(session->journal), "replaces", journal_replaces(session->journal));
    return 0;
}

static int serve_writes(struct file_session *session, const struct file_request *request,
                        struct error *err)
{
    if (XXH3_64bits(request->bytes, writes_size(&request->writes)) != request->hash)
        return error_set(err, ERROR_PROTOCOL, "%s: a write was damaged on its way: wrong checksum",
                         session->path);
    const char *bytes = request->bytes;
    vec_foreach (write, &request->writes) {
        if ((write->size == 0
                 ? journal_set_length(session->journal, write->offset, err)
                 : journal_write(session->journal, bytes, write->size, write->offset, err)) != 0)
            return -1;
        bytes += write->size;
    }
    return 0;
}

static int serve_read(struct file_session *session, struct file_request *request, struct error *err)
{
    json_int_t offset = 0;
    json_int_t size = 0;
    if (json_unpack(request->message, "{sI sI}", "offset", &offset, "size", &size) != 0 ||
        offset < 0 || size < 0 || (uint64_t)size > READ_LIMIT)
        return error_set(err, ERROR_USAGE,
                         "file_read needs 'offset', and a 'size' of at most 4 MiB");
    vec_reserve(&request->payload, (size_t)size);
    request->payload.count = (size_t)size;
    return journal_read(session->journal, request->payload.items, (size_t)size, (uint64_t)offset,
                        err);
}

static int commit(struct file_session *session, bool last, struct error *err)
{
    bool replaces = journal_replaces(session->journal);
    if (journal_commit(session->journal, last, err) != 0)
        return -1;
    if (replaces)
        names_set_manifest_aside(session->owned, session->path);
    session->commits++;
    session->commit_time = now(session);
    return 0;
}

static int serve_close(struct file_session *session, const json_t *message, struct error *err)
{
    const json_t *commits = json_object_get(message, "commit");
    if (!json_is_boolean(commits))
        return error_set(err, ERROR_USAGE, "file_close needs 'commit': true or false");
    if (json_is_true(commits) && session->mode != JOURNAL_READ && commit(session, true, err) != 0)
        return -1;
    return file_session_close(session, err);
}

static int serve_with_file(struct file_session *session, struct file_request *request,
                           struct error *err)
{
    if (session->journal == NULL)
        return error_set(err, ERROR_PROTOCOL, "this connection has no file open");
    if (request->message == NULL)
        return serve_writes(session, request, err);
    request->reply = json_object();
    switch (operation_of(request->message)) {
    case OPERATION_FILE_READ:
        return serve_read(session, request, err);
    case OPERATION_FILE_COMMIT:
        if (commit(session, false, err) != 0)
            return -1;
        return json_object_set_new(request->reply, "commit",
                                   json_integer((json_int_t)session->commits));
    case OPERATION_FILE_CLOSE:
        return serve_close(session, request->message, err);
    default:
        return error_set(err, ERROR_PROTOCOL, "this connection has a file open already");
    }
}

void file_session_serve(struct file_session *session, struct file_request *request)
{
    if (session->failed)
        return;
    share_pages(session);
    if (session->journal == NULL && operation_of(request->message) == OPERATION_FILE_OPEN)
        (void)serve_open(session, request, &request->error);
    else if (serve_with_file(session, request, &request->error) != 0)
        fail(session, &request->error);
    request->ended_session = session->failed;
    share_pages(session);
}

int file_session_publish(struct file_session *session, struct error *err)
{
    if (session->journal != NULL && journal_publish(session->journal, err) != 0)
        return fail(session, err);
    share_pages(session);
    return 0;
}
