/* Opening a store: finding and locking it, and recovery (I7), which is a replay and a publish. */
#include "daemon/store/state.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/store/create.h"
#include "daemon/store/diagnose.h"
#include "daemon/store/publish.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

/* Gives `*found` a mode of 0 if the path is absent. */
static int look_for(struct store *store, const char *path, struct io_stat *found, struct error *err)
{
    int result = store->io->stat_path(store->io, path, found);
    if (result == -ENOENT)
        *found = (struct io_stat){0};
    else if (result == -ENAMETOOLONG || result == -EACCES)
        return error_set(err, ERROR_REFUSED, "%s: %s", path, strerror(-result));
    else if (result != 0)
        return file_error(path, "find it", result, err);
    else if (!S_ISREG(found->mode))
        return error_set(err, ERROR_REFUSED, "%s is not a regular file. Choose another path", path);
    return 0;
}

/* Locks the manifest, and creates the store if need be. A refusal leaves no file behind. */
static int claim(struct store *store, const struct store_options *options,
                 const char *manifest_path, struct error *err)
{
    struct io_stat data;
    struct io_stat manifest;
    if (look_for(store, store->path, &data, err) != 0 ||
        look_for(store, manifest_path, &manifest, err) != 0)
        return -1;
    if (data.mode == 0 && !options->create)
        return error_set(err, ERROR_UNAVAILABLE, "there is no store at %s", store->path);
    if (data.mode != 0 && manifest.mode == 0 && !options->take_foreign && !options->overwrite)
        return advise_on_foreign_file(options, store->path, err);
    if (manifest_lock(&store->manifest, store->io, manifest_path, true, err) != 0 ||
        look_for(store, store->path, &data, err) != 0)
        return -1;
    return data.mode == 0 && options->create ? create_store(store, err) : 0;
}

static int lock_data(struct store *store, struct error *err)
{
    struct io *io = store->io;
    int fd = store->data.fd;
    int result = io->lock(io, fd, false, &(pid_t){0});
    if (result == -EWOULDBLOCK)
        return error_set(err, ERROR_BUSY,
                         "%s is open for writing in another process, such as h5py. Close it there",
                         store->path);
    if (result != 0)
        return file_error(store->path, "lock it", result, err);
    /* The manifest's lock misses a daemon that knows the file by another name. On a share, a
     * byte-range lock would also keep libhdf5's readers out. */
    struct io_disk disk = {0};
    (void)io->stat_disk(io, fd, &disk);
    if (!disk.remote && io->lock_range(io, fd) == -EWOULDBLOCK)
        return error_set(err, ERROR_BUSY,
                         "%s is already served under another name, such as a hard link. Use that "
                         "name, or end its daemon with `h5writerctl stop`",
                         store->path);
    return 0;
}

static int open_and_lock_data(struct store *store, struct error *err)
{
    file_close(&store->data);
    int result = file_open_best(&store->data, store->io, store->path, IO_DIRECT);
    return result == 0 ? lock_data(store, err) : file_error(store->path, "open it", result, err);
}

/* After a kill the file is still without write permission; `mode` is what it had before. */
static int open_data(struct store *store, uint32_t mode, struct error *err)
{
    if (open_and_lock_data(store, err) != 0)
        return -1;
    if (!store->data.writable && (mode & S_IWUSR) != 0 &&
        store->io->set_mode(store->io, store->path, mode) == 0)
        return open_and_lock_data(store, err);
    return 0;
}

/* I7: what a killed daemon left only in the page cache must be durable before anything builds on
 * it, and what a failed sync left there must not be believed. */
static int settle(struct file *file, struct error *err)
{
    if (file_sync(file, err) != 0)
        return -1;
    file->io->drop_cache(file->io, file->fd);
    return 0;
}

static int read_state(struct store *store, const struct store_options *options,
                      struct history *history, struct error *err)
{
    struct manifest *manifest = &store->manifest;
    *manifest = (struct manifest){.file = manifest->file};
    history_free(history);
    if (settle(&manifest->file, err) != 0 ||
        (manifest->file.writable && file_sync_folder(&manifest->file, err) != 0))
        return -1;
    int result = store->io->stat(store->io, manifest->file.fd, &manifest->file.opened);
    if (result != 0)
        return file_error(manifest->file.path, "find it", result, err);
    manifest->modified = manifest->file.opened.modified;
    if (history_read(manifest, history, err) != 0)
        return err->code == ERROR_CORRUPT ? advise_on_wrong_manifest(options, store->path, err)
                                          : -1;
    if (open_data(store, history->stopped ? 0 : history->mode, err) != 0)
        return -1;
    return settle(&store->data, err);
}

static int cut_torn_tail(struct store *store, struct error *err)
{
    uint64_t size = store->manifest.torn_size;
    if (size == 0 || !store->manifest.file.writable)
        return 0;
    char *saved = NULL;
    int result = manifest_cut_tail(&store->manifest, &saved, err);
    if (result == 0)
        store_notice(store,
                     "%s ended in a torn line of %" PRIu64 " bytes, which was cut off and %s%s. "
                     "Any chunk that it held is listed as missing",
                     store->manifest.file.path, size, saved != NULL ? "saved as " : "not saved, ",
                     saved != NULL ? saved : "since the disk is full");
    free(saved);
    return result;
}

static void take_over(struct store *store, struct history *history, const struct header *live)
{
    store->catalog = history->catalog;
    history->catalog = NULL;
    store->id = store->catalog->store_id;
    store->mode = history->stopped ? store->data.opened.mode & 07777 : history->mode;
    if (live != NULL)
        store->publisher.live = *live;
    else
        store->publisher.live.commit = history->headers.items[history->went_live].commit;
    store->publisher.stale = live == NULL;
    store->space = space_new(&store->data, store->catalog, live);
}

static int recover(struct store *store, struct history *history, struct diagnosis *diagnosis,
                   struct error *err)
{
    bool drops = json_array_size(diagnosis->drops) > 0;
    take_over(store, history, diagnosis->live);
    if (cut_torn_tail(store, err) != 0)
        return -1;
    for (size_t i = 0; i < json_array_size(diagnosis->notices); i++)
        store_notice(store, "%s", json_string_value(json_array_get(diagnosis->notices, i)));
    bool behind = store->publisher.stale || store->publisher.live.commit < store->catalog->commit;
    bool writable = store->data.writable && store->manifest.file.writable;
    if (!drops && (!writable || (history->stopped && !behind)))
        return 0;
    /* The losses are durable before the file grows over them. */
    if (drops && (commit_change(store, json_incref(diagnosis->drops), true, err) != 0 ||
                  commit_group(store, err) != 0))
        return -1;
    if ((commit_begin_writing(store, err) != 0 || publish_now(store, err) != 0) &&
        store_failure(store) != NULL)
        return -1;
    error_clear(err); /* a publish without room is tried again later */
    return 0;
}

static int adopt_foreign(struct store *store, const struct store_options *options,
                         struct error *err)
{
    if (!options->take_foreign || options->adopt == NULL)
        return advise_on_foreign_file(options, store->path, err);
    return open_data(store, 0, err) == 0 ? create_adopted(store, options, NULL, err) : -1;
}

static int load(struct store *store, const struct store_options *options, struct error *err)
{
    struct manifest *manifest = &store->manifest;
    if (manifest->size == 0 && manifest->file.opened.size == 0 &&
        adopt_foreign(store, options, err) != 0)
        return -1;
    struct history history = {0};
    struct diagnosis diagnosis = {0};
    int result = 0;
    do {
        diagnosis_free(&diagnosis);
        if (read_state(store, options, &history, err) != 0 ||
            diagnose(options, &store->data, manifest, &history, &diagnosis, err) != 0 ||
            (diagnosis.edited && create_adopted(store, options, &history, err) != 0))
            result = -1;
    } while (result == 0 && diagnosis.edited);
    if (result == 0)
        result = recover(store, &history, &diagnosis, err);
    diagnosis_free(&diagnosis);
    history_free(&history);
    return result;
}

/* A sound store is kept, for its client to empty in one commit. */
static int load_or_replace(struct store *store, const struct store_options *options,
                           struct error *err)
{
    struct store_options plain = {.path = options->path, .io = options->io};
    if (load(store, &plain, err) == 0)
        return 0;
    bool unsound =
        err->code == ERROR_CORRUPT || err->code == ERROR_REFUSED || err->code == ERROR_UNSUPPORTED;
    if (!unsound || store->catalog != NULL)
        return -1;
    error_clear(err);
    if (open_data(store, 0, err) != 0 || create_replacement(store, err) != 0)
        return -1;
    return load(store, &plain, err);
}

static int open_store(struct store *store, const struct store_options *options, struct error *err)
{
    struct io *io = store->io;
    int result = io->resolve(io, options->path, &store->path);
    if (result != 0)
        return error_set(err, options->create ? ERROR_REFUSED : ERROR_UNAVAILABLE,
                         "%s: cannot reach its folder: %s", options->path, strerror(-result));
    char *manifest_path = text_format("%s" MANIFEST_SUFFIX, store->path);
    bool claimed = claim(store, options, manifest_path, err) == 0;
    if (claimed)
        result =
            options->overwrite ? load_or_replace(store, options, err) : load(store, options, err);
    else
        result = -1;
    struct io_stat left;
    if (result != 0 && (claimed || err->code != ERROR_BUSY) &&
        (options->create || options->take_foreign) && store->manifest.file.path != NULL &&
        io->stat_path(io, manifest_path, &left) == 0 && left.size == 0)
        (void)io->remove(io, manifest_path);
    free(manifest_path);
    struct io_disk disk;
    if (result == 0 && io->stat_disk(io, store->data.fd, &disk) == 0 && disk.remote)
        store_notice(store,
                     "%s is on a network share, which may lose what it has acknowledged. Run the "
                     "daemon where the disk is, and connect with tcp://",
                     store->path);
    return result;
}

int store_open(const struct store_options *options, struct store **out, struct error *err)
{
    struct store *store = store_new(options);
    if (open_store(store, options, err) != 0) {
        store_free(store);
        return -1;
    }
    if (!options->stepped && lanes_start(store, err) != 0) {
        struct error ignored = {0};
        (void)store_close(store, &(struct request *){NULL}, &ignored);
        error_clear(&ignored);
        return -1;
    }
    *out = store;
    return 0;
}
