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

static void print_store(const json_t *store)
{
    output_line("Since the daemon started: %s received; commits %" PRIu64 ", groups %" PRIu64
                ", rejections %" PRIu64 ", publishes %" PRIu64,
                text_size(reply_count(store, "bytes")).text, reply_count(store, "commits"),
                reply_count(store, "groups"), reply_count(store, "rejections"),
                reply_count(store, "publishes"));
    output_line("Dead space: %s. Commits not yet shown to readers: %" PRIu64 ".",
                text_size(reply_count(store, "dead_bytes")).text,
                reply_count(store, "unpublished"));
    struct listing *listing = listing_of(
        (const char *[]){"LATENCY", "COUNT", "MEAN", "50% WITHIN", "99% WITHIN", "MAX", NULL});
    add_latency(listing, "commit", json_object_get(store, "commit_seconds"));
    add_latency(listing, "sync", json_object_get(store, "sync_seconds"));
    listing_print(listing);
}

static void add_traffic(struct listing *listing, const char *name, const json_t *counts)
{
    listing_add(listing, "%s", name);
    listing_add(listing, "%s", text_size(reply_count(counts, "bytes")).text);
    listing_add(listing, "%" PRIu64, reply_count(counts, "commits"));
    listing_add(listing, "%" PRIu64, reply_count(counts, "rejections"));
    add_mean(listing, real_at(counts, "commit_seconds"), reply_count(counts, "commits"));
}

static void print_stats(const json_t *stats)
{
    const char *name = NULL;
    json_t *counts = NULL;
    print_store(json_object_get(stats, "store"));

    struct listing *listing = listing_of(
        (const char *[]){"DATASET", "BYTES", "COMMITS", "REJECTED", "LATENCY", "STORED", NULL});
    json_object_foreach (json_object_get(stats, "datasets"), name, counts) {
        add_traffic(listing, name, counts);
        listing_add(listing, "%s", text_size(reply_count(counts, "stored_bytes")).text);
    }
    listing_print(listing);

    listing = listing_of((const char *[]){"PRODUCER", "BYTES", "COMMITS", "REJECTED", "LATENCY",
                                          "HELD BACK", "CONNECTIONS", NULL});
    json_object_foreach (json_object_get(stats, "producers"), name, counts) {
        add_traffic(listing, name, counts);
        add_seconds(listing, real_at(counts, "back_pressure_seconds"));
        listing_add(listing, "%" PRIu64, reply_count(counts, "connections"));
    }
    listing_print(listing);
}

/* NULL if there are none. */
static json_t *globs_of(const struct invocation *call, const char *option)
{
    json_t *globs = option_given(call, option) ? json_array() : NULL;
    vec_foreach (argument, &call->arguments)
        if (strcmp(argument->option, option) == 0)
            json_array_append_new(globs, text_json(argument->value));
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
    .summary = "Show bytes, commits and latencies for each dataset and producer",
    .details = "The counts run from the start of the daemon. A dataset's or producer's latency is "
               "the mean over its commits. A producer is held back while the daemon has no buffer "
               "for it.",
    .options =
        (const struct command_option[]){
            {"include", "GLOB", "Show only the names that match. May be repeated.", true},
            {"exclude", "GLOB", "Leave out the names that match. May be repeated.", true},
            {0},
        },
    .uses_daemon = true,
    .run = run,
};
