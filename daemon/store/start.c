#include "daemon/store/start.h"

#include "base/text.h"
#include "daemon/store/create.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

/* Gives `*found` a mode of 0 if the path is absent. */
static int look_for(struct io *io, const char *path, struct io_stat *found, struct error *err)
{
    int result = io->stat_path(io, path, found);
    if (result == -ENOENT) {
        *found = (struct io_stat){0};
        return 0;
    }
    if (result == -ENAMETOOLONG || result == -EACCES)
        return error_set(err, ERROR_REFUSED, "%s: %s", path, strerror(-result));
    if (result != 0)
        return file_error(path, "find it", result, err);
    if (S_ISREG(found->mode))
        return 0;
    error_format(err, ERROR_REFUSED, "%s is not a regular file", path);
    return remedy_set(err, REMEDY_CHOOSE_OTHER_PATH);
}

static int refuse_foreign_file(const struct store_options *options, const struct store_files *files,
                               struct error *err)
{
    struct file_identity identity = {0};
    if (options->identify != NULL)
        options->identify(files->path, &identity);
    if (identity.marked) {
        error_format(err, ERROR_REFUSED, "%s was written as a store, but it has no manifest",
                     files->path);
        return remedy_set(err, REMEDY_BRING_MANIFEST);
    }
    error_format(err, ERROR_REFUSED, "%s is not a store: it has no manifest", files->path);
    return remedy_set(err, REMEDY_ADOPT);
}

/* SMB replaces a file in two steps, between which a daemon may be cut off. It had synced the new
 * manifest by then. One that is not whole is from an adoption that broke off. */
static int finish_replacing_manifest(struct store_files *files, struct io_stat *found,
                                     struct error *err)
{
    char *path = text_format("%s" MANIFEST_DRAFT_SUFFIX, files->manifest_path);
    struct manifest *draft = manifest_new();
    struct history history = {0};
    struct error ignored = {0};
    bool is_whole = file_open(manifest_file(draft), files->io, path, 0) == 0 &&
                    history_read(draft, &history, &ignored) == 0 &&
                    manifest_lines(draft)->torn_size == 0;
    int result = 0;
    if (is_whole && file_rename(manifest_file(draft), files->manifest_path, false, err) != 0)
        result = -1;
    error_clear(&ignored);
    history_free(&history);
    manifest_free(draft);
    free(path);
    return result == 0 ? look_for(files->io, files->manifest_path, found, err) : -1;
}

/* Locks the manifest, and creates the store if need be. */
static int claim(const struct store_options *options, struct store_files *files, struct error *err)
{
    struct io_stat data;
    struct io_stat manifest;
    if (look_for(files->io, files->path, &data, err) != 0 ||
        look_for(files->io, files->manifest_path, &manifest, err) != 0)
        return -1;
    if (data.mode == 0 && !options->create)
        return error_set(err, ERROR_UNAVAILABLE, "there is no store at %s", files->path);
    if (data.mode != 0 && manifest.mode == 0 &&
        finish_replacing_manifest(files, &manifest, err) != 0)
        return -1;
    if (data.mode != 0 && manifest.mode == 0 && !options->take_foreign && !options->overwrite)
        return refuse_foreign_file(options, files, err);
    if (manifest_lock(files->manifest, files->io, files->manifest_path, true, err) != 0 ||
        look_for(files->io, files->path, &data, err) != 0)
        return -1;
    return data.mode == 0 && options->create ? create_store(options, files, err) : 0;
}

/* I7: what a killed daemon left only in the page cache must be durable before anything builds on
 * it, and what a failed sync left there must not be believed. */
static int sync_and_drop_cache(struct file *file, struct error *err)
{
    if (file_sync(file, err) != 0)
        return -1;
    file->io->drop_cache(file->io, file->fd);
    return 0;
}

static int read_history(struct store_files *files, struct history *history, struct error *err)
{
    if (history_read(files->manifest, history, err) == 0)
        return 0;
    return err->code == ERROR_CORRUPT ? remedy_set(err, REMEDY_RESTORE_MANIFEST) : -1;
}

static int read_and_diagnose(const struct store_options *options, struct store_files *files,
                             struct history *history, struct diagnosis *diagnosis,
                             struct error *err)
{
    struct file *manifest = manifest_file(files->manifest);
    diagnosis_free(diagnosis);
    history_free(history);
    if (sync_and_drop_cache(manifest, err) != 0 ||
        (manifest->writable && file_sync_folder(manifest, err) != 0) ||
        read_history(files, history, err) != 0 ||
        files_open_data(files, history->stopped ? 0 : history->mode, err) != 0 ||
        sync_and_drop_cache(&files->data, err) != 0)
        return -1;
    return diagnose(options, files, history, diagnosis, err);
}

static int adopt_foreign_file(const struct store_options *options, struct store_files *files,
                              struct error *err)
{
    if (!options->take_foreign || options->adopt == NULL)
        return refuse_foreign_file(options, files, err);
    return files_open_data(files, 0, err) == 0 ? create_adopted(options, files, NULL, err) : -1;
}

static int load(const struct store_options *options, struct store_files *files,
                struct history *history, struct diagnosis *diagnosis, struct error *err)
{
    bool has_manifest = manifest_lines(files->manifest)->size > 0 ||
                        manifest_file(files->manifest)->opened.size > 0;
    if (!has_manifest && adopt_foreign_file(options, files, err) != 0)
        return -1;
    do {
        if (read_and_diagnose(options, files, history, diagnosis, err) != 0 ||
            (diagnosis->edited && create_adopted(options, files, history, err) != 0))
            return -1;
    } while (diagnosis->edited);
    return 0;
}

/* A sound store is kept, for its client to empty in one commit. */
static int load_or_replace(const struct store_options *options, struct store_files *files,
                           struct history *history, struct diagnosis *diagnosis, struct error *err)
{
    struct store_options plain = {.notice = options->notice,
                                  .notice_context = options->notice_context};
    if (load(&plain, files, history, diagnosis, err) == 0)
        return 0;
    if (err->code != ERROR_CORRUPT && err->code != ERROR_REFUSED && err->code != ERROR_UNSUPPORTED)
        return -1;
    error_clear(err);
    if (files_open_data(files, 0, err) != 0 || create_replacement(files, err) != 0)
        return -1;
    return load(&plain, files, history, diagnosis, err);
}

static int cut_torn_tail(const struct store_options *options, struct store_files *files,
                         struct error *err)
{
    uint64_t size = manifest_lines(files->manifest)->torn_size;
    if (size == 0 || !manifest_file(files->manifest)->writable)
        return 0;
    char *saved = NULL;
    int result = manifest_cut_tail(files->manifest, &saved, err);
    if (result == 0)
        files_notice(options, REMEDY_NONE,
                     "%s ended in a torn line of %" PRIu64 " bytes, which was cut off and %s%s. "
                     "Any chunk that it held is listed as missing",
                     files->manifest_path, size, saved != NULL ? "saved as " : "not saved, ",
                     saved != NULL ? saved : "since the disk is full");
    free(saved);
    return result;
}

static void give_notices(const struct store_options *options, const struct diagnosis *diagnosis)
{
    vec_foreach (notice, &diagnosis->notices)
        options->notice(options->notice_context, notice);
}

/* I10: a line that the displaced owner had under way then goes to a file that has lost its name. */
static int shut_out_displaced_owner(const struct store_options *options, struct store_files *files,
                                    struct error *err)
{
    if (!file_disk(&files->data).displaced_owner || !files_are_writable(files))
        return 0;
    if (manifest_replace_by_copy(files->manifest, err) == 0)
        return 0;
    if (err->code != ERROR_NO_SPACE) /* a full disk must not keep a user from dropping chunks */
        return -1;
    error_clear(err);
    files_notice(options, REMEDY_NONE,
                 "%s: the disk has no room for a new manifest, so the owner before this one could "
                 "still harm it. Make sure that it has ended",
                 files->path);
    return 0;
}

/* It would pass for the manifest if that were ever moved away. */
static void remove_stale_draft(const struct store_files *files)
{
    char *path = text_format("%s" MANIFEST_DRAFT_SUFFIX, files->manifest_path);
    if (files->io->stat_path(files->io, path, &(struct io_stat){0}) == 0)
        (void)files->io->remove(files->io, path);
    free(path);
}

static void warn_of_disk(const struct store_options *options, const struct store_files *files)
{
    struct io_disk disk = file_disk(&files->data);
    if (disk.in_memory)
        files_notice(options, REMEDY_NONE, "%s is on %s, which keeps nothing over a restart",
                     files->path, disk.name);
    else if (disk.shared)
        files_notice(options, REMEDY_SEE_STATUS,
                     "%s is on %s, where its readers cannot be detected", files->path, disk.name);
}

/* A refusal leaves no file behind. */
static void remove_empty_manifest(const struct store_files *files)
{
    struct io_stat found;
    if (manifest_file(files->manifest)->path != NULL &&
        files->io->stat_path(files->io, files->manifest_path, &found) == 0 && found.size == 0)
        (void)files->io->remove(files->io, files->manifest_path);
}

static int claim_and_load(const struct store_options *options, struct store_files *files,
                          struct history *history, struct diagnosis *diagnosis, struct error *err)
{
    int result = claim(options, files, err);
    bool manifest_is_ours = result == 0 || err->code != ERROR_BUSY;
    if (result == 0 && options->overwrite)
        result = load_or_replace(options, files, history, diagnosis, err);
    else if (result == 0)
        result = load(options, files, history, diagnosis, err);
    if (result != 0 && manifest_is_ours && (options->create || options->take_foreign))
        remove_empty_manifest(files);
    return result;
}

int start_load(const struct store_options *options, struct store_files *files,
               struct history *history, struct diagnosis *diagnosis, struct error *err)
{
    int result = files_locate(files, options->io, options->path);
    if (result != 0)
        error_format(err, options->create ? ERROR_REFUSED : ERROR_UNAVAILABLE,
                     "%s: cannot reach its folder: %s", options->path, strerror(-result));
    if (result != 0 || files_own(files, err) != 0 ||
        claim_and_load(options, files, history, diagnosis, err) != 0 ||
        cut_torn_tail(options, files, err) != 0 ||
        shut_out_displaced_owner(options, files, err) != 0) {
        files_close(files);
        return -1;
    }
    remove_stale_draft(files);
    give_notices(options, diagnosis);
    warn_of_disk(options, files);
    return 0;
}

static int open_to_read(struct file *file, struct io *io, const char *path, unsigned flags,
                        struct error *err)
{
    int result = file_open(file, io, path, flags);
    return result == 0 ? 0 : file_error(path, "open it", result, err);
}

static int examine(const struct store_options *options, struct store_files *files,
                   struct history *history, struct catalog **catalog, struct records *drops,
                   struct error *err)
{
    if (open_to_read(manifest_file(files->manifest), files->io, files->manifest_path, 0, err) !=
            0 ||
        open_to_read(&files->data, files->io, files->path, IO_DIRECT, err) != 0 ||
        read_history(files, history, err) != 0)
        return -1;
    struct diagnosis diagnosis = {0};
    int result = diagnose(options, files, history, &diagnosis, err);
    if (result == 0 && diagnosis.live == NULL)
        give_notices(options, &diagnosis);
    else if (result == 0 && diagnosis.live->commit < history->catalog->commit)
        files_notice(options, REMEDY_NONE, "%s: the file does not show its latest commits yet",
                     files->path);
    if (manifest_lines(files->manifest)->torn_size > 0)
        files_notice(options, REMEDY_NONE, "%s ends in a torn line", files->manifest_path);
    vec_foreach (drop, &diagnosis.drops)
        records_add(drops, *drop);
    if (files->data.overlay != NULL)
        vec_foreach (record, &history->carried)
            records_add(drops, *record);
    if (!diagnosis.edited) {
        *catalog = history->catalog;
        history->catalog = NULL;
    }
    diagnosis_free(&diagnosis);
    return result;
}

int start_examine(const struct store_options *options, struct catalog **catalog,
                  struct records *drops, struct error *err)
{
    *catalog = NULL;
    struct store_files files;
    struct history history = {0};
    int result = files_locate(&files, options->io, options->path);
    if (result == 0)
        result = examine(options, &files, &history, catalog, drops, err);
    else
        result = file_error(options->path, "find it", result, err);
    history_free(&history);
    files_close(&files);
    return result;
}
