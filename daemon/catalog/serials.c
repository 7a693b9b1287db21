#include "daemon/catalog/serials.h"

#include "base/list.h"
#include "base/map.h"
#include "base/memory.h"

#include <assert.h>

/* For the messages of all rejections together. Past it, only their codes are kept. */
#define MESSAGE_BUDGET (4 * MIB)

struct kept_result {
    uint64_t number, value;
    enum error_code rejection;
    char *message;
};

struct client {
    uint64_t id;
    uint64_t floor;
    /* By rising number. Those below the floor linger for a while. */
    VEC(struct kept_result) entries;
    uint64_t unrecorded_from; /* the manifest may lack the entries from this number on */
    struct link link;
};

struct serials {
    struct map clients_by_id;
    struct link clients;
    size_t message_bytes;
};

static struct client *find_client(const struct serials *serials, uint64_t id)
{
    return map_get(&serials->clients_by_id, &id, sizeof id);
}

static struct client *require_client(struct serials *serials, uint64_t id)
{
    struct client *client = find_client(serials, id);
    if (client != NULL)
        return client;
    client = memory_zeroed(sizeof *client);
    client->id = id;
    client->unrecorded_from = UINT64_MAX;
    map_add(&serials->clients_by_id, &id, sizeof id, client);
    list_init(&client->link);
    list_append(&serials->clients, &client->link);
    return client;
}

static void erase_oldest_entries(struct serials *serials, struct client *client, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char *message = client->entries.items[i].message;
        serials->message_bytes -= message != NULL ? strlen(message) : 0;
        free(message);
    }
    vec_erase(&client->entries, 0, count);
}

struct serials *serials_new(void)
{
    struct serials *serials = memory_zeroed(sizeof *serials);
    list_init(&serials->clients);
    return serials;
}

bool serials_forget(struct serials *serials, uint64_t client)
{
    struct client *gone = find_client(serials, client);
    if (gone == NULL)
        return false;
    list_leave(&gone->link);
    map_remove(&serials->clients_by_id, &client, sizeof client);
    erase_oldest_entries(serials, gone, gone->entries.count);
    vec_free(&gone->entries);
    free(gone);
    return true;
}

void serials_free(struct serials *serials)
{
    while (!list_empty(&serials->clients))
        serials_forget(serials, MEMBER_OF(serials->clients.next, struct client, link)->id);
    assert(serials->message_bytes == 0);
    free(serials);
}

/* The position of the first entry at or above `number`. */
static size_t seek(const struct client *client, uint64_t number)
{
    size_t low = 0;
    for (size_t step = client->entries.count; step > 0;) {
        size_t half = step / 2;
        if (client->entries.items[low + half].number < number) {
            low += half + 1;
            step -= half + 1;
        } else {
            step = half;
        }
    }
    return low;
}

static struct result result_of(const struct kept_result *entry)
{
    return (struct result){entry->value, entry->rejection, entry->message};
}

enum serial_state serials_find(const struct serials *serials, struct serial serial,
                               struct result *result)
{
    const struct client *client = find_client(serials, serial.client);
    if (client == NULL)
        return SERIAL_NEW;
    if (serial.number < client->floor)
        return SERIAL_FORGOTTEN;
    size_t at = seek(client, serial.number);
    if (at == client->entries.count || client->entries.items[at].number != serial.number)
        return SERIAL_NEW;
    *result = result_of(&client->entries.items[at]);
    return SERIAL_REPEATED;
}

static char *keep_message(struct serials *serials, const char *message)
{
    if (message == NULL || serials->message_bytes + strlen(message) > MESSAGE_BUDGET)
        return NULL;
    serials->message_bytes += strlen(message);
    return memory_string(message);
}

static struct client *add(struct serials *serials, struct serial serial, struct result result)
{
    struct client *client = require_client(serials, serial.client);
    size_t at = seek(client, serial.number);
    if (at == client->entries.count || client->entries.items[at].number != serial.number) {
        struct kept_result entry = {serial.number, result.value, result.rejection,
                                    keep_message(serials, result.message)};
        vec_insert(&client->entries, at, entry);
    }
    client->floor = MAX(client->floor, MIN(serial.floor, serial.number));
    if (client->entries.count > REMEMBERED_RESULTS)
        client->floor =
            MAX(client->floor,
                client->entries.items[client->entries.count - REMEMBERED_RESULTS].number);
    size_t stale = seek(client, client->floor);
    if (stale > client->entries.count / 2)
        erase_oldest_entries(serials, client, stale);
    return client;
}

void serials_add(struct serials *serials, struct serial serial, struct result result)
{
    add(serials, serial, result);
}

void serials_add_unrecorded(struct serials *serials, struct serial serial, struct result result)
{
    struct client *client = add(serials, serial, result);
    client->unrecorded_from = MIN(client->unrecorded_from, serial.number);
}

static void visit_from(const struct client *client, uint64_t number, serials_visitor *visit,
                       void *context)
{
    for (size_t at = seek(client, MAX(number, client->floor)); at < client->entries.count; at++) {
        const struct kept_result *entry = &client->entries.items[at];
        visit(context, (struct serial){client->id, entry->number, client->floor}, result_of(entry));
    }
}

void serials_visit(const struct serials *serials, serials_visitor *visit, void *context)
{
    for (struct link *link = serials->clients.next; link != &serials->clients; link = link->next)
        visit_from(MEMBER_OF(link, struct client, link), 0, visit, context);
}

size_t serials_count_unrecorded(const struct serials *serials, uint64_t client)
{
    const struct client *found = find_client(serials, client);
    if (found == NULL || found->unrecorded_from == UINT64_MAX)
        return 0;
    return found->entries.count - seek(found, MAX(found->unrecorded_from, found->floor));
}

void serials_take_unrecorded(struct serials *serials, uint64_t client, serials_visitor *visit,
                             void *context)
{
    struct client *found = find_client(serials, client);
    if (found == NULL)
        return;
    visit_from(found, found->unrecorded_from, visit, context);
    found->unrecorded_from = UINT64_MAX;
}
