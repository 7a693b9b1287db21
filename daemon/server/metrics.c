#include "daemon/server/metrics.h"

#include "base/text.h"

struct metric {
    const char *key, *name, *type, *help;
};

static const struct metric status_metrics[] = {
    {"total", "chunks_expected", "gauge", "Chunks in the run, if that is known."},
    {"committed", "chunks_committed", "gauge", "Chunks that every dataset has."},
    {"bytes", "stored_bytes", "gauge", "Array bytes in the file."},
    {"epoch", "epoch", "gauge", "Rises with each rollback, undo and overwrite."},
};

static const struct metric server_metrics[] = {
    {"connections", "connections", "gauge", "Clients that are connected."},
    {"turned_away", "turned_away_total", "counter", "Connections refused before the welcome."},
    {"open_files", "open_files", "gauge", "Files under the root that are open, either way."},
    {"failures", "file_failures_total", "counter", "Stores that were closed with an error."},
    {"stalled", "stalled", "gauge",
     "1 if the store did not answer in time, as when its disk hangs."},
};

static const struct metric writer_metrics[] = {
    {"commits", "h5py_commits_total", "counter", "Commits since the h5py program opened the file."},
    {"length", "h5py_length_bytes", "gauge", "The length of the file."},
    {"idle_seconds", "h5py_idle_seconds", "gauge", "Time since its last commit, or its open."},
};

static const struct metric store_metrics[] = {
    {"bytes", "committed_bytes_total", "counter", "Array bytes committed."},
    {"commits", "commits_total", "counter", "Commits made durable."},
    {"rejections", "rejections_total", "counter", "Commits rejected."},
    {"groups", "groups_total", "counter", "Groups of commits that shared their syncs."},
    {"publishes", "publishes_total", "counter", "Headers published."},
    {"dead_bytes", "dead_bytes", "gauge", "Space in the file that nothing needs any more."},
    {"unpublished", "unpublished_commits", "gauge", "Durable commits that readers cannot see yet."},
    {"sync_seconds", "sync_seconds", "histogram", "Time spent in syncs."},
    {"commit_seconds", "commit_seconds", "histogram", "Time from a commit to its durability."},
};

static const struct metric dataset_metrics[] = {
    {"bytes", "dataset_committed_bytes_total", "counter", "Array bytes committed."},
    {"commits", "dataset_commits_total", "counter", "Commits made durable."},
    {"rejections", "dataset_rejections_total", "counter", "Commits rejected."},
    {"commit_seconds", "dataset_commit_seconds_total", "counter", "Time that commits took."},
    {"stored_bytes", "dataset_stored_bytes", "gauge", "Array bytes in the file."},
};

static const struct metric producer_metrics[] = {
    {"bytes", "producer_committed_bytes_total", "counter", "Bytes committed, as they were sent."},
    {"commits", "producer_commits_total", "counter", "Commits acknowledged."},
    {"rejections", "producer_rejections_total", "counter", "Commits rejected."},
    {"commit_seconds", "producer_commit_seconds_total", "counter", "Time that commits took."},
    {"back_pressure_seconds", "producer_back_pressure_seconds_total", "counter",
     "Time for which the daemon had no room to read more."},
    {"connections", "producer_connections", "gauge", "Open connections."},
};

/* The format can escape a newline but no other control character, so a label holds those as the
 * text \xNN. A name's own \x becomes \x5cx, so that no two names share a label. */
static char *label_of(const char *name)
{
    struct buffer label = {0};
    buffer_add(&label, "", 0);
    while (*name != '\0') {
        size_t length = strcspn(name, "\\\n");
        char *plain = text_format("%.*s", (int)length, name);
        char *printable = text_printable(plain);
        name += length;
        buffer_printf(&label, "%s%.1s%s", printable, name,
                      strncmp(name, "\\x", 2) == 0 ? "x5c" : "");
        name += *name != '\0';
        free(printable);
        free(plain);
    }
    return label.items;
}

static void add_label_value(struct buffer *out, const char *name)
{
    char *label = label_of(name);
    for (const char *at = label; *at != '\0'; at++) {
        if (strchr("\\\"\n", *at) != NULL)
            buffer_add(out, "\\", 1);
        buffer_add(out, *at == '\n' ? "n" : at, 1);
    }
    free(label);
}

/* The text so far, and the metric and the source that are being added to it. */
struct page {
    struct buffer out;
    const struct metric *metric;
    bool has_heading;
    const char *file;
};

static void add_label(struct buffer *out, bool first, const char *label, const char *value)
{
    buffer_printf(out, "%s%s=\"", first ? "{" : ",", label);
    add_label_value(out, value);
    buffer_printf(out, "\"");
}

/* `label` is NULL for a sample that has none beside that of its file. */
static void add_sample(struct page *page, const char *suffix, const char *label, const char *name,
                       const json_t *value)
{
    const struct metric *metric = page->metric;
    if (!page->has_heading)
        buffer_printf(&page->out, "# HELP h5writerd_%s %s\n# TYPE h5writerd_%s %s\n", metric->name,
                      metric->help, metric->name, metric->type);
    page->has_heading = true;
    buffer_printf(&page->out, "h5writerd_%s%s", metric->name, suffix);
    if (page->file != NULL)
        add_label(&page->out, true, "file", page->file);
    if (label != NULL)
        add_label(&page->out, page->file == NULL, label, name);
    buffer_printf(&page->out, "%s %.16g\n", page->file != NULL || label != NULL ? "}" : "",
                  json_number_value(value));
}

static void add_histogram(struct page *page, const json_t *histogram)
{
    const json_t *buckets = json_object_get(histogram, "buckets");
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *bucket = json_array_get(buckets, i);
        char *bound = text_format("%g", json_number_value(json_array_get(bucket, 0)));
        add_sample(page, "_bucket", "le", bound, json_array_get(bucket, 1));
        free(bound);
    }
    add_sample(page, "_bucket", "le", "+Inf", json_object_get(histogram, "count"));
    add_sample(page, "_sum", NULL, NULL, json_object_get(histogram, "sum"));
    add_sample(page, "_count", NULL, NULL, json_object_get(histogram, "count"));
}

static void add_plain(struct page *page, const json_t *values)
{
    const json_t *value = json_object_get(values, page->metric->key);
    if (json_is_object(value))
        add_histogram(page, value);
    else if (json_is_number(value))
        add_sample(page, "", NULL, NULL, value);
}

static void add_labelled(struct page *page, const char *label, json_t *by_name)
{
    const char *name = NULL;
    const json_t *values = NULL;
    json_object_foreach (by_name, name, values)
        add_sample(page, "", label, name, json_object_get(values, page->metric->key));
}

static void add_status(struct page *page, const struct metrics_source *source)
{
    add_plain(page, source->status);
}

static void add_server(struct page *page, const struct metrics_source *source)
{
    add_plain(page, source->server);
}

static void add_writer(struct page *page, const struct metrics_source *source)
{
    add_plain(page, source->writer);
}

static void add_store(struct page *page, const struct metrics_source *source)
{
    add_plain(page, json_object_get(source->stats, "store"));
}

static void add_datasets(struct page *page, const struct metrics_source *source)
{
    add_labelled(page, "dataset", json_object_get(source->stats, "datasets"));
}

static void add_producers(struct page *page, const struct metrics_source *source)
{
    add_labelled(page, "producer", json_object_get(source->stats, "producers"));
}

static const struct family {
    const struct metric *metrics;
    size_t count;
    void (*add)(struct page *page, const struct metrics_source *source);
} families[] = {
    {status_metrics, COUNT_OF(status_metrics), add_status},
    {server_metrics, COUNT_OF(server_metrics), add_server},
    {store_metrics, COUNT_OF(store_metrics), add_store},
    {dataset_metrics, COUNT_OF(dataset_metrics), add_datasets},
    {producer_metrics, COUNT_OF(producer_metrics), add_producers},
    {writer_metrics, COUNT_OF(writer_metrics), add_writer},
};

/* The format wants all the samples of a metric together. */
struct buffer metrics_format(const struct metrics_source *sources, size_t count)
{
    struct page page = {0};
    for (const struct family *family = families; family < families + COUNT_OF(families); family++)
        for (size_t i = 0; i < family->count; i++) {
            page.metric = &family->metrics[i];
            page.has_heading = false;
            for (const struct metrics_source *source = sources; source < sources + count;
                 source++) {
                page.file = source->file;
                family->add(&page, source);
            }
        }
    return page.out;
}
