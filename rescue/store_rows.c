#include "rescue/store_rows.h"

#include "base/text.h"
#include "daemon/store/carried.h"
#include "daemon/store/check.h"
#include "rescue/report.h"

/* For all datasets together, so that a repair stays quick. */
#define READING_BUDGET (8 * MIB)

static struct ranges chunks_dropped(const struct dataset *dataset, const struct records *drops)
{
    struct ranges chunks = {0};
    vec_foreach (drop, drops)
        if (drop->kind == RECORD_DROP &&
            (drop->dataset == dataset->id ||
             (drop->dataset == ALL_DATASETS && dataset_has_chunks(dataset))))
            ranges_add_all(&chunks, &drop->ranges);
    return chunks;
}

static struct ranges rows_of(const struct dataset *dataset, const struct ranges *chunks)
{
    struct ranges rows = {0};
    vec_foreach (range, chunks) {
        const struct slot *slot;
        table_foreach (slot, chunk, &dataset->slots, range->start, range->stop)
            if (slot->shelf == 0)
                ranges_gather(&rows, slot_rows(slot));
    }
    ranges_merge(&rows);
    return rows;
}

/* Gives those of `chunks` that cannot be read or do not match their checksums. */
static struct ranges find_damaged(struct file *data, const struct dataset *dataset,
                                  const struct ranges *chunks)
{
    struct verdict verdict = {0};
    vec_foreach (range, chunks) {
        struct dataset *excerpt = dataset_excerpt(dataset, *range);
        check_chunks(data, excerpt, *range, &verdict);
        dataset_destroy(excerpt);
    }
    struct ranges damaged = ranges_copy(&verdict.bad);
    verdict_free(&verdict);
    return damaged;
}

/* `data` is NULL if the dataset is not to be read. */
static void report_one(struct file *data, const struct dataset *dataset, uint64_t length,
                       const struct records *drops, json_t *report)
{
    char *path = text_format("/%s", dataset->schema->name);
    struct ranges lost = chunks_dropped(dataset, drops);
    struct ranges sound = {0};
    if (data != NULL) {
        sound = paged_ranges_copy(&dataset->chunks);
        ranges_remove_all(&sound, &lost);
        struct ranges damaged = find_damaged(data, dataset, &sound);
        if (damaged.count > 0)
            report_hopeless(report, "%s has damaged chunks, which must be written again: %s.", path,
                            ranges_text(&damaged).text);
        ranges_remove_all(&sound, &damaged);
        ranges_add_all(&lost, &damaged);
        vec_free(&damaged);
    }
    struct ranges lost_rows = rows_of(dataset, &lost);
    struct ranges intact = rows_of(dataset, &sound);
    struct ranges unwritten = paged_ranges_gaps(&dataset->live_rows, (struct range){0, length});
    struct ranges unchecked = paged_ranges_copy(&dataset->live_rows);
    ranges_remove_all(&unchecked, &lost_rows);
    ranges_remove_all(&unchecked, &intact);
    report_dataset(report, path, length, ranges_size(&intact));
    report_rows(report, "lost_rows", path, &lost_rows);
    report_rows(report, "unwritten_rows", path, &unwritten);
    report_rows(report, "unchecked_rows", path, &unchecked);
    vec_free(&unchecked);
    vec_free(&unwritten);
    vec_free(&intact);
    vec_free(&lost_rows);
    vec_free(&sound);
    vec_free(&lost);
    free(path);
}

int store_rows_report(const char *path, const struct catalog *catalog, const struct records *drops,
                      bool read_all, json_t *report, struct error *err)
{
    struct file data = {0};
    int result = file_open(&data, io_system(), path, IO_DIRECT);
    if (result != 0)
        return file_error(path, "open it", result, err);
    carried_lay_over(&data, drops);
    uint64_t total = catalog_total(catalog);
    uint64_t budget = read_all ? UINT64_MAX : READING_BUDGET;
    bool read_everything = true;
    vec_foreach (each, &catalog->datasets) {
        const struct dataset *dataset = *each;
        bool reads = dataset->stored_bytes <= budget;
        budget -= reads ? dataset->stored_bytes : 0;
        read_everything = read_everything && reads;
        if (dataset->schema->value == NULL)
            report_one(reads ? &data : NULL, dataset, catalog_length(dataset, total), drops,
                       report);
    }
    if (!read_everything)
        report_advise_reading(report, path);
    file_close(&data);
    return 0;
}
