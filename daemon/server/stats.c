/* Counters for each producer, by the name that its greeting gave. */
#include "daemon/server/state.h"

#include <fnmatch.h>

/* Beyond this many names, the one that left longest ago is forgotten. If all are connected, further
 * ones are counted together. */
#define PRODUCER_LIMIT 1024
#define OTHERS "(others)"

static struct producer *find(const struct server *server, const char *name)
{
    vec_foreach (producer, &server->producers)
        if (strcmp((*producer)->name, name) == 0)
            return *producer;
    return NULL;
}

static struct producer *longest_gone(const struct server *server)
{
    struct producer *found = NULL;
    vec_foreach (producer, &server->producers)
        if ((*producer)->connections == 0 && (found == NULL || (*producer)->left < found->left))
            found = *producer;
    return found;
}

static struct producer *find_or_add(struct server *server, const char *name)
{
    struct producer *producer = find(server, name);
    if (producer != NULL)
        return producer;
    if (server->producers.count >= PRODUCER_LIMIT && (producer = longest_gone(server)) == NULL) {
        name = OTHERS;
        if ((producer = find(server, name)) != NULL)
            return producer;
    }
    if (producer == NULL) {
        producer = memory_zeroed(sizeof *producer);
        vec_push(&server->producers, producer);
    }
    free(producer->name);
    *producer = (struct producer){.name = memory_string(name)};
    return producer;
}

void stats_join(struct connection *connection, const char *name)
{
    connection->producer = find_or_add(connection->server, name);
    connection->producer->connections++;
}

void stats_leave(struct connection *connection)
{
    if (connection->producer == NULL)
        return;
    connection->producer->connections--;
    connection->producer->left = clock_now();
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
    return json_pack("{sI sI sI sf sf sI}", "bytes", (json_int_t)producer->bytes, "commits",
                     (json_int_t)producer->commits, "rejections", (json_int_t)producer->rejections,
                     "commit_seconds", producer->commit_seconds, "back_pressure_seconds",
                     producer->back_pressure_seconds, "connections",
                     (json_int_t)producer->connections);
}

void stats_complete(const struct server *server, json_t *stats, const json_t *request)
{
    json_t *producers = json_object();
    vec_foreach (producer, &server->producers)
        json_object_set_new(producers, (*producer)->name, describe(*producer));
    filter(producers, request);
    filter(json_object_get(stats, "datasets"), request);
    json_object_set_new(stats, "producers", producers);
}

void stats_free(struct server *server)
{
    vec_foreach (producer, &server->producers) {
        free((*producer)->name);
        free(*producer);
    }
    vec_free(&server->producers);
}
