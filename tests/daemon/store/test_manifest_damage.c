/* I8: a manifest that is cut or flipped anywhere gives a correct store or a clear refusal. */
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"
#include "tests/sim/workload.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define PADDING_STEP 61 /* odd, so that every bit has its turn */

struct subject {
    struct session *session;
    char *manifest;
    size_t size;
    size_t shown; /* the position that the file shows */
    size_t refused, opened;
};

static void commit_unpublished(struct session *session, struct op op)
{
    session->builder_stalls = true;
    session_send(session, op);
    while (session->outstanding.count > 0)
        assert_true(session_step(session));
}

/* A short life with every kind of line. A kill comes before the last commits are published. */
static void make_subject(struct subject *subject, bool killed)
{
    static const struct op ops[] = {
        {.kind = OP_DEFINE, .datasets = 3, .total = 3},
        {.kind = OP_PUT, .chunk = 0, .datasets = 3, .seed = 16},
        {.kind = OP_PUT, .chunk = 1, .datasets = 3, .seed = 17},
        {.kind = OP_ATTRIBUTE, .seed = 19},
        {.kind = OP_REPLACE, .chunk = 0, .datasets = 3, .seed = 22},
        {.kind = OP_ROLLBACK, .chunk = 1},
        {.kind = OP_PUT, .chunk = 2, .datasets = 3, .seed = 23},
        {.kind = OP_ROLLBACK_SOME, .chunk = 2, .datasets = 1},
        {.kind = OP_RESIZE, .total = 4},
        {.kind = OP_FLUSH},
    };
    *subject = (struct subject){0};
    struct session *session = subject->session = session_new(36);
    session_start(session);
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        session_send(session, ops[i]);
        session_wait(session, 0);
    }
    commit_unpublished(session, (struct op){.kind = OP_PUT, .chunk = 3, .datasets = 3, .seed = 24});
    commit_unpublished(session, (struct op){.kind = OP_DROP, .chunk = 0});
    if (killed)
        session_kill(session);
    else
        session_stop(session);
    subject->shown = examine_file(&session->examiner, session->disk, 0, "undamaged");
    assert_int_equal(subject->shown < session->history.acknowledged, killed);
    const struct content *manifest = &disk_find(session->disk, DISK_MANIFEST)->seen;
    subject->size = manifest->length;
    subject->manifest = memory_resize(NULL, subject->size);
    content_read(manifest, subject->manifest, subject->size, 0);
}

static void check_refusal(const struct disk *disk, uint64_t file_hash, const struct error *err)
{
    if (err->code == ERROR_STORAGE || strstr(err->message, DISK_STORE) == NULL)
        trace_fail("the refusal is unclear: %s", err->message);
    if (content_hash(&disk_find(disk, DISK_STORE)->seen) != file_hash)
        trace_fail("the file has changed, despite the refusal: %s", err->message);
}

/* A cut between two lines leaves a manifest as it once was, so nothing can tell. */
static void start_with(struct subject *subject, size_t size, bool can_tell)
{
    struct session *session = subject->session;
    struct disk *disk = disk_after_kill(session->disk);
    disk_put(disk, DISK_MANIFEST, subject->manifest, size);
    uint64_t file_hash = content_hash(&disk_find(disk, DISK_STORE)->seen);
    size_t mark = trace_size();
    struct store *store;
    struct error err = {0};
    if (driver_open(disk, &store, &err) != 0) {
        check_refusal(disk, file_hash, &err);
        subject->refused++;
    } else {
        assert_int_equal(driver_close(disk, store, &err), 0);
        size_t kept = examine_file(&session->examiner, disk, subject->shown, "after the damage");
        if (kept < session->history.acknowledged && can_tell && trace_size() == mark)
            trace_fail("I8: a commit was dropped in silence");
        subject->opened++;
    }
    error_clear(&err);
    disk_free(disk);
}

/* Most of a killed daemon's manifest is padding, in which one space is as good as the next. */
static size_t step_from(const struct subject *subject, size_t at)
{
    bool deep_in_padding = at >= PADDING_STEP && at + 2 * PADDING_STEP < subject->size;
    for (size_t i = 0; deep_in_padding && i < 3 * PADDING_STEP; i++)
        deep_in_padding = subject->manifest[at - PADDING_STEP + i] == ' ';
    return deep_in_padding ? PADDING_STEP : thinning();
}

static void damage_every_byte(void (*damage)(struct subject *subject, size_t at))
{
    for (int killed = 0; killed < 2; killed++) {
        struct subject subject;
        make_subject(&subject, killed);
        for (size_t at = 0; at < subject.size; at += step_from(&subject, at)) {
            trace_cut(0);
            log_line("%.*s<<< here", (int)at, subject.manifest);
            damage(&subject, at);
        }
        print_message("after a %s, %zu bytes: %zu refusals, %zu correct stores\n",
                      killed ? "kill" : "clean stop", subject.size, subject.refused,
                      subject.opened);
        assert_true(subject.refused > 0 && subject.opened > 0);
        free(subject.manifest);
        session_free(subject.session);
    }
}

static void cut(struct subject *subject, size_t at)
{
    start_with(subject, at, at > 0 && subject->manifest[at - 1] != '\n');
}

static void flip(struct subject *subject, size_t at)
{
    unsigned char *byte = (unsigned char *)&subject->manifest[at];
    *byte ^= (unsigned char)(1U << at % 8);
    start_with(subject, subject->size, true);
    *byte ^= (unsigned char)(1U << at % 8);
}

static void no_cut_loses_what_the_file_showed(void **state)
{
    (void)state;
    damage_every_byte(cut);
}

static void no_flip_loses_what_the_file_showed(void **state)
{
    (void)state;
    damage_every_byte(flip);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_cut_loses_what_the_file_showed),
        cmocka_unit_test(no_flip_loses_what_the_file_showed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
