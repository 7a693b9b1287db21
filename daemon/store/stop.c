/* A clean stop: the file shows every commit, is no longer than it needs, and is the user's again.
 */
#include "daemon/store/state.h"

#include "daemon/store/publish.h"

static int record_stop(struct store *store, struct error *err)
{
    struct io *io = store->io;
    struct io_stat stopped;
    (void)io->set_mode(io, store->path, store->mode);
    int result = io->stat(io, store->data.fd, &stopped);
    if (result != 0)
        return file_error(store->path, "find it", result, err);
    if (commit_prepare(store, HISTORY_SIZE_LIMIT, true, err) != 0)
        return -1;
    history_write_stop(&store->group.operations, &stopped);
    store->group.wrote_data = true; /* the cut */
    return commit_group(store, err);
}

static int stop_cleanly(struct store *store, struct error *err)
{
    uint64_t freed = 0;
    if (publish_now(store, err) != 0)
        return -1;
    if (!atomic_load(&store->writing))
        return 0;
    if (publish_move_down(store) && publish_now(store, err) != 0 && store_failure(store) != NULL)
        return -1;
    error_clear(err); /* the header may stay where it is */
    if (publish_trim(store, &freed, err) != 0)
        return -1;
    return record_stop(store, err);
}

int store_close(struct store *store, struct request **finished, struct error *err)
{
    lanes_stop(store);
    int result = stop_cleanly(store, err);
    *finished = store_collect(store);
    store_free(store);
    return result;
}
