#include "client/ctl/dataset_progress.h"

#include "client/ctl/output.h"
#include "client/ctl/reply.h"

#include <inttypes.h>

#define SPANS_SUFFIX "_spans"

enum {
    MOST_LINES = 5,
    MOST_NAMES = 3,
    NAME_COLUMNS = 60,
};

struct entry {
    const char *name;
    uint64_t id, committed;
};

struct entries {
    struct entry *items;
    size_t count, capacity;
};

/* The daemon writes these itself, so they only repeat their ragged dataset. */
static bool is_spans(const json_t *datasets, const char *name)
{
    size_t length = strlen(name);
    size_t stem = length - MIN(length, strlen(SPANS_SUFFIX));
    const json_t *ragged = json_object_getn(datasets, name, stem);
    return strcmp(name + stem, SPANS_SUFFIX) == 0 &&
           json_is_string(json_object_get(ragged, "rows")) && !reply_is_whole(ragged);
}

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    if (a->committed != b->committed)
        return a->committed < b->committed ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

static struct entries sorted_entries(const json_t *status)
{
    struct entries entries = {0};
    json_t *datasets = json_object_get(status, "datasets");
    const char *name = NULL;
    json_t *dataset = NULL;
    json_object_foreach (datasets, name, dataset)
        if (!reply_is_whole(dataset) && !is_spans(datasets, name))
            vec_push(&entries, (struct entry){name, reply_count(dataset, "id"),
                                              reply_count(dataset, "committed")});
    if (entries.count > 0)
        qsort(entries.items, entries.count, sizeof *entries.items, compare_entries);
    return entries;
}

static char *describe(const json_t *status, const struct entry *entries, size_t count)
{
    struct buffer line = {0};
    buffer_printf(&line, "%" PRIu64, entries[0].committed);
    if (entries[count - 1].committed != entries[0].committed)
        buffer_printf(&line, " to %" PRIu64, entries[count - 1].committed);
    if (json_is_integer(json_object_get(status, "total")))
        buffer_printf(&line, " of %" PRIu64, reply_count(status, "total"));
    for (size_t i = 0; i < MIN(count, MOST_NAMES); i++) {
        char *name = output_fit(entries[i].name, NAME_COLUMNS);
        buffer_printf(&line, "%s%s", i == 0 ? " in " : ", ", name);
        free(name);
    }
    if (count > MOST_NAMES)
        buffer_printf(&line, " and %zu more", count - MOST_NAMES);
    return line.items;
}

void dataset_progress_add(const json_t *status, struct lines *lines)
{
    struct entries entries = sorted_entries(status);
    bool differ = entries.count > 0 &&
                  entries.items[entries.count - 1].committed != reply_count(status, "committed");
    /* A line has the datasets with one count, but the last has all that are left. */
    for (size_t first = 0, line = 1; differ && first < entries.count; line++) {
        size_t stop = first + 1;
        while (stop < entries.count && (line == MOST_LINES || entries.items[stop].committed ==
                                                                  entries.items[first].committed))
            stop++;
        vec_push(lines, describe(status, entries.items + first, stop - first));
        first = stop;
    }
    vec_free(&entries);
}

bool dataset_progress_differs(const json_t *status, const json_t *before)
{
    const json_t *earlier = json_object_get(before, "datasets");
    const char *name = NULL;
    json_t *dataset = NULL;
    json_object_foreach (json_object_get(status, "datasets"), name, dataset)
        if (!reply_is_whole(dataset) &&
            reply_count(dataset, "committed") !=
                reply_count(json_object_get(earlier, name), "committed"))
            return true;
    return false;
}
