#include "daemon/catalog/serials.h"

#include "proto/memory.h"

#include <search.h>
#include <sys/queue.h>

struct result {
    uint64_t number, value;
};

struct client {
    uint64_t id;
    uint64_t floor;
    VEC(struct result) results; /* by rising number; those below the floor linger for a while */
    TAILQ_ENTRY(client) link;
};

struct serials {
    void *tree;
    TAILQ_HEAD(, client) by_age;
    size_t count;
};

static int compare_clients(const void *a, const void *b)
{
    uint64_t x = ((const struct client *)a)->id;
    uint64_t y = ((const struct client *)b)->id;
    return (x > y) - (x < y);
}

static void client_free(void *node)
{
    struct client *client = node;
    vec_free(&client->results);
    free(client);
}

struct serials *serials_new(void)
{
    struct serials *serials = memory_zeroed(sizeof *serials);
    TAILQ_INIT(&serials->by_age);
    return serials;
}

void serials_free(struct serials *serials)
{
    tdestroy(serials->tree, client_free);
    free(serials);
}

static struct client *find_client(const struct serials *serials, uint64_t id)
{
    struct client **node = tfind(&(struct client){.id = id}, &serials->tree, compare_clients);
    return node != NULL ? *node : NULL;
}

/* The position of the first result at or above `number`. */
static size_t seek(const struct client *client, uint64_t number)
{
    size_t low = 0;
    for (size_t step = client->results.count; step > 0;) {
        size_t half = step / 2;
        if (client->results.items[low + half].number < number) {
            low += half + 1;
            step -= half + 1;
        } else {
            step = half;
        }
    }
    return low;
}

enum serial_state serials_find(const struct serials *serials, struct serial serial,
                               uint64_t *result)
{
    const struct client *client = find_client(serials, serial.client);
    if (client == NULL)
        return SERIAL_NEW;
    if (serial.number < client->floor)
        return SERIAL_FORGOTTEN;
    size_t at = seek(client, serial.number);
    if (at == client->results.count || client->results.items[at].number != serial.number)
        return SERIAL_NEW;
    *result = client->results.items[at].value;
    return SERIAL_REPEATED;
}

static struct client *touch_client(struct serials *serials, uint64_t id)
{
    struct client *client = find_client(serials, id);
    if (client != NULL) {
        TAILQ_REMOVE(&serials->by_age, client, link);
    } else {
        client = memory_zeroed(sizeof *client);
        client->id = id;
        if (tsearch(client, &serials->tree, compare_clients) == NULL)
            abort();
        serials->count++;
    }
    TAILQ_INSERT_TAIL(&serials->by_age, client, link);
    return client;
}

static void forget_oldest(struct serials *serials)
{
    struct client *oldest = TAILQ_FIRST(&serials->by_age);
    TAILQ_REMOVE(&serials->by_age, oldest, link);
    tdelete(oldest, &serials->tree, compare_clients);
    client_free(oldest);
    serials->count--;
}

void serials_add(struct serials *serials, struct serial serial, uint64_t result)
{
    struct client *client = touch_client(serials, serial.client);
    size_t at = seek(client, serial.number);
    if (at == client->results.count || client->results.items[at].number != serial.number)
        vec_insert(&client->results, at, (struct result){serial.number, result});
    client->floor = MAX(client->floor, MIN(serial.floor, serial.number));
    if (client->results.count > REMEMBERED_RESULTS)
        client->floor =
            MAX(client->floor,
                client->results.items[client->results.count - REMEMBERED_RESULTS].number);
    size_t stale = seek(client, client->floor);
    if (stale > client->results.count / 2)
        vec_erase(&client->results, 0, stale);
    if (serials->count > REMEMBERED_CLIENTS)
        forget_oldest(serials);
}

void serials_visit(const struct serials *serials,
                   void (*visit)(void *context, struct serial serial, uint64_t result),
                   void *context)
{
    for (const struct client *client = TAILQ_FIRST(&serials->by_age); client != NULL;
         client = TAILQ_NEXT(client, link))
        for (size_t at = seek(client, client->floor); at < client->results.count; at++)
            visit(context,
                  (struct serial){client->id, client->results.items[at].number, client->floor},
                  client->results.items[at].value);
}
