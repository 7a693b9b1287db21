#include "tests/sim/session.h"

#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#define CLIENT UINT64_C(0xc11e47)

static void forget_sent(struct session *session, size_t at)
{
    request_clear(&session->outstanding.items[at]->request);
    free(session->outstanding.items[at]);
    vec_erase(&session->outstanding, at, 1);
}

static void take_answer(struct session *session, const struct request *request, size_t step)
{
    struct history *history = &session->history;
    struct step *sent = &history->steps.items[step];
    enum error_code code = request->error.code;
    log_line("answer %zu: %s", step, code == ERROR_NONE ? "ok" : request->error.message);
    bool bad = json_array_size(json_object_get(request->reply, "bad")) > 0;
    if (session->disk->fault.struck && (code == ERROR_STORAGE || code == ERROR_CORRUPT || bad)) {
        session->answer_was_open = true;
        return;
    }
    if (sent->op.kind == OP_VERIFY && code == ERROR_NOT_FOUND)
        code = ERROR_NONE; /* a read starts after its whole group, which may hold an overwrite */
    if (bad)
        trace_fail("I1: verify finds bad chunks");
    if (sent->outcome != OUTCOME_OPEN) {
        if (code != sent->code || request->chunk != sent->chunk)
            trace_fail("I5: the repeat of operation %zu got another result", step);
        return;
    }
    struct error err = {0};
    if (history_answer(history, step, code, request->chunk, &err) != 0)
        trace_fail("%s", err.message);
    session->examiner.tally->rejections_for_space += code == ERROR_NO_SPACE;
    if (code == ERROR_NONE && sent->op.kind < OP_FLUSH)
        session->last_change = MAX(session->last_change, step + 1);
}

static void collect(struct session *session)
{
    if (session->disk->dead)
        return; /* nobody hears from a process that has crashed */
    for (struct request *next, *request = store_collect(session->producer.store); request != NULL;
         request = next) {
        next = request->next;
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
    session->examiner.tally->compactions += session->stepping && strcmp(call, "rename") == 0;
    if (session->examine_one_in > 0 &&
        dice_one_in(&session->examiner.dice, session->examine_one_in))
        examine_crashes(&session->examiner, session->disk);
    if (session->crash_in > 0 && --session->crash_in == 0)
        session->crashed = crash(session);
}

static void use_disk(struct session *session, struct disk *disk)
{
    session->disk = disk;
    disk->watch = watch;
    disk->watch_context = session;
}

struct session *session_new(uint64_t seed, struct tally *tally)
{
    struct session *session = memory_zeroed(sizeof *session);
    session->plan = plan_of(seed);
    session->dice = seed + 1;
    session->history.plan = session->producer.plan = &session->plan;
    session->examiner = (struct examiner){.history = &session->history,
                                          .judge = judge_new(&session->plan),
                                          .tally = tally,
                                          .dice = ~seed};
    use_disk(session, disk_new(seed << 32));
    trace_cut(0);
    return session;
}

void session_free(struct session *session)
{
    disk_free(session->disk);
    judge_free(session->examiner.judge);
    producer_clear(&session->producer);
    vec_free(&session->examiner.seen);
    vec_free(&session->history.steps);
    vec_free(&session->outstanding);
    vec_free(&session->epochs);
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
    sent->request.serial =
        (struct serial){CLIENT, step + 1, MIN(history->settled + 1, session->last_change)};
    sent->request.epoch = session->epochs.items[step];
    producer_prepare(&session->producer, op, &sent->request, &session->dice);
    vec_push(&session->outstanding, sent);
    store_submit(session->producer.store, &sent->request);
}

/* The process ends: by the crash that has happened, or else by one now. */
static void end_process(struct session *session)
{
    struct tally *tally = session->examiner.tally;
    tally->io_errors += session->disk->fault.struck;
    tally->restarts++;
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

/* Whether the test has given a call reason to fail. */
static bool is_harmed(const struct session *session)
{
    return session->disk->dead || session->disk->fault.struck;
}

static bool try_start(struct session *session)
{
    struct error err = {0};
    log_line("start");
    if (driver_open(session->disk, &session->producer.store, &err) != 0) {
        log_line("%s", err.message);
        if (!is_harmed(session) && !(err.code == ERROR_NO_SPACE && session->history.hindered))
            trace_fail("I7: the store does not start");
        error_clear(&err);
        session->producer.store = NULL;
        return false;
    }
    session->examiner.created |= !session->disk->dead;
    return producer_greet(&session->producer, session->disk) && !session->disk->dead;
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
    bool failed = driver_close(session->producer.store, &err) != 0;
    session->producer.store = NULL;
    if (failed && !is_harmed(session) && !(err.code == ERROR_NO_SPACE && session->history.hindered))
        trace_fail("the store does not stop: %s", err.message);
    error_clear(&err);
    if (is_harmed(session))
        end_process(session);
    else if (!session->history.hindered)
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
    if (failure != NULL || session->disk->dead || session->answer_was_open) {
        end_process(session);
        session_start(session);
    }
}

void session_send(struct session *session, struct op op)
{
    vec_push(&session->history.steps, (struct step){.op = op});
    vec_push(&session->epochs, session->producer.epoch);
    session->examiner.tally->operations++;
    submit(session, session->history.steps.count - 1);
}

bool session_step(struct session *session)
{
    bool worked = false;
    unsigned first = dice_below(&session->dice, LANE_COUNT);
    session->stepping = true;
    for (unsigned i = 0; i < LANE_COUNT && !worked; i++) {
        enum store_lane lane = (first + i) % LANE_COUNT;
        if (lane != LANE_BUILD || !session->builder_stalls)
            worked = store_step(session->producer.store, lane);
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
    while (open == 0 && !producer_greet(&session->producer, session->disk))
        restart_if_down(session);
}

void session_repeat(struct session *session)
{
    if (session->last_change > 0)
        submit(session, session->last_change - 1);
    session_wait(session, 0);
}
