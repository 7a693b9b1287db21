#include "daemon/store/once.h"

#include "daemon/catalog/remedy.h"

#include <inttypes.h>

static bool can_record(struct committer *committer)
{
    return committer_is_writing(committer) && committer_try_prepare(committer, 0);
}

static void record_result(void *committer, struct serial serial, struct result result)
{
    committer_add(committer, record_of_answer(serial, result));
}

static int run_and_remember(struct committer *committer, struct serial serial, once_change *change,
                            void *context, uint64_t *value, struct error *err)
{
    struct serials *serials = committer_catalog(committer)->serials;
    size_t size_before = committer_group_size(committer);
    size_t unrecorded = serials_count_unrecorded(serials, serial.client);
    committer_expect_results(committer, unrecorded);
    int status = change(context, value, err);
    /* The value of a rejection may be the very number that was out of range. */
    struct result result = {status == 0 ? *value : 0, err->code, err->message};
    serial.floor = MIN(serial.floor, serial.number);
    if (serial.client != 0 && err->code != ERROR_STORAGE) {
        if (committer_group_size(committer) > size_before || can_record(committer)) {
            if (unrecorded > 0)
                serials_take_unrecorded(serials, serial.client, record_result, committer);
            record_result(committer, serial, result);
        } else {
            serials_add_unrecorded(serials, serial, result);
        }
    }
    committer_expect_results(committer, 0);
    return status;
}

static int repeat(struct result first, uint64_t *value, struct error *err)
{
    *value = first.value;
    if (first.rejection == ERROR_NONE)
        return 0;
    if (first.message != NULL)
        return error_set(err, first.rejection, "%s", first.message);
    error_format(err, first.rejection,
                 "the request was rejected (%s), and the reply that gave the cause was lost. "
                 "Nothing has changed",
                 error_name(first.rejection));
    return remedy_set(err, REMEDY_TRY_AGAIN);
}

int once_run(struct committer *committer, struct serial serial, once_change *change, void *context,
             uint64_t *value, struct error *err)
{
    if (serial.number >= NUMBER_LIMIT)
        return error_set(err, ERROR_PROTOCOL, "a request's id must be below 2^62");
    struct result first;
    enum serial_state state = serials_find(committer_catalog(committer)->serials, serial, &first);
    if (state == SERIAL_REPEATED)
        return repeat(first, value, err);
    if (state == SERIAL_FORGOTTEN)
        return error_set(err, ERROR_UNKNOWN,
                         "request %" PRIu64 " is older than those whose results are kept",
                         serial.number);
    return run_and_remember(committer, serial, change, context, value, err);
}

void once_forget_client(struct committer *committer, uint64_t client)
{
    /* Without the record a start remembers the client again, which only costs memory. */
    if (serials_forget(committer_catalog(committer)->serials, client) && can_record(committer))
        committer_add(committer, (struct record){RECORD_LEFT, .number = client});
}
