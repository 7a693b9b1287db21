#include "tests/sim/workload.h"

#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

enum {
    SPELLS = 8, /* in a workload, each with its own trouble */
    WINDOW = 4, /* the most operations that are open at once */
    LATE = 1 << (DATASETS - 1),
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

/* A seed never comes twice, but to send what is already there. */
static struct op pick_op(struct session *session, const struct view *view)
{
    uint64_t *dice = &session->dice;
    struct op op = {.kind = pick_kind(dice),
                    .chunk = dice_below(dice, CHUNKS),
                    .datasets = view->defined,
                    .seed = FIRST_SEED + (uint32_t)session->history.steps.count};
    if (view->defined == 0)
        return (struct op){.kind = OP_DEFINE, .datasets = LATE - 1 + dice_below(dice, 2) * LATE};
    if (op.kind == OP_DEFINE || op.kind == OP_DELETE)
        return (struct op){.kind = view->defined & LATE ? OP_DELETE : OP_DEFINE, .datasets = LATE};
    if (op.kind == OP_APPEND && (!session->plan.grows || view_end(view) + WINDOW > CHUNKS))
        op.kind = OP_PUT;
    if (op.kind == OP_PUT && view_is_complete(view, op.chunk))
        op.chunk = dice_below(dice, CHUNKS);
    if (op.kind == OP_PUT && view_is_complete(view, op.chunk) && dice_one_in(dice, 2))
        op.seed = MAX(view->chunks[1][op.chunk], FIRST_SEED);
    if (op.kind <= OP_REPLACE && dice_one_in(dice, 5))
        op.datasets = 1U << dice_below(dice, DATASETS - 1);
    if (op.kind == OP_ATTRIBUTE) {
        op.chunk %= OWNERS;
        if (view->attributes[op.chunk] != 0 && dice_one_in(dice, 2))
            op.seed = dice_one_in(dice, 2) ? 0 : view->attributes[op.chunk];
    }
    return op;
}

/* Nothing is sent behind what changes the epoch or the datasets. Nor behind a rejection, which is
 * not recorded, and might rightly go through if it were resent after a later change; a failed read
 * may cause one. */
static bool must_be_awaited(const struct session *session, struct model model, struct op op)
{
    unsigned chunk;
    return (session->disk->fault.calls & CALL_READ) ||
           (op.kind >= OP_DEFINE && op.kind <= OP_OVERWRITE) ||
           model_apply(&model, &session->plan, op, &chunk) != ERROR_NONE;
}

void workload_send(struct session *session, unsigned count)
{
    uint64_t *dice = &session->dice;
    for (unsigned i = 0; i < count; i++) {
        struct model model = history_expect(&session->history);
        struct op op = pick_op(session, &model.view);
        session_send(session, op);
        bool awaited = must_be_awaited(session, model, op);
        session_wait(session, awaited ? 0 : dice_below(dice, WINDOW));
        for (unsigned steps = dice_below(dice, 5); steps > 0; steps--)
            (void)session_step(session);
    }
    session_wait(session, 0);
}

/* A producer that vanishes in mid-chunk. */
static void abandon_upload(struct session *session)
{
    struct op op = {OP_REPLACE, 0, session->history.model.view.defined, UINT16_MAX};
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
    static const unsigned calls[] = {CALL_WRITE, CALL_SYNC, CALL_SYNC, CALL_ANY};
    uint64_t *dice = &session->dice;
    struct disk *disk = session->disk;
    switch (dice_below(dice, 6)) {
    case 0:
        log_line("trouble: a crash");
        session->crash_in = 1 + dice_below(dice, 40);
        break;
    case 1:
    case 2:
        log_line("trouble: EIO");
        disk->fault.calls = calls[dice_below(dice, COUNT_OF(calls))];
        disk->fault.countdown = 1 + dice_below(dice, disk->fault.calls == CALL_ANY ? 40 : 12);
        disk->fault.lasting = dice_one_in(dice, 2);
        session->history.hindered = disk->fault.calls == CALL_ANY;
        break;
    case 3:
        log_line("trouble: a full disk");
        disk->capacity = disk_used_blocks(disk) + dice_below(dice, 2) * dice_below(dice, 60);
        session->history.hindered = true;
        break;
    case 4:
        log_line("trouble: short reads and writes");
        disk->short_calls = true;
        break;
    default:
        break;
    }
}

static void end_trouble(struct session *session)
{
    session->crash_in = 0;
    session->disk->fault.calls = 0;
    session->disk->short_calls = false;
    session->disk->capacity = 64 * GIB / BLOCK;
    session->history.hindered = false;
}

static void run_spell(struct session *session)
{
    uint64_t *dice = &session->dice;
    brew_trouble(session);
    if (session->producer.store == NULL)
        session_start(session);
    if (dice_one_in(dice, 3))
        session_repeat(session);
    if (dice_one_in(dice, 6))
        abandon_upload(session);
    workload_send(session, 2 + dice_below(dice, 7));
    if (dice_one_in(dice, 5))
        session_stop(session);
    else if (dice_one_in(dice, 8))
        session_kill(session);
    end_trouble(session);
}

void workload_run(struct session *session)
{
    struct reader reader = {0};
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
