#include "daemon/adopt/undo.h"

#include "base/hash.h"
#include "base/ownership.h"
#include "base/text.h"
#include "daemon/store/history.h"

#include <errno.h>
#include <sys/stat.h>

/* The manifest has this name while the file is put back. A daemon that found it under its own would
 * take the shorter file for a damaged store. */
#define UNDOING_SUFFIX MANIFEST_SUFFIX ".undoing"

struct undoing {
    struct io *io;
    char *path;
    char *undoing_path;
    bool resumed; /* the manifest has that name already */
    struct manifest *manifest;
    struct history history;
    struct file data;
    uint64_t old_length;
    struct buffer old_superblock;
};

static int hash_text(const char *text, size_t size, void *state)
{
    return XXH3_64bits_update(state, text, size) == XXH_OK ? 0 : -1;
}

static void hash_json(XXH3_state_t *state, json_t *json)
{
    if (json_dump_callback(json, hash_text, state, JSON_COMPACT | JSON_SORT_KEYS) != 0)
        abort();
    json_decref(json);
}

/* Of all that a user's commit can change. The checksums that `verify` supplies are left out, which
 * the commit number could not do. */
static uint64_t hash_contents(const struct catalog *catalog)
{
    XXH3_state_t *state = hash_begin();
    hash_json(state, json_pack("[ooos?O]", number_json(catalog->epoch),
                               number_json(catalog->next_id), number_json(catalog->declared_total),
                               catalog->fingerprint, catalog->groups));
    vec_foreach (at, &catalog->datasets) {
        const struct dataset *dataset = *at;
        hash_json(state, json_pack("[OOoo]", dataset->schema->json, dataset->attrs,
                                   paged_ranges_to_json(&dataset->chunks),
                                   paged_ranges_to_json(&dataset->live_rows)));
        const struct tile *tile;
        table_foreach (tile, number, &dataset->tiles, 0, UINT64_MAX) {
            uint64_t place[] = {number, tile->address};
            XXH3_64bits_update(state, place, sizeof place);
        }
    }
    return hash_end(state);
}

int adopt_note_origin(const char *path, struct catalog *catalog, struct error *err)
{
    struct file data = {0};
    uint8_t superblock[SUPERBLOCK_SIZE];
    int result = file_open(&data, io_system(), path, 0);
    result = result == 0 ? file_read_any(&data, superblock, sizeof superblock, 0, err)
                         : file_error(path, "open it", result, err);
    if (result == 0)
        catalog->origin = json_pack("{so so ss}", "length", number_json(data.opened.size),
                                    "superblock", text_base64_json(superblock, sizeof superblock),
                                    "contents", text_hex(hash_contents(catalog)).text);
    file_close(&data);
    return result;
}

static int refuse(const struct undoing *undoing, const char *why, struct error *err)
{
    return error_set(err, ERROR_REFUSED, "%s %s. Nothing was changed", undoing->path, why);
}

static int lock_manifest(struct undoing *undoing, struct error *err)
{
    struct io *io = undoing->io;
    char *path = text_format("%s" MANIFEST_SUFFIX, undoing->path);
    struct io_stat found;
    undoing->resumed = io->stat_path(io, path, &found) == -ENOENT;
    int result = 0;
    if (undoing->resumed && io->stat_path(io, undoing->undoing_path, &found) == -ENOENT)
        result = refuse(undoing, "has no manifest, so there is no adoption to take back", err);
    else
        result = manifest_lock(undoing->manifest, io,
                               undoing->resumed ? undoing->undoing_path : path, false, err);
    free(path);
    if (result == 0 && manifest_file(undoing->manifest)->opened.size == 0)
        return refuse(undoing, "was not adopted: the attempt broke off before its data changed",
                      err);
    return result;
}

static int read_origin(struct undoing *undoing, struct error *err)
{
    const struct catalog *catalog = undoing->history.catalog;
    const json_t *origin = catalog->origin;
    uint64_t contents = 0;
    if (!number_parse(json_object_get(origin, "length"), &undoing->old_length) ||
        !text_parse_base64(json_object_get(origin, "superblock"), &undoing->old_superblock) ||
        undoing->old_superblock.count != SUPERBLOCK_SIZE ||
        !text_parse_hex(json_string_value(json_object_get(origin, "contents")), &contents))
        return refuse(undoing,
                      "has no adoption to take back: it began as a store, was edited since, or was "
                      "adopted by a release that had no --undo",
                      err);
    /* A tile that was replaced twice may be back in its old place, with other bytes. */
    if (contents != hash_contents(catalog) || catalog->last_release != 0 ||
        catalog->foreign_end < undoing->old_length)
        return refuse(undoing, "has new commits since its adoption, which --undo would lose", err);
    return 0;
}

static int lock_data(struct undoing *undoing, struct error *err)
{
    struct io *io = undoing->io;
    int result = file_open_best(&undoing->data, io, undoing->path, 0);
    if (result != 0)
        return file_error(undoing->path, "open it", result, err);
    pid_t holder = 0;
    result = io->lock(io, undoing->data.fd, true, &holder);
    /* The probe also sees a reader that takes no lock, whose header is about to be cut off. */
    if (result == -EWOULDBLOCK || (result == 0 && io->probe(io, undoing->data.fd) == 1))
        return error_set(err, ERROR_BUSY, "%s is open in another process. Close it there",
                         undoing->path);
    return result == 0 ? 0 : file_error(undoing->path, "lock it", result, err);
}

/* Whether the file shows a header that the manifest records, down to its last byte. The first of
 * those stands for the file's own. */
static int shows_our_header(struct undoing *undoing, bool *ours, struct error *err)
{
    uint8_t superblock[SUPERBLOCK_SIZE];
    if (file_read_any(&undoing->data, superblock, sizeof superblock, 0, err) != 0)
        return -1;
    *ours = memcmp(superblock, undoing->old_superblock.items, sizeof superblock) == 0 &&
            (undoing->resumed || !undoing->history.stopped);
    vec_foreach (header, &undoing->history.headers) {
        uint64_t hash = 0;
        if (*ours || range_size(header->blocks) == 0 ||
            memcmp(header->superblock, superblock, sizeof superblock) != 0)
            continue;
        if (file_hash(&undoing->data, header->blocks.start, range_size(header->blocks), &hash,
                      err) != 0)
            return -1;
        *ours = hash == header->hash;
    }
    return 0;
}

static int check_unedited(struct undoing *undoing, json_t *notices, struct error *err)
{
    const struct history *history = &undoing->history;
    const struct io_stat *now = &undoing->data.opened;
    bool ours = false;
    if (shows_our_header(undoing, &ours, err) != 0)
        return -1;
    /* Overwriting a row changes nothing but the time, and so does copying the file. */
    bool dated = history->stopped && !undoing->resumed;
    bool touched = dated && now->modified != history->stop_time;
    if (!ours || now->size < undoing->old_length || (dated && now->size != history->stop_size) ||
        (touched && now->inode == history->inode))
        return refuse(undoing,
                      "was changed by another program since its adoption, so --undo cannot put it "
                      "back as it was",
                      err);
    if (touched)
        text_list_add(notices, "This is a copy of the adopted file. Any row that was "
                               "overwritten in place since keeps its new value.");
    return 0;
}

/* A killed daemon leaves the file without write permission. */
static int make_writable(struct undoing *undoing, struct error *err)
{
    const struct history *history = &undoing->history;
    struct io *io = undoing->io;
    bool restored = !history->stopped && io->set_mode(io, undoing->path, history->mode) == 0;
    if (restored && !undoing->data.writable) {
        file_close(&undoing->data);
        if (lock_data(undoing, err) != 0)
            return -1;
    }
    return undoing->data.writable ? 0 : refuse(undoing, "is read-only. Make it writable", err);
}

static int put_back(struct undoing *undoing, struct error *err)
{
    struct file *manifest = manifest_file(undoing->manifest);
    struct file *data = &undoing->data;
    if (!undoing->resumed && file_rename(manifest, undoing->undoing_path, true, err) != 0)
        return -1;
    /* Our header is cut off only once the superblock no longer points to it. */
    if (file_sync_folder(manifest, err) != 0 ||
        file_write(data, undoing->old_superblock.items, SUPERBLOCK_SIZE, 0, err) != 0 ||
        file_sync(data, err) != 0 || file_set_length(data, undoing->old_length, err) != 0 ||
        file_sync(data, err) != 0)
        return error_advise(err, "The data is safe. Mend the cause, and run this command again");
    ownership_retract(undoing->path); /* of a daemon that was killed */
    int result = undoing->io->remove(undoing->io, undoing->undoing_path);
    return result == 0 ? file_sync_folder(manifest, err)
                       : file_error(undoing->undoing_path, "remove it", result, err);
}

int adopt_undo(const char *path, json_t *notices, struct error *err)
{
    struct undoing undoing = {.io = io_system()};
    int result = undoing.io->resolve(undoing.io, path, &undoing.path);
    if (result != 0)
        return file_error(path, "find it", result, err);
    if (undoing.io->own(undoing.io, undoing.path, &undoing.io, err) != 0) {
        free(undoing.path);
        return -1;
    }
    undoing.undoing_path = text_format("%s" UNDOING_SUFFIX, undoing.path);
    undoing.manifest = manifest_new();
    bool done = lock_manifest(&undoing, err) == 0 &&
                history_read(undoing.manifest, &undoing.history, err) == 0 &&
                read_origin(&undoing, err) == 0 && lock_data(&undoing, err) == 0 &&
                check_unedited(&undoing, notices, err) == 0 && make_writable(&undoing, err) == 0 &&
                put_back(&undoing, err) == 0;
    file_close(&undoing.data);
    manifest_free(undoing.manifest);
    undoing.io->disown(undoing.io);
    history_free(&undoing.history);
    vec_free(&undoing.old_superblock);
    free(undoing.undoing_path);
    free(undoing.path);
    return done ? 0 : -1;
}
