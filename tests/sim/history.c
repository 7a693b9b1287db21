#include "tests/sim/history.h"

#include "tests/sim/tally.h"

#include <inttypes.h>

/* Whether the step has a rejection that the model cannot foresee, but allows. */
static bool is_excused(const struct history *history, const struct step *step)
{
    if (step->code == ERROR_NO_SPACE && history->short_of_space) {
        tally_add(MET_REJECTION_FOR_SPACE);
        return true;
    }
    if (step->code == ERROR_CORRUPT && history->reads_fail) {
        tally_add(MET_REJECTION_FOR_READ);
        return true;
    }
    return step->code != ERROR_NONE && step->code == step->earlier_code;
}

/* Of the first dataset, if its chunks are single rows that share tiles of a chosen shape. */
static unsigned partly_filled_tiles(const struct plan *plan, const struct view *view)
{
    const struct kind *kind = &plan->kinds[0];
    if (kind->rows != 1 || kind->tile_rows == 0)
        return 0;
    unsigned bands = 0;
    for (unsigned first = 0; first < plan->chunks; first += kind->tile_rows) {
        unsigned rows = MIN(kind->tile_rows, plan->chunks - first);
        unsigned filled = 0;
        for (unsigned row = first; row < first + rows; row++)
            filled += view->chunks[0][row] != 0;
        bands += filled > 0 && filled < rows;
    }
    return bands * plan_columns(plan, 0);
}

static void tally_commit(const struct history *history, const struct step *step, unsigned chunk)
{
    const struct view *view = &history->model.view;
    if (step->code == ERROR_CONFLICT && !view_is_complete(view, chunk))
        tally_add(MET_PUT_ON_ONCE_COMPLETE);
    if (step->code == ERROR_STALE)
        tally_add(MET_REJECTION_AS_STALE);
    if (step->code != ERROR_NONE || !(step->op.datasets & 1))
        return;
    if (plan_columns(history->plan, 0) > 1)
        tally_add(MET_SEVERAL_COLUMNS);
    if (chunk >= MOST_CHUNKS / 2)
        tally_add(MET_LATE_IN_LONG_RUN);
    if (partly_filled_tiles(history->plan, view) > CACHED_BLOCKS)
        tally_add(MET_FULL_TILE_CACHE);
}

static void tally_change_of_run(const struct history *history, const struct step *step,
                                const struct model *before)
{
    const struct view *view = &history->model.view;
    if (step->op.kind == OP_RESIZE && step->changed && !history->plan->grows && view_end(view) > 0)
        tally_add(view->total > before->view.total ? MET_LENGTHENING : MET_SHORTENING);
    if (step->op.kind == OP_UNDO && step->changed && before->named[before->shelves] != 0)
        tally_add(MET_UNDO_OF_SOME);
    if (step->op.kind == OP_UNDO && !step->changed && before->shelves > 0)
        tally_add(MET_UNDO_PAST_THE_END);
}

static int settle(struct history *history, struct step *step, struct error *err)
{
    unsigned chunk = 0;
    enum error_code expected = step->code;
    if (!is_excused(history, step)) {
        struct model before = history->model;
        expected = model_apply(&history->model, history->plan, step->op, step->epoch, &chunk);
        step->changed = memcmp(&before, &history->model, sizeof before) != 0;
        if (step->changed)
            history->changed = history->settled + 1;
        if (step->op.kind <= OP_APPEND)
            tally_commit(history, step, chunk);
        tally_change_of_run(history, step, &before);
        if (step->op.kind == OP_DROP_UNCHANGED && step->op.seed >= FIRST_SEED)
            tally_add(step->changed ? MET_DROP_OF_UNCHANGED : MET_DROP_OF_REPLACED);
    }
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
    if (code == ERROR_NONE && steps[step].op.kind == OP_FLUSH)
        history->published = MAX(history->published, step + 1);
    for (; history->settled < history->steps.count; history->settled++) {
        if (steps[history->settled].outcome == OUTCOME_OPEN)
            break;
        if (settle(history, &steps[history->settled], err) != 0)
            return -1;
    }
    return 0;
}

struct search {
    const struct view *view;
    size_t least;
    bool losses;
};

static bool matches(const struct search *search, const struct view *held, size_t position)
{
    if (position < search->least)
        return false;
    return search->losses ? view_is_part_of(search->view, held)
                          : memcmp(search->view, held, sizeof *held) == 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): only a few operations are open */
static size_t find_unsettled(const struct history *history, struct model model, size_t position,
                             const struct search *search)
{
    if (matches(search, &model.view, position))
        return position;
    if (position == history->steps.count)
        return SIZE_MAX;
    const struct step *step = &history->steps.items[position];
    size_t without = SIZE_MAX;
    if (step->outcome == OUTCOME_OPEN &&
        (history_is_hindered(history) || step->earlier_code != ERROR_NONE))
        without = find_unsettled(history, model, position + 1, search);
    unsigned chunk;
    if (step->outcome != OUTCOME_REJECTED)
        (void)model_apply(&model, history->plan, step->op, step->epoch, &chunk);
    size_t with = find_unsettled(history, model, position + 1, search);
    return MIN(with, without);
}

size_t history_find(const struct history *history, const struct view *view, size_t least,
                    bool losses)
{
    static const struct view empty;
    struct search search = {view, least, losses};
    for (size_t position = least; position < history->settled; position++)
        if (matches(&search, position > 0 ? &history->steps.items[position - 1].view : &empty,
                    position))
            return position;
    return find_unsettled(history, history->model, history->settled, &search);
}

unsigned history_highest_end(const struct history *history)
{
    unsigned end = view_end(&history->model.view);
    for (size_t i = history->settled; i < history->steps.count; i++) {
        struct op op = history->steps.items[i].op;
        if (op.kind == OP_APPEND)
            end++;
        else if (op.kind < OP_APPEND)
            end = MAX(end, op.chunk + 1);
    }
    return end;
}

struct model history_expect(const struct history *history)
{
    struct model model = history->model;
    unsigned chunk;
    for (size_t i = history->settled; i < history->steps.count; i++) {
        const struct step *step = &history->steps.items[i];
        if (step->outcome != OUTCOME_REJECTED)
            (void)model_apply(&model, history->plan, step->op, step->epoch, &chunk);
    }
    return model;
}
