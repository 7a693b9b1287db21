#include "base/text.h"
#include "client/ctl/listing.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

#include <inttypes.h>

static double real_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void add_seconds(struct listing *listing, double seconds)
{
    if (seconds == 0)
        listing_add(listing, "-");
    else if (seconds < 1)
        listing_add(listing, "%.2f ms", seconds * 1000);
    else
        listing_add(listing, "%.2f s", seconds);
}

static void add_mean(struct listing *listing, double sum, uint64_t count)
{
    add_seconds(listing, count > 0 ? sum / (double)count : 0);
}

/* Sets the columns from their headings, which are ended by NULL. */
static struct listing *listing_of(const char *const *headings)
{
    size_t columns = 0;
    while (headings[columns] != NULL)
        columns++;
    struct listing *listing = listing_new(columns, 1);
    for (size_t i = 0; i < columns; i++)
        listing_add(listing, "%s", headings[i]);
    putchar('\n');
    return listing;
}

/* The upper bound of the bucket that holds the quantile. */
static double quantile(const json_t *histogram, double fraction)
{
    const json_t *buckets = json_object_get(histogram, "buckets");
    double longest = real_at(histogram, "max");
    for (size_t i = 0; i < json_array_size(buckets); i++) {
        const json_t *bound = json_array_get(json_array_get(buckets, i), 0);
        double count = json_number_value(json_array_get(json_array_get(buckets, i), 1));
        if (json_is_number(bound) && count >= fraction * real_at(histogram, "count"))
            return MIN(json_number_value(bound), longest);
    }
    return longest;
}

static void add_latency(struct listing *listing, const char *name, const json_t *histogram)
{
    listing_add(listing, "%s", name);
    listing_add(listing, "%" PRIu64, reply_count(histogram, "count"));
    add_mean(listing, real_at(histogram, "sum"), reply_count(histogram, "count"));
    add_seconds(listing, quantile(histogram, 0.5));
    add_seconds(listing, quantile(histogram, 0.99));
    add_seconds(listing, real_at(histogram, "max"));
}

static void print_traffic(const json_t *store)
{
    output_line("Since the daemon started: %s received; commits %" PRIu64 ", groups %" PRIu64
                ", rejections %" PRIu64 ", publishes %" PRIu64,
                text_size(reply_count(store, "bytes")).text, reply_count(store, "commits"),
                reply_count(store, "groups"), reply_count(store, "rejections"),
                reply_count(store, "publishes"));
    struct listing *listing = listing_of(
        (const char *[]){"LATENCY", "COUNT", "MEAN", "50% WITHIN", "99% WITHIN", "MAX", NULL});
    add_latency(listing, "commit", json_object_get(store, "commit_seconds"));
    add_latency(listing, "sync", json_object_get(store, "sync_seconds"));
    listing_print(listing);
}

static void add_traffic(struct listing *listing, const json_t *counts)
{
    listing_add(listing, "%s", text_size(reply_count(counts, "bytes")).text);
    listing_add(listing, "%" PRIu64, reply_count(counts, "commits"));
    listing_add(listing, "%" PRIu64, reply_count(counts, "rejections"));
    add_mean(listing, real_at(counts, "commit_seconds"), reply_count(counts, "commits"));
}

/* An earlier daemon gives only the stored bytes. */
static void add_stored(struct listing *listing, const json_t *counts)
{
    uint64_t plain = reply_count(counts, "plain_bytes");
    uint64_t stored = reply_count(counts, "stored_bytes");
    if (json_is_integer(json_object_get(counts, "chunks")))
        listing_add(listing, "%" PRIu64, reply_count(counts, "chunks"));
    else
        listing_add(listing, "-");
    listing_add(listing, "%s", plain > 0 ? text_size(plain).text : "-");
    listing_add(listing, "%s", stored > 0 ? text_size(stored).text : "-");
    if (plain > 0 && stored > 0)
        listing_add(listing, "%.2f", (double)plain / (double)stored);
    else
        listing_add(listing, "-");
}

static void print_datasets(json_t *datasets, bool with_traffic)
{
    if (json_object_size(datasets) == 0)
        return;
    struct listing *listing = listing_of(
        with_traffic ? (const char *[]){"DATASET", "BYTES", "COMMITS", "REJECTED", "LATENCY",
                                        "CHUNKS", "PLAIN", "STORED", "RATIO", NULL}
                     : (const char *[]){"DATASET", "CHUNKS", "PLAIN", "STORED", "RATIO", NULL});
    const char *name = NULL;
    json_t *counts = NULL;
    json_object_foreach (datasets, name, counts) {
        listing_add(listing, "%s", name);
        if (with_traffic)
            add_traffic(listing, counts);
        add_stored(listing, counts);
    }
    listing_print(listing);
}

static void print_producers(json_t *producers)
{
    if (json_object_size(producers) == 0)
        return;
    struct listing *listing = listing_of((const char *[]){
        "PRODUCER", "BYTES", "COMMITS", "REJECTED", "LATENCY", "HELD BACK", "CONNECTIONS", NULL});
    const char *name = NULL;
    json_t *counts = NULL;
    json_object_foreach (producers, name, counts) {
        listing_add(listing, "%s", name);
        add_traffic(listing, counts);
        add_seconds(listing, real_at(counts, "back_pressure_seconds"));
        listing_add(listing, "%" PRIu64, reply_count(counts, "connections"));
    }
    listing_print(listing);
}

static void print_totals(const json_t *stats)
{
    const json_t *store = json_object_get(stats, "store");
    json_t *datasets = json_object_get(stats, "datasets");
    uint64_t stored = 0;
    const char *name = NULL;
    json_t *counts = NULL;
    json_object_foreach (datasets, name, counts)
        stored += reply_count(counts, "stored_bytes");
    output_line("Stored: %s in %zu dataset%s. Dead space: %s.", text_size(stored).text,
                json_object_size(datasets), output_plural(json_object_size(datasets)),
                text_size(reply_count(store, "dead_bytes")).text);
    if (reply_count(store, "unpublished") > 0)
        output_line("Commits not yet shown to readers: %" PRIu64 ".",
                    reply_count(store, "unpublished"));
}

static void print_stats(const json_t *stats)
{
    const json_t *store = json_object_get(stats, "store");
    bool has_traffic = reply_count(store, "commits") + reply_count(store, "rejections") > 0;
    print_totals(stats);
    if (has_traffic)
        print_traffic(store);
    else
        output_line("Commits and latencies are shown only for a running daemon that has had some.");
    print_datasets(json_object_get(stats, "datasets"), has_traffic);
    print_producers(json_object_get(stats, "producers"));
}

/* NULL if there are none. */
static json_t *globs_of(const struct invocation *call, const char *option)
{
    struct option_values values = option_values(call, option);
    json_t *globs = values.count > 0 ? json_array() : NULL;
    vec_foreach (value, &values)
        json_array_append_new(globs, text_json(*value));
    vec_free(&values);
    return globs;
}

static int run(const struct invocation *call, struct error *err)
{
    json_t *request = json_pack("{ss so* so*}", "op", "stats", "include", globs_of(call, "include"),
                                "exclude", globs_of(call, "exclude"));
    return session_run(call, request, print_stats, err);
}

const struct command stats_command = {
    .name = "stats",
    .summary = "Show what each dataset stores, and the commits and latencies",
    .details = "CHUNKS are those that are committed, PLAIN is their size without compression, "
               "STORED is what the dataset takes in the file, and RATIO is PLAIN over STORED. "
               "These need no running daemon.\n\nThe other counts run from the start of the "
               "daemon. A dataset's or producer's latency is the mean over its commits. A producer "
               "is held back while the daemon has no buffer for it.",
    .options =
        (const struct command_option[]){
            {"include", "GLOB", "Show only the names that match. May be repeated.", true},
            {"exclude", "GLOB", "Leave out the names that match. May be repeated.", true},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
