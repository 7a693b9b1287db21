#include "client/ctl/findings.h"

#include "client/ctl/output.h"
#include "daemon/catalog/ranges.h"
#include "proto/text.h"

/* Of a file with many datasets, only those with something to tell are all listed. */
#define WHOLE_DATASETS_SHOWN 10

static void print_list(const json_t *report, const char *key, const char *heading)
{
    size_t i;
    const json_t *line;
    json_array_foreach (json_object_get(report, key), i, line) {
        if (i == 0)
            output_line("%s:", heading);
        output_line("  - %s", json_string_value(line));
    }
}

static void add_rows(struct buffer *line, const json_t *report, const char *key,
                     const char *dataset, const char *label)
{
    struct ranges rows = {0};
    if (ranges_from_json(json_object_get(json_object_get(report, key), dataset), &rows) &&
        rows.count > 0) {
        char *text = ranges_text(&rows);
        buffer_printf(line, "; %s: %s", label, text);
        free(text);
    }
    vec_free(&rows);
}

static void print_datasets(const json_t *report)
{
    json_t *datasets = json_object_get(report, "datasets");
    if (json_object_size(datasets) > 0)
        output_line("Datasets:");
    size_t whole = 0;
    const char *path;
    const json_t *counts;
    json_object_foreach (datasets, path, counts) {
        struct buffer details = {0};
        add_rows(&details, report, "lost_rows", path, "lost");
        add_rows(&details, report, "unwritten_rows", path, "never written");
        add_rows(&details, report, "inferred_rows", path, "inferred");
        add_rows(&details, report, "unchecked_rows", path, "present, not read");
        json_int_t rows = json_integer_value(json_object_get(counts, "rows"));
        json_int_t intact = json_integer_value(json_object_get(counts, "intact"));
        if (details.count > 0 || intact < rows || whole++ < WHOLE_DATASETS_SHOWN)
            output_line("  %s: %lld of %lld row%s intact%s", path, intact, rows,
                        output_plural((uint64_t)rows), details.count > 0 ? details.items : "");
        vec_free(&details);
    }
    if (whole > WHOLE_DATASETS_SHOWN)
        output_line("  and %zu more, whose rows are all intact", whole - WHOLE_DATASETS_SHOWN);
}

void findings_print(const struct invocation *call, json_t *report, const char *verdict,
                    const char *fixes)
{
    const char *path = call->operands.items[0];
    const char *next = json_string_value(json_object_get(report, "next"));
    if (call->json) {
        json_object_set_new(report, "file", text_json(path));
        output_json(report);
    } else {
        output_line("%s: %s", path, verdict);
        print_list(report, "problems", "Problems");
        print_datasets(report);
        print_list(report, "fixes", fixes);
        print_list(report, "notes", "Notes");
        if (next != NULL)
            output_line("Next: %s", next);
    }
    json_decref(report);
}
