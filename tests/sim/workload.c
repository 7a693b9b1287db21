#include "tests/sim/workload.h"

#include "daemon/store/line.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"
#include "tests/sim/trouble.h"

enum {
    SPELLS = 8, /* in a workload, each with its own trouble */
    WINDOW = 4, /* the most operations that are open at once */
};

static enum op_kind pick_kind(uint64_t *dice)
{
    static const unsigned weights[] = {
#define X(kind, name, weight) weight,
        OP_TABLE(X)
#undef X
    };
    for (;;) {
        enum op_kind kind = dice_below(dice, COUNT_OF(weights));
        if (dice_below(dice, weights[OP_PUT]) < weights[kind])
            return kind;
    }
}

static uint32_t new_seed(const struct session *session)
{
    return FIRST_SEED + (uint32_t)session->history.steps.count;
}

static struct op replacement(const struct session *session, unsigned chunk, uint32_t datasets)
{
    return (struct op){
        .kind = OP_REPLACE, .chunk = chunk, .datasets = datasets, .seed = new_seed(session)};
}

/* Mostly one that the run has. */
static unsigned pick_chunk(struct session *session, const struct view *view)
{
    bool anywhere = dice_one_in(&session->dice, 10);
    return dice_below(&session->dice,
                      anywhere ? session->plan.chunks : view_limit(view, &session->plan));
}

/* Often the longest, and sometimes one that would cut a chunk off. */
static unsigned pick_total(struct session *session, const struct view *view)
{
    unsigned most = session->plan.chunks;
    unsigned least = MAX(view_end(view), 2) - 1;
    return dice_one_in(&session->dice, 3) ? most
                                          : least + dice_below(&session->dice, most - least + 1);
}

static struct op first_definition(struct session *session)
{
    uint64_t *dice = &session->dice;
    unsigned most = session->plan.chunks;
    return (struct op){.kind = OP_DEFINE,
                       .datasets = LATE - 1 + dice_below(dice, 2) * LATE,
                       .total = dice_one_in(dice, 2) ? most : most - dice_below(dice, most / 2)};
}

/* A seed never comes twice, but to send what is already there. */
static struct op pick_op(struct session *session, const struct view *view)
{
    uint64_t *dice = &session->dice;
    struct op op = {.kind = pick_kind(dice),
                    .chunk = pick_chunk(session, view),
                    .datasets = view->defined,
                    .seed = new_seed(session)};
    if (view->defined == 0)
        return first_definition(session);
    if (op.kind == OP_DEFINE || op.kind == OP_DELETE)
        return (struct op){.kind = view->defined & LATE ? OP_DELETE : OP_DEFINE,
                           .datasets = LATE,
                           .total = view->total};
    if (op.kind == OP_RESIZE)
        op.total = pick_total(session, view);
    if (op.kind == OP_ROLLBACK_SOME)
        op.datasets = 1 + dice_below(dice, view->defined);
    if (op.kind == OP_APPEND &&
        (!session->plan.grows || history_highest_end(&session->history) >= session->plan.chunks))
        op.kind = OP_PUT;
    if (op.kind == OP_PUT && view_is_complete(view, op.chunk))
        op.chunk = pick_chunk(session, view);
    if (op.kind == OP_PUT && view->chunks[1][op.chunk] != 0 && dice_one_in(dice, 2))
        op.seed = MAX(view->chunks[1][op.chunk], FIRST_SEED);
    if (op.kind <= OP_REPLACE && dice_one_in(dice, 5))
        op.datasets = 1U << dice_below(dice, view->defined & LATE ? DATASETS : DATASETS - 1);
    if (op.kind == OP_ATTRIBUTE) {
        op.chunk %= OWNERS;
        if (view->attributes[op.chunk] != 0 && dice_one_in(dice, 2))
            op.seed = dice_one_in(dice, 2) ? 0 : view->attributes[op.chunk];
    }
    return op;
}

static void send_and_go_on(struct session *session, struct op op)
{
    uint64_t *dice = &session->dice;
    session_send(session, op);
    /* A commit that was on its way is stale, unless the change before it is rejected. */
    if (op.kind >= OP_ROLLBACK_SOME && op.kind <= OP_UNDO && dice_one_in(dice, 3))
        session_send(session, replacement(session, op.chunk, op.datasets));
    /* A producer learns the new epoch and datasets before it goes on. */
    if (op.kind >= OP_DEFINE && op.kind <= OP_OVERWRITE)
        session_wait(session, 0);
    if (dice_one_in(dice, 12))
        session_repeat(session);
    session_wait(session, dice_below(dice, WINDOW));
    for (unsigned steps = dice_below(dice, 5); steps > 0; steps--)
        (void)session_step(session);
}

/* As `verify --drop-bad` does, while a producer may replace the chunk. */
static void drop_unless_replaced(struct session *session, struct op op)
{
    session_wait(session, 0);
    op.commit = session->producer.commit;
    op.seed = session->history.model.view.chunks[0][op.chunk];
    if (dice_one_in(&session->dice, 2))
        session_send(session, replacement(session, op.chunk, op.datasets));
    send_and_go_on(session, op);
}

void workload_send(struct session *session, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        struct model model = history_expect(&session->history);
        struct op op = pick_op(session, &model.view);
        if (op.kind == OP_DROP_UNCHANGED)
            drop_unless_replaced(session, op);
        else
            send_and_go_on(session, op);
    }
    session_wait(session, 0);
}

/* Completes the run, and then declares the late dataset if it is not there. */
static void finish_run(struct session *session)
{
    session_wait(session, 0);
    struct view view = session->history.model.view;
    for (unsigned chunk = 0; chunk < view_limit(&view, &session->plan) && view.defined != 0;
         chunk++)
        if (!view_is_complete(&view, chunk))
            send_and_go_on(session, replacement(session, chunk, view.defined));
    if (view.defined != 0 && !(view.defined & LATE))
        send_and_go_on(session,
                       (struct op){.kind = OP_DEFINE, .datasets = LATE, .total = view.total});
    session_wait(session, 0);
}

/* One small commit at a time, while the file stays behind, so that the manifest carries many. */
static void trickle(struct session *session)
{
    uint64_t *dice = &session->dice;
    session_wait(session, 0);
    struct view view = session->history.model.view;
    session->builder_stalls = dice_one_in(dice, 2);
    for (unsigned count = dice_below(dice, 10); count > 0 && view.defined != 0; count--) {
        struct op op = replacement(session, pick_chunk(session, &view), view.defined);
        if (dice_one_in(dice, 2))
            op.datasets = 1U << dice_below(dice, DATASETS - 1);
        session_send(session, op);
        session_wait(session, 0);
    }
    session->builder_stalls = false;
}

/* Its header may need much room, for it leaves gaps in tiles that were full. */
static void roll_back(struct session *session)
{
    unsigned first = dice_below(&session->dice, session->plan.chunks);
    session_send(session, (struct op){.kind = OP_ROLLBACK, .chunk = first});
    session_wait(session, 0);
}

/* A producer that vanishes in mid-chunk. */
static void abandon_upload(struct session *session)
{
    struct op op = replacement(session, 0, session->history.model.view.defined);
    struct request request = {0};
    log_line("an upload is abandoned");
    producer_prepare(&session->producer, op, &request, &session->dice);
    upload_discard(request.upload);
    request.upload = NULL;
    request_clear(&request);
}

/* A reader has the superblock that it found, and reads all else from the file as it is now. */
struct reader {
    char superblock[48];
    struct view view;
};

static struct view look(struct session *session, const struct reader *reader)
{
    struct content file = content_copy(&disk_find(session->disk, DISK_STORE)->seen);
    content_write(&file, reader->superblock, sizeof reader->superblock, 0);
    struct view view;
    struct error err = {0};
    if (judge_file(session->examiner.judge, &file, &view, &err) != 0)
        trace_fail("I1: for a reader with an old header: %s", err.message);
    content_free(&file);
    return view;
}

/* A reader lives through stops and kills of the store, but not through a power cut. */
static void tend_reader(struct session *session, struct reader *reader)
{
    struct disk *disk = session->disk;
    if (disk->has_reader) {
        struct view now = look(session, reader);
        if (memcmp(&now, &reader->view, sizeof now) != 0)
            trace_fail("I1: the file has changed under a reader");
        disk->has_reader = dice_one_in(&session->dice, 2);
    } else if (dice_one_in(&session->dice, 4)) {
        disk->has_reader = true;
        content_read(&disk_find(disk, DISK_STORE)->seen, reader->superblock,
                     sizeof reader->superblock, 0);
        reader->view = look(session, reader);
    }
    log_line("there is %s reader", disk->has_reader ? "a" : "no");
}

static void brew_trouble(struct session *session)
{
    uint64_t *dice = &session->dice;
    struct disk *disk = session->disk;
    struct history *history = &session->history;
    switch (dice_below(dice, 12)) {
    case 0:
    case 1:
        log_line("trouble: a crash");
        session->crash_in = 1 + dice_below(dice, 40);
        break;
    case 2:
    case 3:
    case 4:
        trouble_fail_changes(disk, dice);
        history->reads_fail = (disk->fault.calls & CALL_READ) != 0;
        break;
    case 5:
        trouble_fail_reads(disk, dice);
        history->reads_fail = true;
        break;
    case 6:
        trouble_fail_writes_for_space(disk, dice);
        history->short_of_space = true;
        break;
    case 7:
    case 8:
    case 9:
        trouble_fill(disk, dice);
        history->short_of_space = true;
        if (dice_one_in(dice, 2))
            session->crash_in = 1 + dice_below(dice, 40);
        break;
    default:
        break;
    }
    /* These go with any other. */
    if (dice_one_in(dice, 3))
        trouble_slow_down(disk, dice);
    disk->short_calls = dice_one_in(dice, 6);
    disk->probe_fails = dice_one_in(dice, 5);
    disk->like_smb = dice_one_in(dice, 4);
    disk->displaces_owner = dice_one_in(dice, 6);
    log_line("calls are %s, and probes %s; renames take %s; starts displace %s",
             disk->short_calls ? "short" : "whole", disk->probe_fails ? "fail" : "work",
             disk->like_smb ? "two steps" : "one step",
             disk->displaces_owner ? "an owner" : "nobody");
}

static void run_spell(struct session *session)
{
    uint64_t *dice = &session->dice;
    brew_trouble(session);
    if (session->producer.store == NULL)
        session_start(session);
    if (dice_one_in(dice, 2))
        session_repeat(session);
    if (dice_one_in(dice, 6))
        abandon_upload(session);
    if (dice_one_in(dice, session->plan.chunks == MOST_CHUNKS ? 4 : 12))
        finish_run(session);
    if (dice_one_in(dice, 16))
        session_append_to_manifest(session);
    if (dice_one_in(dice, 8)) {
        log_line("another program touches the manifest, which must not stop the store");
        disk_touch(session->disk, DISK_MANIFEST);
    }
    if (dice_one_in(dice, 3))
        trickle(session);
    workload_send(session, 2 + dice_below(dice, 7));
    if (session->history.short_of_space && dice_one_in(dice, 4))
        roll_back(session);
    if (dice_one_in(dice, 5))
        session_stop(session);
    else if (dice_one_in(dice, 6))
        session_kill(session);
    session_end_trouble(session);
}

/* An empty store differs between the versions in nothing but that number. */
static void begin_in_format_1(struct session *session)
{
    log_line("the store is of format version 1");
    session_start(session);
    session_stop(session);
    const struct content *manifest = &disk_find(session->disk, DISK_MANIFEST)->seen;
    char *text = memory_zeroed(manifest->length + 1);
    content_read(manifest, text, manifest->length, 0);
    strstr(text, "\"version\":2")[strlen("\"version\":")] = '1';
    size_t size = (size_t)(strstr(text, LINE_SUM_KEY) - text);
    char ending[LINE_ENDING_SIZE + 1];
    line_ending(text, size, ending);
    memcpy(text + size, ending, LINE_ENDING_SIZE);
    struct content older = {0};
    content_write(&older, text, manifest->length, 0);
    older.length = manifest->length;
    disk_set_content(session->disk, DISK_MANIFEST, older);
    free(text);
}

void workload_run(struct session *session)
{
    struct reader reader = {0};
    session->disk->cannot_reserve = dice_one_in(&session->dice, 8);
    log_line("the disk %s reserve space", session->disk->cannot_reserve ? "cannot" : "can");
    if (dice_one_in(&session->dice, 4))
        begin_in_format_1(session);
    for (unsigned spell = 0; spell < SPELLS; spell++) {
        run_spell(session);
        tend_reader(session, &reader);
    }
    do {
        if (session->producer.store == NULL)
            session_start(session);
        session_stop(session);
    } while (session->history.published < session->history.steps.count);
    tend_reader(session, &reader);
    examine_crashes(&session->examiner, session->disk);
}
