#include "tests/sim/session.h"

#include "tests/sim/dice.h"
#include "tests/sim/tally.h"
#include "tests/sim/trace.h"
#include "tests/sim/trouble.h"

#define CLIENT UINT64_C(0xc11e47)
#define MOST_REPEATS 6

static void forget_sent(struct session *session, size_t at)
{
    request_clear(&session->outstanding.items[at]->request);
    free(session->outstanding.items[at]);
    vec_erase(&session->outstanding, at, 1);
}

/* Whether the test has given a call reason to fail. */
static bool is_harmed(const struct session *session)
{
    return session->disk->dead || session->disk->fault.struck || session->foreign_manifest != 0;
}

static void check_repeat(const struct session *session, const struct request *request, size_t step)
{
    const struct step *first = &session->history.steps.items[step];
    enum error_code code = request->error.code;
    if (code != first->code || (code == ERROR_NONE && request->chunk != first->chunk))
        trace_fail("I5: the repeat of operation %zu got another result", step);
    if (code == ERROR_NONE || session->history.changed <= step)
        return;
    tally_add(MET_REPEATED_REJECTION);
    if (first->answered_by != session->processes)
        tally_add(MET_REPEATED_AFTER_RESTART);
}

/* A resize, rollback, undo or trim that the file does not show yet must say so. */
static void check_shown(struct session *session, const struct request *request, size_t step)
{
    struct history *history = &session->history;
    if (json_object_get(request->reply, "publish_error") == NULL)
        history->published = MAX(history->published, step + 1);
    else if (history_is_hindered(history))
        tally_add(MET_PUBLISH_ERROR);
    else
        trace_fail("operation %zu is not published, without a cause", step);
    examine_file(&session->examiner, session->disk, history->published, "at the answer");
}

static void take_answer(struct session *session, const struct request *request, size_t step)
{
    struct history *history = &session->history;
    struct step *sent = &history->steps.items[step];
    enum error_code code = request->error.code;
    log_line("answer %zu: %s", step, code == ERROR_NONE ? "ok" : request->error.message);
    if (code == ERROR_STORAGE && is_harmed(session)) {
        session->answer_was_open = true;
        return;
    }
    if (sent->op.kind == OP_VERIFY && code == ERROR_NOT_FOUND)
        code = ERROR_NONE; /* a read starts after its whole group, which may hold an overwrite */
    if (json_array_size(json_object_get(request->reply, "bad")) > 0 && !session->disk->fault.struck)
        trace_fail("I1: verify finds bad chunks");
    if (sent->outcome != OUTCOME_OPEN) {
        check_repeat(session, request, step);
        return;
    }
    struct error err = {0};
    sent->answered_by = session->processes;
    if (history_answer(history, step, code, request->chunk, &err) != 0)
        trace_fail("%s", err.message);
    enum op_kind kind = sent->op.kind;
    if (code == ERROR_NONE && kind >= OP_RESIZE && kind <= OP_TRIM)
        check_shown(session, request, step);
}

static void collect(struct session *session)
{
    if (session->disk->dead)
        return; /* nobody hears from a process that has crashed */
    struct link finished;
    list_init(&finished);
    api_collect(session->producer.store, &finished);
    for (struct request *request; (request = api_next(&finished)) != NULL;) {
        size_t at = 0;
        while (&session->outstanding.items[at]->request != request)
            at++;
        take_answer(session, request, session->outstanding.items[at]->step);
        forget_sent(session, at);
    }
}

static struct disk *crash(struct session *session)
{
    bool kill = dice_one_in(&session->dice, 2);
    log_line("the store suffers %s", kill ? "a kill" : "a power cut");
    session->disk->dead = true;
    return kill ? disk_after_kill(session->disk)
                : disk_after_power_cut(session->disk, &session->dice);
}

static void watch(void *context, const char *call)
{
    struct session *session = context;
    /* I2: the owner's thread could pass on an answer at this very moment. */
    if (session->stepping)
        collect(session);
    log_line("  before %s", call);
    if (session->stepping && strcmp(call, "rename") == 0)
        tally_add(MET_COMPACTION);
    if (session->examine_one_in > 0 &&
        dice_one_in(&session->examiner.dice, session->examine_one_in))
        examine_crashes(&session->examiner, session->disk);
    if (session->crash_in > 0 && --session->crash_in == 0)
        session->crashed = crash(session);
}

static void use_disk(struct session *session, struct disk *disk)
{
    session->disk = session->producer.disk = disk;
    disk->watch = watch;
    disk->watch_context = session;
}

struct session *session_new(uint64_t seed)
{
    struct session *session = memory_zeroed(sizeof *session);
    session->plan = plan_of(seed);
    session->dice = seed + 1;
    session->descriptions = json_array();
    session->history.plan = session->producer.plan = &session->plan;
    session->examiner = (struct examiner){
        .history = &session->history, .judge = judge_new(&session->plan), .dice = ~seed};
    use_disk(session, disk_new(seed << 32));
    trace_cut(0);
    return session;
}

void session_free(struct session *session)
{
    disk_free(session->disk);
    examiner_clear(&session->examiner);
    producer_clear(&session->producer);
    vec_free(&session->history.steps);
    vec_free(&session->outstanding);
    json_decref(session->descriptions);
    free(session);
}

static void submit(struct session *session, size_t step)
{
    const struct history *history = &session->history;
    struct op op = history->steps.items[step].op;
    log_line("send %zu: %s chunk %u, datasets %#x, seed %u", step, op_name(op.kind), op.chunk,
             op.datasets, op.seed);
    struct sent *sent = memory_zeroed(sizeof *sent);
    sent->step = step;
    const struct step *oldest = &history->steps.items[MIN(history->settled, session->repeatable)];
    sent->request.serial =
        (struct serial){CLIENT, history->steps.items[step].serial, oldest->serial};
    sent->request.epoch = history->steps.items[step].epoch;
    /* A resent request names the same datasets, even if a later one has deleted them. */
    if (step == json_array_size(session->descriptions))
        json_array_append(session->descriptions, session->producer.description);
    struct producer as_it_was = session->producer;
    as_it_was.description = json_array_get(session->descriptions, step);
    producer_prepare(&as_it_was, op, &sent->request, &session->dice);
    vec_push(&session->outstanding, sent);
    api_submit(session->producer.store, &sent->request);
}

static uint64_t manifest_hash(const struct session *session)
{
    return content_hash(&disk_find(session->disk, DISK_MANIFEST)->seen);
}

void session_append_to_manifest(struct session *session)
{
    log_line("trouble: another program appends to the manifest");
    disk_append(session->disk, DISK_MANIFEST, "a stray line of some log");
    session->foreign_manifest = manifest_hash(session);
}

/* The process ends: by the crash that has happened, or else by one now. */
static void end_process(struct session *session)
{
    if (session->foreign_manifest != 0 && session->foreign_manifest != manifest_hash(session))
        trace_fail("I6: the store wrote a manifest that another program had changed");
    session->foreign_manifest = 0;
    tally_add(MET_RESTART);
    struct disk *next = session->crashed != NULL ? session->crashed : crash(session);
    if (session->producer.store != NULL)
        driver_abandon(session->disk, session->producer.store);
    while (session->outstanding.count > 0)
        forget_sent(session, 0);
    disk_free(session->disk);
    use_disk(session, next);
    session->producer.store = NULL;
    session->crashed = NULL;
    session->answer_was_open = false;
}

static bool try_start(struct session *session)
{
    struct error err = {0};
    log_line("start");
    session->processes++;
    if (driver_open(session->disk, &session->producer.store, &err) != 0) {
        log_line("%s", err.message);
        if (!is_harmed(session) && !(err.code == ERROR_NO_SPACE && session->history.short_of_space))
            trace_fail("I7: the store does not start");
        error_clear(&err);
        session->producer.store = NULL;
        return false;
    }
    session->examiner.created |= !session->disk->dead;
    return producer_greet(&session->producer) && !session->disk->dead;
}

void session_start(struct session *session)
{
    while (!try_start(session))
        end_process(session);
    const struct history *history = &session->history;
    for (size_t step = history->settled; step < history->steps.count; step++)
        if (history->steps.items[step].outcome == OUTCOME_OPEN)
            submit(session, step);
}

void session_stop(struct session *session)
{
    struct error err = {0};
    log_line("stop");
    bool failed = driver_close(session->disk, session->producer.store, &err) != 0;
    session->producer.store = NULL;
    if (failed && !is_harmed(session) &&
        !(err.code == ERROR_NO_SPACE && session->history.short_of_space))
        trace_fail("the store does not stop: %s", err.message);
    error_clear(&err);
    if (is_harmed(session))
        end_process(session);
    else if (!history_is_hindered(&session->history))
        session->history.published = session->history.steps.count;
}

void session_kill(struct session *session)
{
    session->crashed = disk_after_kill(session->disk);
    end_process(session);
}

static void restart_if_down(struct session *session)
{
    const struct error *failure = store_failure(session->producer.store);
    if (failure != NULL && !is_harmed(session))
        trace_fail("the store fails without a cause: %s", failure->message);
    if (failure != NULL && session->foreign_manifest != 0 && !session->disk->dead)
        tally_add(MET_FOREIGN_APPEND);
    if (failure != NULL || session->disk->dead || session->answer_was_open) {
        end_process(session);
        session_start(session);
    }
}

/* A repeat names the datasets that the first try named, so it never goes back past these. */
static bool changes_datasets(enum op_kind kind)
{
    return kind == OP_DEFINE || kind == OP_DELETE || kind == OP_OVERWRITE;
}

void session_send(struct session *session, struct op op)
{
    size_t step = session->history.steps.count;
    vec_push(&session->history.steps,
             (struct step){.op = op, .serial = step + 1, .epoch = session->producer.epoch});
    if (changes_datasets(op.kind))
        session->repeatable = step;
    else if (step - session->repeatable >= MOST_REPEATS)
        session->repeatable++;
    tally_add(MET_OPERATION);
    submit(session, step);
}

bool session_step(struct session *session)
{
    bool worked = false;
    unsigned first = dice_below(&session->dice, WORKER_KINDS);
    session->stepping = true;
    for (unsigned i = 0; i < WORKER_KINDS && !worked; i++) {
        enum worker worker = (first + i) % WORKER_KINDS;
        if (worker != WORKER_BUILD || !session->builder_stalls)
            worked = driver_step_worker(session->disk, session->producer.store, worker);
    }
    session->stepping = false;
    collect(session);
    if (dice_one_in(&session->dice, 4))
        session->disk->clock += 0.5;
    restart_if_down(session);
    return worked;
}

void session_wait(struct session *session, size_t open)
{
    for (unsigned idle = 0, steps = 0; session->outstanding.count > open; steps++) {
        if (!session_step(session))
            session->disk->clock += ++idle;
        if (idle > 100 || steps > 10000)
            trace_fail("operation %zu is never answered", session->outstanding.items[0]->step);
    }
    while (open == 0 && !producer_greet(&session->producer))
        restart_if_down(session);
}

/* A result that changed nothing need be durable only with the next change. */
static bool may_be_forgotten(const struct session *session, size_t step)
{
    const struct step *steps = session->history.steps.items;
    if (steps[step].outcome == OUTCOME_OPEN || steps[step].answered_by == session->processes)
        return false;
    for (size_t next = step; next < session->history.steps.count; next++)
        if (steps[next].changed && steps[next].answered_by == steps[step].answered_by)
            return false;
    return true;
}

/* Since nothing has changed meanwhile, the repeat counts as a new step under the old serial. */
static void repeat_forgotten(struct session *session, size_t step)
{
    const struct step *first = &session->history.steps.items[step];
    struct step again = {.op = first->op,
                         .serial = first->serial,
                         .epoch = first->epoch,
                         .earlier_code = first->code};
    log_line("operation %zu may be judged afresh", step);
    session->repeatable = session->history.steps.count;
    vec_push(&session->history.steps, again);
    submit(session, session->repeatable);
    session_wait(session, 0);
}

void session_repeat(struct session *session)
{
    const struct history *history = &session->history;
    for (size_t step = session->repeatable; step < history->steps.count; step++) {
        if (history->steps.items[step].op.kind >= OP_FLUSH)
            continue;
        if (may_be_forgotten(session, step)) {
            session_wait(session, 0);
            /* No store could tell it from a new request, and a client resends before it goes on. */
            if (history->changed > step)
                continue;
            if (history->steps.items[step].outcome == OUTCOME_REJECTED) {
                repeat_forgotten(session, step);
                return;
            }
        }
        submit(session, step);
    }
}

void session_end_trouble(struct session *session)
{
    session->crash_in = 0;
    trouble_end(session->disk);
    if (session->producer.store != NULL) {
        session_wait(session, 0); /* which also takes in a build that has failed */
        restart_if_down(session);
    }
    session->disk->fault.struck = false;
    session->history.short_of_space = session->history.reads_fail = false;
}
