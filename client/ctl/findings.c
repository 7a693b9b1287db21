#include "client/ctl/findings.h"

#include "base/text.h"
#include "client/ctl/output.h"
#include "client/ctl/progress.h"
#include "client/ctl/reply.h"

/* Of a file with many datasets, only those with something wrong are all listed. */
#define DATASETS_SHOWN 10
#define NOTES_SHOWN 20
#define PROBLEMS_SHOWN 60

/* Leaves out the middle of a list of more than `limit` lines. */
static void print_list(const json_t *report, const char *key, const char *heading, size_t limit)
{
    const json_t *lines = json_object_get(report, key);
    size_t count = json_array_size(lines), hidden = count - MIN(count, limit);
    if (count > 0)
        output_line("%s:", heading);
    for (size_t i = 0; i < count; i++) {
        if (hidden > 0 && i == limit / 2) {
            output_line("  (%zu more, which --json lists)", hidden);
            i += hidden;
        }
        output_line("  - %s", json_string_value(json_array_get(lines, i)));
    }
}

static void add_rows(struct buffer *line, const json_t *report, const char *key,
                     const char *dataset, const char *label)
{
    char *rows = reply_ranges(json_object_get(report, key), dataset);
    if (rows != NULL)
        buffer_printf(line, "; %s: %s", label, rows);
    free(rows);
}

static void print_datasets(const json_t *report)
{
    json_t *datasets = json_object_get(report, "datasets");
    if (json_object_size(datasets) > 0)
        output_line("Datasets:");
    size_t whole = 0, unread = 0;
    const char *path;
    const json_t *counts;
    json_object_foreach (datasets, path, counts) {
        struct buffer details = {0};
        add_rows(&details, report, "lost_rows", path, "lost");
        add_rows(&details, report, "unwritten_rows", path, "never written");
        add_rows(&details, report, "inferred_rows", path, "inferred");
        bool incomplete = details.count > 0;
        add_rows(&details, report, "unchecked_rows", path, "present, not read");
        json_int_t rows = json_integer_value(json_object_get(counts, "rows"));
        json_int_t intact = json_integer_value(json_object_get(counts, "intact"));
        incomplete |= details.count == 0 && intact < rows;
        size_t *kind = details.count > 0 ? &unread : &whole;
        if (incomplete || (*kind)++ < DATASETS_SHOWN)
            output_line("  %s: %lld of %lld row%s intact%s", path, intact, rows,
                        output_plural((uint64_t)rows), details.count > 0 ? details.items : "");
        vec_free(&details);
    }
    if (whole > DATASETS_SHOWN)
        output_line("  and %zu more, whose rows are all intact", whole - DATASETS_SHOWN);
    if (unread > DATASETS_SHOWN)
        output_line("  and %zu more with rows that are present, not read", unread - DATASETS_SHOWN);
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
        print_list(report, "problems", "Problems", PROBLEMS_SHOWN);
        print_datasets(report);
        print_list(report, "fixes", fixes, PROBLEMS_SHOWN);
        print_list(report, "notes", "Notes", NOTES_SHOWN);
        if (next != NULL)
            output_line("Next: %s", next);
    }
    json_decref(report);
}

static void show_scan(void *progress, uint64_t done, uint64_t total)
{
    progress_show(progress, done, total);
}

void findings_begin_bar(struct rescue_options *options)
{
    options->show_scan = show_scan;
    options->context = progress_new();
}

void findings_end_bar(struct rescue_options *options)
{
    progress_end(options->context);
    free(options->context);
}
