#include "daemon/server/producers.h"

#include "base/memory.h"
#include "daemon/server/loop.h"

#include <fnmatch.h>

/* Beyond this many names, the one that left longest ago is forgotten. If all are connected, further
 * ones are counted together. */
#define PRODUCER_LIMIT 1024
#define OTHERS "(others)"

struct producer {
    char *name;
    struct producer_counts counts;
    uint64_t connections;
    double left; /* when a connection of it last closed */
};

struct producers {
    VEC(struct producer *) all;
};

struct producers *producers_new(void)
{
    return memory_zeroed(sizeof(struct producers));
}

static struct producer *find(const struct producers *producers, const char *name)
{
    vec_foreach (producer, &producers->all)
        if (strcmp((*producer)->name, name) == 0)
            return *producer;
    return NULL;
}

static struct producer *longest_gone(const struct producers *producers)
{
    struct producer *found = NULL;
    vec_foreach (producer, &producers->all)
        if ((*producer)->connections == 0 && (found == NULL || (*producer)->left < found->left))
            found = *producer;
    return found;
}

static struct producer *find_or_add(struct producers *producers, const char *name)
{
    struct producer *producer = find(producers, name);
    if (producer != NULL)
        return producer;
    if (producers->all.count >= PRODUCER_LIMIT && (producer = longest_gone(producers)) == NULL) {
        name = OTHERS;
        if ((producer = find(producers, name)) != NULL)
            return producer;
    }
    if (producer == NULL) {
        producer = memory_zeroed(sizeof *producer);
        vec_push(&producers->all, producer);
    }
    free(producer->name);
    *producer = (struct producer){.name = memory_string(name)};
    return producer;
}

struct producer *producers_join(struct producers *producers, const char *name)
{
    assert(loop_is_this_thread());
    struct producer *producer = find_or_add(producers, name);
    producer->connections++;
    return producer;
}

void producer_count(struct producer *producer, struct producer_counts more)
{
    if (producer == NULL)
        return;
    producer->counts.bytes += more.bytes;
    producer->counts.commits += more.commits;
    producer->counts.rejections += more.rejections;
    producer->counts.commit_seconds += more.commit_seconds;
    producer->counts.back_pressure_seconds += more.back_pressure_seconds;
}

void producer_leave(struct producer *producer)
{
    if (producer == NULL)
        return;
    assert(producer->connections > 0);
    producer->connections--;
    producer->left = clock_now();
}

static bool matches_any(const json_t *globs, const char *name)
{
    for (size_t i = 0; i < json_array_size(globs); i++)
        if (fnmatch(json_string_value(json_array_get(globs, i)), name, 0) == 0)
            return true;
    return false;
}

static void filter(json_t *by_name, const json_t *request)
{
    const json_t *include = json_object_get(request, "include");
    const json_t *exclude = json_object_get(request, "exclude");
    for (void *at = json_object_iter(by_name); at != NULL;) {
        const char *name = json_object_iter_key(at);
        at = json_object_iter_next(by_name, at);
        if ((json_array_size(include) > 0 && !matches_any(include, name)) ||
            matches_any(exclude, name))
            json_object_del(by_name, name);
    }
}

static json_t *describe(const struct producer *producer)
{
    return json_pack(
        "{sI sI sI sf sf sI}", "bytes", (json_int_t)producer->counts.bytes, "commits",
        (json_int_t)producer->counts.commits, "rejections", (json_int_t)producer->counts.rejections,
        "commit_seconds", producer->counts.commit_seconds, "back_pressure_seconds",
        producer->counts.back_pressure_seconds, "connections", (json_int_t)producer->connections);
}

void producers_complete_stats(const struct producers *producers, json_t *stats,
                              const json_t *request)
{
    json_t *by_name = json_object();
    vec_foreach (producer, &producers->all)
        json_object_set_new(by_name, (*producer)->name, describe(*producer));
    filter(by_name, request);
    filter(json_object_get(stats, "datasets"), request);
    json_object_set_new(stats, "producers", by_name);
}

void producers_free(struct producers *producers)
{
    vec_foreach (producer, &producers->all) {
        free((*producer)->name);
        free(*producer);
    }
    vec_free(&producers->all);
    free(producers);
}
