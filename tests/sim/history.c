#include "tests/sim/history.h"

#include <inttypes.h>

static bool waits_for_the_file(const struct history *history, enum op_kind kind)
{
    return kind == OP_FLUSH ||
           (!history->hindered && (kind == OP_ROLLBACK || kind == OP_UNDO || kind == OP_TRIM));
}

static int settle(struct history *history, struct step *step, struct error *err)
{
    unsigned chunk = 0;
    enum error_code expected = ERROR_NO_SPACE;
    if (step->code != ERROR_NO_SPACE || !history->hindered)
        expected = model_apply(&history->model, history->plan, step->op, &chunk);
    step->view = history->model.view;
    if (step->code != expected)
        return error_set(err, ERROR_MISMATCH, "I5: operation %zu got \"%s\", not \"%s\"",
                         history->settled, error_name(step->code), error_name(expected));
    if (expected == ERROR_NONE && step->op.kind <= OP_APPEND && step->chunk != chunk)
        return error_set(err, ERROR_MISMATCH, "I5: operation %zu went to chunk %" PRIu64 ", not %u",
                         history->settled, step->chunk, chunk);
    return 0;
}

int history_answer(struct history *history, size_t step, enum error_code code, uint64_t chunk,
                   struct error *err)
{
    struct step *steps = history->steps.items;
    steps[step].outcome = code == ERROR_NONE ? OUTCOME_DONE : OUTCOME_REJECTED;
    steps[step].code = code;
    steps[step].chunk = chunk;
    if (code == ERROR_NONE && steps[step].op.kind != OP_VERIFY)
        history->acknowledged = MAX(history->acknowledged, step + 1);
    if (code == ERROR_NONE && waits_for_the_file(history, steps[step].op.kind))
        history->published = MAX(history->published, step + 1);
    for (; history->settled < history->steps.count; history->settled++) {
        if (steps[history->settled].outcome == OUTCOME_OPEN)
            break;
        if (settle(history, &steps[history->settled], err) != 0)
            return -1;
    }
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): only a few operations are open */
static size_t find_unsettled(const struct history *history, struct model model, size_t position,
                             const struct view *view, size_t least)
{
    if (position >= least && memcmp(&model.view, view, sizeof *view) == 0)
        return position;
    if (position == history->steps.count)
        return SIZE_MAX;
    const struct step *step = &history->steps.items[position];
    size_t without = SIZE_MAX;
    if (step->outcome == OUTCOME_OPEN && history->hindered)
        without = find_unsettled(history, model, position + 1, view, least);
    unsigned chunk;
    if (step->outcome != OUTCOME_REJECTED)
        (void)model_apply(&model, history->plan, step->op, &chunk);
    size_t with = find_unsettled(history, model, position + 1, view, least);
    return MIN(with, without);
}

size_t history_find(const struct history *history, const struct view *view, size_t least)
{
    static const struct view empty;
    for (size_t position = least; position < history->settled; position++) {
        const struct view *then = position > 0 ? &history->steps.items[position - 1].view : &empty;
        if (memcmp(then, view, sizeof *view) == 0)
            return position;
    }
    return find_unsettled(history, history->model, history->settled, view, least);
}

struct model history_expect(const struct history *history)
{
    struct model model = history->model;
    unsigned chunk;
    for (size_t i = history->settled; i < history->steps.count; i++)
        if (history->steps.items[i].outcome != OUTCOME_REJECTED)
            (void)model_apply(&model, history->plan, history->steps.items[i].op, &chunk);
    return model;
}
