#include "daemon/server/served.h"

#include "base/log.h"
#include "daemon/server/custody.h"

#include <stdatomic.h>

struct served {
    const struct commons *commons;
    char *path;
    size_t holds;
    struct link waiting, guests, borrowers; /* visits; the guests are those that have the store */

    enum store_phase phase;
    const char *stopping;
    bool stopped;                       /* for good, as only the file of --store is */
    VEC(struct connection *) witnesses; /* held, to be told how the stop went */

    /* While the store opens or closes, these belong to the errand. */
    struct errand errand;
    struct custody *custody;
    struct store *store;
    struct store_wish wish;
    bool lends;
    struct link finished;
    struct error error;

    uint64_t epoch;
    struct claims *claims;
    struct producers *producers;
    struct link clients;
    atomic_bool woken; /* by the store, since the last served_collect */

    struct store_report report, next_report;
    bool owes_report;
    struct error failure;
};

static bool is_only_file(const struct served *served)
{
    return served->commons->root.is_file;
}

static struct visit *visit_of(struct link *link)
{
    return MEMBER_OF(link, struct visit, link);
}

/* Tasks */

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

void served_submit(struct served *served, struct task *task)
{
    assert(loop_is_this_thread() && served->phase == STORE_OPEN);
    api_submit(served->store, &task->request);
}

/* Takes over `message`. */
static void ask(struct served *served, enum operation operation, json_t *message,
                void (*done)(struct task *task), void *context)
{
    assert(!operation_has(operation, TRAIT_CHANGES)); /* I5: it has no serial */
    json_object_update_new(message,
                           json_pack("{ss sb}", "op", operation_name(operation), "brief", true));
    struct task task = {
        .request = {.message = message, .epoch = served->epoch}, .done = done, .context = context};
    served_submit(served, memory_copy(&task, sizeof task));
}

void served_ask(struct served *served, enum operation operation, void (*done)(struct task *task),
                void *context)
{
    ask(served, operation, json_object(), done, context);
}

/* It runs on the store's threads. */
static void wake(void *context)
{
    struct served *served = context;
    served->woken = true;
    uv_async_send(served->commons->wake);
}

bool served_collect(struct served *served)
{
    assert(loop_is_this_thread());
    if (served->phase != STORE_OPEN || !served->woken)
        return false;
    served->woken = false;
    budget_note_room(served->commons->budget); /* the store may have a free buffer */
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
    struct request *request = &task->request;
    claims_end_lookup(task->context, request->reply, request_list(request, "missing"),
                      &request->error);
}

static void look_up_claims(struct served *served)
{
    for (struct pass *pass; (pass = claims_begin_lookup(served->claims)) != NULL;)
        ask(served, OPERATION_CHUNKS, json_pack("{so}", "names", pass_names(pass)), on_lookup,
            pass);
}

/* Reports */

static void clear_report(struct store_report *report)
{
    json_decref(report->status);
    json_decref(report->stats);
    *report = (struct store_report){0};
}

static void on_status(struct task *task)
{
    struct served *served = task->context;
    served->next_report.status = json_incref(task->request.reply);
}

/* The store answers in order, so the status has come. */
static void on_stats(struct task *task)
{
    struct served *served = task->context;
    clear_report(&served->report);
    served->report = served->next_report;
    served->report.stats = json_incref(task->request.reply);
    served->next_report = (struct store_report){0};
    served->owes_report = false;
    if (served->report.stats != NULL)
        producers_complete_stats(served->producers, served->report.stats, NULL);
}

void served_refresh(struct served *served)
{
    if (served->owes_report)
        return;
    served->owes_report = true;
    served->next_report.asked_at = clock_now();
    served_ask(served, OPERATION_STATUS, on_status, served);
    served_ask(served, OPERATION_STATS, on_stats, served);
}

const struct store_report *served_report(const struct served *served)
{
    return &served->report;
}

/* Opening */

static void start_errand(struct served *served, enum store_phase phase,
                         void (*run)(struct errand *errand), void (*done)(struct errand *errand))
{
    served->phase = phase;
    served->errand = (struct errand){.kind = ERRAND_OPEN, .run = run, .done = done};
    errands_start(served->commons->errands, &served->errand);
}

static void begin_serving(struct served *served)
{
    /* It may be another store than the last time. */
    claims_free(served->claims);
    served->claims = claims_new(served->path);
    served->epoch = 0;
    served->woken = true; /* in case it has failed already */
    served->phase = STORE_OPEN;
    store_set_waker(served->store, wake, served);
    custody_accept(served->custody);
}

static void run_open(struct errand *errand)
{
    struct served *served = MEMBER_OF(errand, struct served, errand);
    (void)custody_open(served->custody, served->wish, &served->store, &served->error);
}

static bool same_wish(struct store_wish a, struct store_wish b)
{
    return a.create == b.create && a.overwrite == b.overwrite && a.known == b.known;
}

static void end_open(struct errand *errand)
{
    struct served *served = MEMBER_OF(errand, struct served, errand);
    if (served->store != NULL) {
        begin_serving(served);
        return;
    }
    /* A try may take long, so this one stands for all that would be the same. */
    served->phase = STORE_CLOSED;
    for (struct link *link = served->waiting.next; link != &served->waiting;) {
        struct visit *visit = visit_of(link);
        link = link->next;
        if (visit->kind == VISIT_STORE && same_wish(visit->wish, served->wish))
            visit_refuse(visit, &served->error);
    }
    error_clear(&served->error);
}

/* Closing */

static void add_witness(struct served *served, struct connection *connection)
{
    connection_hold(connection);
    vec_push(&served->witnesses, connection);
}

static void run_close(struct errand *errand)
{
    struct served *served = MEMBER_OF(errand, struct served, errand);
    if (served->lends)
        (void)custody_lend(served->custody, served->store, &served->finished, &served->error);
    else
        (void)custody_close(served->custody, served->store, &served->finished, &served->error);
    served->store = NULL;
}

static void end_stop(struct served *served)
{
    error_clear(&served->failure);
    served->failure = served->error;
    served->error = (struct error){0};
    vec_foreach (witness, &served->witnesses) {
        connection_say_farewell(*witness, &served->failure);
        connection_release(*witness);
    }
    vec_free(&served->witnesses);
    served->stopped = is_only_file(served);
    if (served->stopped)
        return;
    served->stopping = NULL;
    if (served->failure.code != ERROR_NONE) {
        ++*served->commons->failures;
        log_line("%s. The file is closed", served->failure.message);
    }
}

static void end_close(struct errand *errand)
{
    struct served *served = MEMBER_OF(errand, struct served, errand);
    finish_all(&served->finished);
    clear_report(&served->report);
    served->phase = STORE_CLOSED;
    if (!served->lends)
        end_stop(served);
    else if (served->error.code != ERROR_NONE && !list_empty(&served->waiting))
        visit_refuse(visit_of(served->waiting.next), &served->error);
    error_clear(&served->error);
}

static void begin_close(struct served *served, bool lends)
{
    while (!list_empty(&served->guests)) {
        struct connection *connection = visit_of(list_take_first(&served->guests))->connection;
        add_witness(served, connection);
        connection_end(connection);
    }
    assert(list_empty(&served->clients)); /* and so there is no upload */
    custody_stop_accepting(served->custody);
    served->lends = lends;
    start_errand(served, STORE_CLOSING, run_close, end_close);
}

void served_stop(struct served *served, const char *why)
{
    if (served->stopping != NULL)
        return;
    served->stopping = why;
    error_clear(&served->failure);
}

void served_stop_and_reply(struct served *served, const char *why, struct connection *connection,
                           uint64_t id, json_t *reply)
{
    connection_reply_after_stop(connection, id, reply);
    add_witness(served, connection);
    served_stop(served, why);
}

/* Visits */

void served_visit(struct served *served, struct visit *visit)
{
    assert(loop_is_this_thread());
    list_append(&served->waiting, &visit->link);
}

static void grant(struct served *served, struct visit *visit, struct link *list)
{
    if (list != NULL)
        list_append(list, &visit->link);
    else
        visit_end(visit);
    visit->answer(visit, served, NULL);
}

static void refuse(const struct served *served, struct visit *visit, enum error_code code,
                   const char *why)
{
    struct error err = {0};
    error_format(&err, code, "%s %s", served->path, why);
    visit_refuse(visit, &err);
    error_clear(&err);
}

/* Answers it, or begins the errand that it has to wait for. */
static void attend(struct served *served, struct visit *visit)
{
    bool is_open = served->phase == STORE_OPEN;
    bool is_lent = !list_empty(&served->borrowers);
    switch (visit->kind) {
    case VISIT_STORE:
        if (is_open) {
            grant(served, visit, &served->guests);
        } else if (is_lent) {
            refuse(served, visit, ERROR_BUSY, "is open in an h5py program. Close it there");
        } else {
            served->wish = visit->wish;
            start_errand(served, STORE_OPENING, run_open, end_open);
        }
        break;
    case VISIT_BORROW:
        if (!is_open)
            grant(served, visit, &served->borrowers);
        else if (!list_empty(&served->guests))
            refuse(served, visit, ERROR_BUSY, "is open as a store of chunks in another program");
        else
            begin_close(served, is_only_file(served));
        break;
    case VISIT_LOOK:
        if (is_open || is_lent || is_only_file(served))
            grant(served, visit, NULL);
        else
            refuse(served, visit, ERROR_REFUSED,
                   "is not open. Give the daemon's address alone to see which files are");
        break;
    }
}

bool served_is_deserted(const struct served *served)
{
    return !is_only_file(served) && list_empty(&served->guests) && list_empty(&served->waiting);
}

static bool has_errand(const struct served *served)
{
    return served->phase == STORE_OPENING || served->phase == STORE_CLOSING;
}

static void advance_stop(struct served *served)
{
    if (served->phase == STORE_CLOSED && !is_only_file(served))
        served->stopping = NULL; /* its borrowers close it themselves */
    else if (!served->stopped && list_empty(&served->borrowers))
        begin_close(served, false);
}

void served_advance(struct served *served)
{
    assert(loop_is_this_thread());
    while (!has_errand(served) && served->stopping == NULL && !list_empty(&served->waiting))
        attend(served, visit_of(served->waiting.next));
    if (has_errand(served))
        return;
    if (served->phase == STORE_OPEN && served_is_deserted(served))
        served_stop(served, "the last client has gone");
    if (served->stopping != NULL)
        advance_stop(served);
    else if (served->phase == STORE_OPEN)
        look_up_claims(served);
}

void served_tick(struct served *served)
{
    if (served->phase == STORE_OPEN)
        custody_accept(served->custody);
}

/* Its life */

static struct served *make(const struct commons *commons, const char *path,
                           const struct runtime_entry *entry)
{
    struct served *served = memory_zeroed(sizeof *served);
    served->commons = commons;
    served->path = memory_string(path);
    served->custody = custody_new(commons, served->path, entry);
    served->claims = claims_new(served->path);
    served->producers = producers_new();
    struct link *lists[] = {&served->waiting, &served->guests, &served->borrowers,
                            &served->finished, &served->clients};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        list_init(lists[i]);
    return served;
}

struct served *served_new(const struct commons *commons, const char *path)
{
    return make(commons, path, NULL);
}

struct served *served_new_only(const struct commons *commons, const struct runtime_entry *entry,
                               struct store *store)
{
    struct served *served = make(commons, entry->store, entry);
    served->store = store;
    if (store != NULL)
        begin_serving(served);
    custody_announce(served->custody, store == NULL);
    return served;
}

bool served_is_at_rest(const struct served *served)
{
    return served->phase == STORE_CLOSED && list_empty(&served->waiting) &&
           list_empty(&served->borrowers) && (served->stopped || !is_only_file(served));
}

void served_hold(struct served *served)
{
    served->holds++;
}

void served_release(struct served *served)
{
    assert(served->holds > 0);
    served->holds--;
}

bool served_is_held(const struct served *served)
{
    return served->holds > 0;
}

void served_free(struct served *served)
{
    assert(served_is_at_rest(served) && served->holds == 0);
    custody_free(served->custody);
    claims_free(served->claims);
    producers_free(served->producers);
    error_clear(&served->failure);
    free(served->path);
    free(served);
}

/* Its parts */

const char *served_stopping(const struct served *served)
{
    return served->stopping;
}

const struct error *served_failure(const struct served *served)
{
    return &served->failure;
}

enum store_phase served_phase(const struct served *served)
{
    return served->phase;
}

struct store *served_store(const struct served *served)
{
    return served->phase == STORE_OPEN ? served->store : NULL;
}

const char *served_path(const struct served *served)
{
    return served->path;
}

const char *served_name(const struct served *served)
{
    return names_of_path(&served->commons->root, served->path);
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
    return served->commons->upload_pool;
}

struct link *served_clients(struct served *served)
{
    return &served->clients;
}

size_t served_count_clients(const struct served *served)
{
    size_t count = 0;
    for (const struct link *link = served->guests.next; link != &served->guests; link = link->next)
        count++;
    return count;
}

json_t *served_describe_borrowers(const struct served *served)
{
    json_t *list = json_array();
    for (struct link *link = served->borrowers.next; link != &served->borrowers;
         link = link->next) {
        json_t *description = visit_of(link)->describe(visit_of(link));
        if (description != NULL)
            json_array_append_new(list, description);
    }
    return list;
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
