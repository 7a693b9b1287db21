/* I5: a change runs once for its serial, and a repeat gets the first result.
 *
 * That holds for a rejection too, and for a request that had nothing to change: run again after a
 * later change, either could undo that change. Such a result is recorded at once if that is
 * possible, but a full disk has no room for it, and a store that is only being read stays
 * untouched. It then waits in memory, and is recorded with the client's next change. */
#include "daemon/store/requests.h"

#include "daemon/catalog/record.h"

#include <inttypes.h>

static bool can_record(struct store *store)
{
    struct error ignored = {0};
    bool has_room = atomic_load(&store->writing) && commit_prepare(store, 0, false, &ignored) == 0;
    error_clear(&ignored);
    return has_room;
}

static void record_result(void *operations, struct serial serial, struct result result)
{
    record_write_serial(operations, serial, result);
}

static int run_and_remember(struct store *store, struct request *request, request_handler *change,
                            struct error *err)
{
    struct serials *serials = store->catalog->serials;
    struct group *group = &store->group;
    struct serial serial = request->serial;
    size_t size_before = group->operations.count;
    group->unrecorded_results = serials_count_unrecorded(serials, serial.client);
    int status = change(store, request, err);
    if (request->message != NULL)
        request->chunk = store->catalog->epoch; /* the result of a message */
    if (serial.client != 0 && err->code != ERROR_STORAGE) {
        serials_add_unrecorded(serials, serial,
                               (struct result){request->chunk, err->code, err->message});
        if (group->operations.count > size_before || can_record(store))
            serials_take_unrecorded(serials, serial.client, record_result, &group->operations);
    }
    group->unrecorded_results = 0;
    return status;
}

static int repeat(struct request *request, struct result first, struct error *err)
{
    request->chunk = first.value;
    if (first.rejection == ERROR_NONE)
        return 0;
    if (first.message != NULL)
        return error_set(err, first.rejection, "%s", first.message);
    return error_set(err, first.rejection,
                     "the request was rejected (%s), and the reply that gave the cause was lost. "
                     "Nothing has changed. Try it again",
                     error_name(first.rejection));
}

int once_change(struct store *store, struct request *request, request_handler *change,
                struct error *err)
{
    if (request->serial.number >= NUMBER_LIMIT)
        return error_set(err, ERROR_PROTOCOL, "a request's id must be below 2^62");
    struct result first;
    enum serial_state state = serials_find(store->catalog->serials, request->serial, &first);
    if (state == SERIAL_REPEATED)
        return repeat(request, first, err);
    if (state == SERIAL_FORGOTTEN)
        return error_set(err, ERROR_UNKNOWN,
                         "request %" PRIu64 " is older than those whose results are kept",
                         request->serial.number);
    return run_and_remember(store, request, change, err);
}

void once_forget_client(struct store *store, uint64_t client)
{
    if (serials_forget(store->catalog->serials, client) && can_record(store))
        record_write_left(&store->group.operations, client);
}
