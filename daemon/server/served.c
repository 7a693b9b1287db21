#include "daemon/server/served.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/api/names.h"
#include "proto/owner.h"

struct served {
    struct store *store;
    struct store_opener opener;
    const struct runtime_entry *entry;
    char *addresses;
    uint64_t epoch;
    struct claims *claims;
    struct producers *producers;
    struct upload_pool *upload_pool;
    struct link clients;

    struct budget *budget;
    uv_async_t wake;
    bool woken; /* by the store, since the last served_collect */
    const char *stopping;
};

struct served *served_new(struct store *store, struct store_opener opener,
                          const struct runtime_entry *entry)
{
    struct served *served = memory_zeroed(sizeof *served);
    *served = (struct served){.store = store,
                              .opener = opener,
                              .entry = entry,
                              .claims = claims_new(entry->store),
                              .producers = producers_new(),
                              .wake.data = served,
                              .woken = true}; /* in case it has failed already */
    list_init(&served->clients);
    return served;
}

static void on_wake(uv_async_t *async)
{
    ((struct served *)async->data)->woken = true;
}

/* The only function of the server that runs on the store's threads. */
static void wake(void *async)
{
    uv_async_send(async);
}

/* A full disk or a read-only folder must not keep a store from being served. Clients on this
 * machine can do without either file. */
static void announce(struct served *served)
{
    struct error err = {0};
    if (runtime_register(served->entry, &err) != 0)
        log_line("%s. h5writerctl will need --store to find this daemon", err.message);
    if (owner_record(served->entry->store, served->addresses, served->store == NULL, &err) != 0)
        log_line("%s. The store is served without a record of its owner", err.message);
    error_clear(&err);
}

void served_start(struct served *served, uv_loop_t *loop, struct budget *budget,
                  const char *addresses)
{
    assert(loop_is_this_thread());
    served->budget = budget;
    served->addresses = memory_string(addresses);
    served->upload_pool = upload_pool_new(loop, budget);
    uv_async_init(loop, &served->wake, on_wake); /* it shares a descriptor that the loop has */
    if (served->store != NULL)
        store_set_waker(served->store, wake, &served->wake);
    announce(served);
}

void served_stop(struct served *served, const char *why)
{
    if (served->stopping == NULL)
        served->stopping = why;
}

const char *served_stopping(const struct served *served)
{
    return served->stopping;
}

void task_free(struct task *task)
{
    request_clear(&task->request);
    free(task);
}

static void finish_all(struct link *finished)
{
    for (struct request *request; (request = api_next(finished)) != NULL;) {
        struct task *task = MEMBER_OF(request, struct task, request);
        task->done(task);
        task_free(task);
    }
}

static int close_store(struct served *served, struct error *failure)
{
    assert(loop_is_this_thread() && list_empty(&served->clients));
    struct link finished;
    list_init(&finished);
    int result = api_close(served->store, &finished, failure);
    served->store = NULL;
    if (failure->code == ERROR_NO_SPACE) {
        char *word = text_shell_word(served->entry->store);
        error_suffix(failure,
                     "Every commit is safe, but the file may not show them all. Free some space, "
                     "then start the daemon again or run `h5writerctl resume --store %s`",
                     word);
        free(word);
    }
    finish_all(&finished);
    return result;
}

/* Another daemon may have taken the store meanwhile, and with it our names. */
static void close_lent(struct served *served)
{
    const char *path = served->entry->store;
    if (owner_is_alive(path))
        return;
    if (!names_was_lent(io_system(), path)) /* or else the record tells the next start so */
        owner_erase(path);
    runtime_unregister(served->entry);
}

void served_close(struct served *served, struct error *failure)
{
    if (served->store == NULL) {
        close_lent(served);
        return;
    }
    /* Our record and our names in the runtime folder go while we still hold the lock. Afterwards
     * they could be the next daemon's. The marker is the same for both, so it is safe to put back.
     */
    owner_erase(served->entry->store);
    runtime_unregister(served->entry);
    if (close_store(served, failure) != 0) {
        struct error ignored = {0};
        runtime_register(served->entry, &ignored);
        error_clear(&ignored);
    }
}

int served_lend(struct served *served, struct error *err)
{
    if (served->store == NULL)
        return 0;
    if (!list_empty(&served->clients))
        return error_set(err, ERROR_BUSY, "%s is open as a store of chunks in another program",
                         served->entry->store);
    if (close_store(served, err) != 0)
        return -1;
    announce(served);
    return 0;
}

int served_take_back(struct served *served, struct error *err)
{
    if (served->store != NULL)
        return 0;
    if (served->opener.open(served->opener.context, &served->store, err) != 0)
        return -1;
    /* It may be another store by now. */
    claims_free(served->claims);
    served->claims = claims_new(served->entry->store);
    served->epoch = 0;
    served->woken = true;
    store_set_waker(served->store, wake, &served->wake);
    announce(served);
    return 0;
}

void served_free(struct served *served)
{
    if (served == NULL)
        return;
    assert(served->store == NULL);
    claims_free(served->claims);
    producers_free(served->producers);
    free(served->upload_pool);
    free(served->addresses);
    free(served);
}

struct store *served_store(const struct served *served)
{
    return served->store;
}

const char *served_path(const struct served *served)
{
    return served->entry->store;
}

struct claims *served_claims(const struct served *served)
{
    return served->claims;
}

struct producers *served_producers(const struct served *served)
{
    return served->producers;
}

struct upload_pool *served_upload_pool(const struct served *served)
{
    return served->upload_pool;
}

struct link *served_clients(struct served *served)
{
    return &served->clients;
}

uint64_t served_epoch(const struct served *served)
{
    return served->epoch;
}

void served_note_epoch(struct served *served, uint64_t epoch)
{
    if (epoch <= served->epoch)
        return;
    served->epoch = epoch;
    claims_void(served->claims, epoch);
}

void served_submit(struct served *served, struct task *task)
{
    assert(loop_is_this_thread() && served->store != NULL);
    api_submit(served->store, &task->request);
}

void served_ask(struct served *served, enum operation operation, void (*done)(struct task *task),
                void *context)
{
    assert(!operation_has(operation, TRAIT_CHANGES)); /* I5: it has no serial */
    struct task task = {.request = {.message = json_pack("{ss}", "op", operation_name(operation)),
                                    .epoch = served->epoch},
                        .done = done,
                        .context = context};
    served_submit(served, memory_copy(&task, sizeof task));
}

bool served_collect(struct served *served)
{
    assert(loop_is_this_thread());
    if (!served->woken || served->store == NULL)
        return false;
    served->woken = false;
    budget_note_room(served->budget); /* the store may have a free buffer */
    struct link finished;
    list_init(&finished);
    api_collect(served->store, &finished);
    finish_all(&finished);
    if (store_failure(served->store) != NULL)
        served->stopping = "the storage failed";
    return true;
}

static void on_lookup(struct task *task)
{
    claims_end_lookup(task->context, task->request.reply, &task->request.error);
}

void served_advance_claims(struct served *served)
{
    if (served->store != NULL && claims_begin_lookup(served->claims))
        served_ask(served, OPERATION_CHUNKS, on_lookup, served->claims);
}
