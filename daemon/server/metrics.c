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

static void add_heading(struct buffer *out, const struct metric *metric)
{
    buffer_printf(out, "# HELP h5writerd_%s %s\n# TYPE h5writerd_%s %s\n", metric->name,
                  metric->help, metric->name, metric->type);
}

static void add_value(struct buffer *out, const json_t *value)
{
    buffer_printf(out, " %.16g\n", json_number_value(value));
}

static void add_histogram(struct buffer *out, const char *name, const json_t *histogram)
{
    const json_t *buckets = json_object_get(histogram, "buckets");
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *bucket = json_array_get(buckets, i);
        if (!json_is_number(json_array_get(bucket, 0)))
            continue;
        buffer_printf(out, "h5writerd_%s_bucket{le=\"%g\"}", name,
                      json_number_value(json_array_get(bucket, 0)));
        add_value(out, json_array_get(bucket, 1));
    }
    buffer_printf(out, "h5writerd_%s_bucket{le=\"+Inf\"}", name);
    add_value(out, json_object_get(histogram, "count"));
    buffer_printf(out, "h5writerd_%s_sum", name);
    add_value(out, json_object_get(histogram, "sum"));
    buffer_printf(out, "h5writerd_%s_count", name);
    add_value(out, json_object_get(histogram, "count"));
}

static void add_plain(struct buffer *out, const json_t *values, const struct metric *metrics,
                      size_t count)
{
    for (const struct metric *metric = metrics; metric < metrics + count; metric++) {
        const json_t *value = json_object_get(values, metric->key);
        if (json_is_object(value)) {
            add_heading(out, metric);
            add_histogram(out, metric->name, value);
        } else if (json_is_number(value)) {
            add_heading(out, metric);
            buffer_printf(out, "h5writerd_%s", metric->name);
            add_value(out, value);
        }
    }
}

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

static void add_labelled(struct buffer *out, const char *label, json_t *by_name,
                         const struct metric *metrics, size_t count)
{
    for (const struct metric *metric = metrics; metric < metrics + count; metric++) {
        if (json_object_size(by_name) > 0)
            add_heading(out, metric);
        const char *name = NULL;
        const json_t *values = NULL;
        json_object_foreach (by_name, name, values) {
            buffer_printf(out, "h5writerd_%s{%s=\"", metric->name, label);
            add_label_value(out, name);
            buffer_printf(out, "\"}");
            add_value(out, json_object_get(values, metric->key));
        }
    }
}

struct buffer metrics_format(const json_t *status, json_t *stats, uint64_t connections,
                             uint64_t turned_away)
{
    json_t *own = json_pack("{sI sI}", "connections", (json_int_t)connections, "turned_away",
                            (json_int_t)turned_away);
    struct buffer out = {0};
    add_plain(&out, status, status_metrics, COUNT_OF(status_metrics));
    add_plain(&out, own, server_metrics, COUNT_OF(server_metrics));
    add_plain(&out, json_object_get(stats, "store"), store_metrics, COUNT_OF(store_metrics));
    add_labelled(&out, "dataset", json_object_get(stats, "datasets"), dataset_metrics,
                 COUNT_OF(dataset_metrics));
    add_labelled(&out, "producer", json_object_get(stats, "producers"), producer_metrics,
                 COUNT_OF(producer_metrics));
    json_decref(own);
    return out;
}
