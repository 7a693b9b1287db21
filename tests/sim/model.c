#include "tests/sim/model.h"

#include "tests/sim/dice.h"

const char *op_name(enum op_kind kind)
{
    static const char *const names[] = {
#define X(kind, name, weight) name,
        OP_TABLE(X)
#undef X
    };
    return names[kind];
}

static struct kind kind_of(unsigned number, const char *name)
{
    static const struct kind layouts[] = {
        {.rows = 1, .width = 3, .shared = true},    /* many to a sector */
        {.rows = 1, .width = 5500, .shared = true}, /* a few to a tile */
        {.rows = 1, .width = 16500},
        {.rows = 3, .width = 1900, .shared = true},
        {.rows = 3, .width = 5500},
        {.rows = 0, .width = 2100, .shared = true}, /* crossing from tile to tile */
    };
    static const char *const codecs[] = {NULL, "gzip", "zstd"};
    _Static_assert(COUNT_OF(layouts) * COUNT_OF(codecs) == KINDS, "KINDS counts the pairs");
    struct kind kind = layouts[number % COUNT_OF(layouts)];
    kind.compression = codecs[number / COUNT_OF(layouts)];
    kind.name = name;
    return kind;
}

/* Consecutive seeds take the first dataset through every kind, fixed and then growing. */
struct plan plan_of(uint64_t seed)
{
    uint64_t dice = seed;
    struct plan plan = {.grows = (seed + seed / KINDS) % 2 == 1};
    plan.kinds[0] = kind_of((unsigned)(seed % KINDS), "first");
    plan.kinds[1] = kind_of(0, "index");
    plan.kinds[2] = kind_of(dice_below(&dice, KINDS), "group/late");
    return plan;
}

unsigned plan_rows(const struct plan *plan, unsigned dataset, unsigned chunk, uint32_t seed)
{
    unsigned rows = plan->kinds[dataset].rows;
    if (rows == 0)
        return seed % 6;
    return rows > 1 && !plan->grows && chunk == CHUNKS - 1 ? rows - 1 : rows;
}

unsigned plan_length(const struct plan *plan, unsigned dataset)
{
    return (CHUNKS - 1) * plan->kinds[dataset].rows + plan_rows(plan, dataset, CHUNKS - 1, 0);
}

const char *plan_owner_path(const struct plan *plan, unsigned owner)
{
    return owner == 0 ? "" : plan->kinds[0].name;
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
        for (unsigned chunk = end; chunk < CHUNKS; chunk++)
            if (view->chunks[dataset][chunk] != 0)
                end = chunk + 1;
    return end;
}

bool view_is_complete(const struct view *view, unsigned chunk)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        if ((view->defined >> dataset & 1) && view->chunks[dataset][chunk] == 0)
            return false;
    return view->defined != 0;
}

void view_describe(const struct view *view, struct buffer *text)
{
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        buffer_printf(text, "[");
        for (unsigned chunk = 0; chunk < CHUNKS && (view->defined >> dataset & 1); chunk++)
            buffer_printf(text, " %2u", view->chunks[dataset][chunk]);
        buffer_printf(text, "] ");
    }
    buffer_printf(text, "attributes %u %u, whole %u\n", view->attributes[0], view->attributes[1],
                  view->whole);
}

static enum error_code put(struct model *model, const struct plan *plan, struct op op)
{
    bool settled = op.kind == OP_PUT && view_is_complete(&model->view, op.chunk);
    for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
        if (!(op.datasets >> dataset & 1))
            continue;
        uint32_t seed = plan_rows(plan, dataset, op.chunk, op.seed) == 0 ? NO_ROWS : op.seed;
        if (settled && model->view.chunks[dataset][op.chunk] != seed)
            return ERROR_CONFLICT;
        model->view.chunks[dataset][op.chunk] = seed;
        model->shelved[dataset][op.chunk].shelf = 0;
    }
    return ERROR_NONE;
}

static void drop(struct model *model, unsigned dataset, unsigned chunk)
{
    model->view.chunks[dataset][chunk] = 0;
    model->shelved[dataset][chunk].shelf = 0;
}

static void rollback(struct model *model, unsigned first)
{
    if (view_end(&model->view) <= first)
        return;
    model->shelves++;
    for (unsigned dataset = 0; dataset < DATASETS; dataset++)
        for (unsigned chunk = first; chunk < CHUNKS; chunk++)
            if (model->view.chunks[dataset][chunk] != 0) {
                model->shelved[dataset][chunk].seed = model->view.chunks[dataset][chunk];
                model->shelved[dataset][chunk].shelf = model->shelves;
                model->view.chunks[dataset][chunk] = 0;
            }
}

static enum error_code undo(struct model *model)
{
    if (model->shelves == 0)
        return ERROR_REFUSED;
    for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
        bool begun_again = false;
        for (unsigned dataset = 0; dataset < DATASETS; dataset++)
            begun_again |= model->view.chunks[dataset][chunk] != 0;
        for (unsigned dataset = 0; dataset < DATASETS; dataset++) {
            if (model->shelved[dataset][chunk].shelf != model->shelves)
                continue;
            if (!begun_again)
                model->view.chunks[dataset][chunk] = model->shelved[dataset][chunk].seed;
            model->shelved[dataset][chunk].shelf = 0;
        }
    }
    model->shelves--;
    return ERROR_NONE;
}

enum error_code model_apply(struct model *model, const struct plan *plan, struct op op,
                            unsigned *chunk)
{
    *chunk = op.chunk = op.kind == OP_APPEND ? view_end(&model->view) : op.chunk;
    switch (op.kind) {
    case OP_PUT:
    case OP_REPLACE:
    case OP_APPEND:
        return put(model, plan, op);
    case OP_DROP:
        for (unsigned dataset = 0; dataset < DATASETS; dataset++)
            drop(model, dataset, op.chunk);
        break;
    case OP_ATTRIBUTE:
        model->view.attributes[op.chunk] = op.seed;
        break;
    case OP_WHOLE:
        model->view.whole = op.seed;
        break;
    case OP_DEFINE:
        model->view.defined |= op.datasets;
        break;
    case OP_DELETE:
        model->view.defined &= ~(1U << (DATASETS - 1));
        for (unsigned each = 0; each < CHUNKS; each++)
            drop(model, DATASETS - 1, each);
        break;
    case OP_ROLLBACK:
        rollback(model, op.chunk);
        break;
    case OP_UNDO:
        return undo(model);
    case OP_TRIM:
        memset(model->shelved, 0, sizeof model->shelved);
        model->shelves = 0;
        break;
    case OP_OVERWRITE:
        *model = (struct model){0};
        break;
    case OP_FLUSH:
    case OP_VERIFY:
        break;
    }
    return ERROR_NONE;
}
