#include "tests/sim/model.h"

#include <assert.h>

const char *op_name(enum op_kind kind)
{
    static const char *const names[] = {
#define X(kind, name, weight) name,
        OP_TABLE(X)
#undef X
    };
    return names[kind];
}

void elements_make(uint32_t *elements, size_t count, uint32_t seed, unsigned place)
{
    uint64_t noise = seed % 5 == 0 ? UINT32_MAX : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t mixed = (i + ((uint64_t)seed << 20)) * UINT64_C(0x9e3779b97f4a7c15);
        mixed = (mixed ^ mixed >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
        elements[i] = (uint32_t)((seed * 8 + place + (i / 64 << 16)) ^ (mixed >> 32 & noise));
    }
    if (count > 0)
        elements[0] = seed;
}

size_t elements_count(uint32_t seed)
{
    return seed % 3 == 0 ? 17000 : 5;
}

unsigned view_end(const struct view *view)
{
    unsigned end = 0;
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        for (unsigned chunk = end; chunk < MOST_CHUNKS; chunk++)
            if (view->chunks[dataset][chunk] != 0)
                end = chunk + 1;
    return end;
}

unsigned view_limit(const struct view *view, const struct plan *plan)
{
    return view->total != 0 ? view->total : plan->chunks;
}

bool view_is_complete(const struct view *view, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if ((view->defined >> dataset & 1) && view->chunks[dataset][chunk] == 0)
            return false;
    return view->defined != 0;
}

bool view_is_part_of(const struct view *view, const struct view *full)
{
    struct view kept = *full;
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        for (unsigned chunk = 0; chunk < MOST_CHUNKS; chunk++)
            if (view->chunks[dataset][chunk] == 0)
                kept.chunks[dataset][chunk] = 0;
    if (view->whole == LOST && full->whole != 0)
        kept.whole = LOST;
    return memcmp(view, &kept, sizeof kept) == 0;
}

void view_describe(const struct view *view, const struct plan *plan, struct buffer *text)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        buffer_printf(text, "[");
        for (unsigned chunk = 0; chunk < plan->chunks && (view->defined >> dataset & 1); chunk++)
            buffer_printf(text, " %2u", view->chunks[dataset][chunk]);
        buffer_printf(text, "] ");
    }
    buffer_printf(text, "total %u, attributes %u %u, whole %u\n", view->total, view->attributes[0],
                  view->attributes[1], view->whole);
}

static uint32_t seed_shown(const struct plan *plan, unsigned dataset, struct op op)
{
    return plan_rows(plan, dataset, op.chunk, op.seed) == 0 ? NO_ROWS : op.seed;
}

static bool conflicts(const struct model *model, const struct plan *plan, struct op op)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        uint32_t held = model->view.chunks[dataset][op.chunk];
        if ((op.datasets >> dataset & 1) && held != 0 && model->once_complete[dataset][op.chunk] &&
            held != seed_shown(plan, dataset, op))
            return true;
    }
    return false;
}

static enum error_code put(struct model *model, const struct plan *plan, struct op op)
{
    if (op.chunk >= view_limit(&model->view, plan))
        return ERROR_MISMATCH;
    if (op.kind == OP_PUT && conflicts(model, plan, op))
        return ERROR_CONFLICT;
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        if (!(op.datasets >> dataset & 1))
            continue;
        if (model->view.chunks[dataset][op.chunk] == 0) {
            model->once_complete[dataset][op.chunk] = false;
            model->of_earlier_pass[dataset][op.chunk] = false;
        }
        model->view.chunks[dataset][op.chunk] = seed_shown(plan, dataset, op);
        model->shelved[dataset][op.chunk].shelf = 0;
    }
    return ERROR_NONE;
}

static void drop(struct model *model, unsigned dataset, unsigned chunk)
{
    model->view.chunks[dataset][chunk] = 0;
    model->shelved[dataset][chunk].shelf = 0;
}

static void drop_everywhere(struct model *model, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        drop(model, dataset, chunk);
}

/* The damage is in dataset 0. */
static void drop_damaged(struct model *model, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if (dataset == 0 || !model->of_earlier_pass[dataset][chunk])
            drop(model, dataset, chunk);
}

static bool is_whole_on_a_shelf(const struct model *model, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if ((model->view.defined >> dataset & 1) &&
            model->shelved[dataset][chunk].shelf != model->shelved[0][chunk].shelf)
            return false;
    return model->shelved[0][chunk].shelf != 0;
}

static void end_pass(struct model *model)
{
    for (unsigned chunk = 0; chunk < MOST_CHUNKS; chunk++)
        if (view_is_complete(&model->view, chunk) || is_whole_on_a_shelf(model, chunk))
            for (unsigned dataset = 0; dataset < DATASETS; dataset++)
                model->of_earlier_pass[dataset][chunk] |= model->view.defined >> dataset & 1;
}

static void define(struct model *model, const struct plan *plan, struct op op)
{
    if ((op.datasets & ~model->view.defined) == 0)
        return;
    end_pass(model);
    model->view.defined |= op.datasets;
    if (!plan->grows)
        model->view.total = op.total;
}

static void delete_late(struct model *model)
{
    model->view.defined &= ~(uint32_t)LATE;
    for (unsigned chunk = 0; chunk < MOST_CHUNKS; chunk++)
        drop(model, DATASETS - 1, chunk);
    for (unsigned shelf = 0; shelf < MOST_SHELVES; shelf++)
        model->named[shelf] &= (uint8_t)~LATE;
}

static bool concerns(uint32_t named, unsigned dataset)
{
    return named == 0 || (named >> dataset & 1);
}

static bool is_started_in(const struct view *view, uint32_t named, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if (concerns(named, dataset) && view->chunks[dataset][chunk] != 0)
            return true;
    return false;
}

static enum error_code rollback(struct model *model, const struct plan *plan, unsigned first,
                                uint32_t named)
{
    if (first > view_limit(&model->view, plan))
        return ERROR_MISMATCH;
    model->epoch++;
    bool takes_any = false;
    for (unsigned chunk = first; chunk < MOST_CHUNKS; chunk++)
        takes_any |= is_started_in(&model->view, named, chunk);
    if (!takes_any)
        return ERROR_NONE;
    if (named != 0)
        end_pass(model);
    model->shelves++;
    assert(model->shelves < MOST_SHELVES);
    model->named[model->shelves] = (uint8_t)named;
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        for (unsigned chunk = first; chunk < MOST_CHUNKS; chunk++)
            if (concerns(named, dataset) && model->view.chunks[dataset][chunk] != 0) {
                model->shelved[dataset][chunk].seed = model->view.chunks[dataset][chunk];
                model->shelved[dataset][chunk].shelf = model->shelves;
                model->view.chunks[dataset][chunk] = 0;
            }
    return ERROR_NONE;
}

static bool shelves_past_the_end(const struct model *model, const struct plan *plan)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        for (unsigned chunk = view_limit(&model->view, plan); chunk < MOST_CHUNKS; chunk++)
            if (model->shelved[dataset][chunk].shelf == model->shelves)
                return true;
    return false;
}

static enum error_code undo(struct model *model, const struct plan *plan)
{
    if (model->shelves == 0 || shelves_past_the_end(model, plan))
        return ERROR_REFUSED;
    for (unsigned chunk = 0; chunk < MOST_CHUNKS; chunk++) {
        bool begun_again = is_started_in(&model->view, model->named[model->shelves], chunk);
        for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
            if (model->shelved[dataset][chunk].shelf != model->shelves)
                continue;
            if (!begun_again)
                model->view.chunks[dataset][chunk] = model->shelved[dataset][chunk].seed;
            model->shelved[dataset][chunk].shelf = 0;
        }
    }
    model->shelves--;
    model->epoch++;
    return ERROR_NONE;
}

static enum error_code change(struct model *model, const struct plan *plan, struct op op)
{
    if ((op.kind == OP_DROP || op.kind == OP_DROP_UNCHANGED) &&
        op.chunk >= view_limit(&model->view, plan))
        return ERROR_MISMATCH;
    switch (op.kind) {
    case OP_PUT:
    case OP_REPLACE:
    case OP_APPEND:
        return put(model, plan, op);
    case OP_DROP:
        drop_everywhere(model, op.chunk);
        break;
    case OP_DROP_UNCHANGED:
        if (op.seed >= FIRST_SEED && model->view.chunks[0][op.chunk] == op.seed)
            drop_damaged(model, op.chunk);
        break;
    case OP_ATTRIBUTE:
        model->view.attributes[op.chunk] = op.seed;
        break;
    case OP_WHOLE:
        model->view.whole = op.seed;
        break;
    case OP_DEFINE:
        define(model, plan, op);
        break;
    case OP_DELETE:
        delete_late(model);
        break;
    case OP_RESIZE:
        if (op.total < view_end(&model->view))
            return ERROR_MISMATCH;
        model->view.total = op.total;
        break;
    case OP_ROLLBACK_SOME:
        return rollback(model, plan, op.chunk, op.datasets);
    case OP_ROLLBACK:
        return rollback(model, plan, op.chunk, 0);
    case OP_UNDO:
        return undo(model, plan);
    case OP_TRIM:
        memset(model->shelved, 0, sizeof model->shelved);
        model->shelves = 0;
        break;
    case OP_OVERWRITE:
        *model = (struct model){.epoch = model->epoch + 1};
        break;
    case OP_FLUSH:
    case OP_VERIFY:
        break;
    }
    return ERROR_NONE;
}

enum error_code model_apply(struct model *model, const struct plan *plan, struct op op,
                            uint64_t epoch, unsigned *chunk)
{
    *chunk = op.chunk = op.kind == OP_APPEND ? view_end(&model->view) : op.chunk;
    if (op.kind <= OP_APPEND && epoch != model->epoch)
        return ERROR_STALE;
    assert(op.chunk < plan->chunks);
    enum error_code code = change(model, plan, op);
    for (unsigned each = 0; each < plan->chunks; each++)
        for (unsigned dataset = 0; dataset < DATASETS; dataset++)
            if ((model->view.defined >> dataset & 1) && view_is_complete(&model->view, each))
                model->once_complete[dataset][each] = true;
    return code;
}
