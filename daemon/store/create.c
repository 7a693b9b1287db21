#include "daemon/store/create.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "daemon/h5/header.h"
#include "daemon/store/foreign.h"

#include <sys/stat.h>

/* I8: only the manifest of a store that never held anything is written over. */
static int set_manifest_aside(const struct store_options *options, struct store_files *files,
                              struct error *err)
{
    struct file *manifest = manifest_file(files->manifest);
    if (manifest->opened.size == 0)
        return 0;
    struct history history;
    bool unused = history_read(files->manifest, &history, err) == 0 && history.catalog->commit == 0;
    history_free(&history);
    error_clear(err);
    if (unused)
        return 0;
    char *aside = file_unused_path(manifest, "old");
    int result = file_rename(manifest, aside, false, err);
    if (result == 0) {
        files_notice(
            options, REMEDY_NONE,
            "%s was deleted or moved, so this is a fresh store. Its old manifest is now "
            "%s. If the file was moved, give that the file's new name with " MANIFEST_SUFFIX
            " added",
            files->path, aside);
        result = manifest_lock(files->manifest, files->io, files->manifest_path, true, err);
    }
    free(aside);
    return result;
}

static int write_empty_file(struct file *file, const struct catalog *catalog, struct header *header,
                            struct error *err)
{
    struct snapshot *snapshot = snapshot_take(catalog);
    struct h5_header built = {0};
    int result = h5_build_header(snapshot, BLOCK, &built, err);
    snapshot_free(snapshot);
    if (result != 0)
        return -1;
    *header = (struct header){.blocks = {BLOCK, BLOCK + built.size},
                              .hash = XXH3_64bits(built.bytes, built.size),
                              .end = built.end};
    memcpy(header->superblock, built.superblock, SUPERBLOCK_SIZE);
    char *bytes = memset(memory_blocks(header->end), 0, header->end);
    memcpy(bytes, built.superblock, SUPERBLOCK_SIZE);
    memcpy(bytes + BLOCK, built.bytes, built.size);
    result = file_write(file, bytes, header->end, 0, err) == 0 ? file_sync(file, err) : -1;
    free(bytes);
    free(built.bytes);
    return result;
}

/* The file gets its name last, so that it is never seen incomplete or without its manifest. */
static int create_files(struct store_files *files, struct file *file, struct error *err)
{
    struct header header;
    struct io_stat written;
    struct catalog *catalog = catalog_new(files->io->random(files->io));
    int result = write_empty_file(file, catalog, &header, err);
    if (result == 0) {
        result = files->io->stat(files->io, file->fd, &written);
        if (result != 0)
            result = file_error(file->path, "find it", result, err);
    }
    if (result == 0) {
        struct record last[] = {
            {RECORD_HEADER, .header = header},
            {RECORD_STOP, .file = {.size = written.size, .modified = written.modified}}};
        result =
            manifest_rewrite(files->manifest, catalog, header.commit, last, COUNT_OF(last), err);
    }
    catalog_free(catalog);
    return result == 0 ? file_rename(file, files->path, false, err) : -1;
}

/* A kill leaves a store without the permission to write, which a new file is not to inherit. */
static void inherit_access(struct file *file, struct io_stat like)
{
    like.mode |= S_IWUSR;
    file_copy_access(file, &like);
}

/* `like` is the file that it stands in for, or NULL. */
static int create_under_other_name(struct store_files *files, const struct io_stat *like,
                                   struct error *err)
{
    char *temporary = text_format("%s.creating", files->path);
    struct file file = {0};
    int result = file_create(&file, files->io, temporary, IO_DIRECT, err);
    if (result == 0 && like != NULL)
        inherit_access(&file, *like);
    if (result == 0 && create_files(files, &file, err) != 0) {
        (void)files->io->remove(files->io, temporary);
        result = -1;
    }
    file_close(&file);
    free(temporary);
    return result;
}

int create_store(const struct store_options *options, struct store_files *files, struct error *err)
{
    if (set_manifest_aside(options, files, err) != 0)
        return -1;
    struct io_stat found;
    if (files->io->stat_path(files->io, files->path, &found) == 0)
        return 0; /* another daemon came and went while the manifest was set aside */
    return create_under_other_name(files, NULL, err);
}

/* A manifest names the data, so a new one for an old file is as private as that file. */
static void match_new_manifest_to_data(struct store_files *files)
{
    struct file *manifest = manifest_file(files->manifest);
    if (manifest->opened.size == 0)
        inherit_access(manifest, files->data.opened);
}

int create_replacement(struct store_files *files, struct error *err)
{
    if (!files_are_writable(files)) {
        error_format(err, ERROR_REFUSED, "%s is read-only, so it was not overwritten",
                     files->data.writable ? files->manifest_path : files->path);
        return remedy_set(err, REMEDY_MAKE_WRITABLE);
    }
    struct io_stat old = files->data.opened;
    int result = files->io->remove(files->io, files->path);
    if (result != 0)
        return error_set(err, ERROR_REFUSED, "%s: cannot overwrite it: %s", files->path,
                         strerror(-result));
    match_new_manifest_to_data(files);
    file_close(&files->data); /* which frees its room */
    log_line("%s was not a sound store, and is overwritten", files->path);
    return create_under_other_name(files, &old, err);
}

static int install_adopted(struct store_files *files, struct catalog *catalog,
                           const struct catalog *old, uint32_t mode, struct error *err)
{
    struct file *data = &files->data;
    struct ranges used = catalog_used_space(catalog);
    catalog->foreign_end = block_ceil(MAX(ranges_end(&used), data->opened.size));
    vec_free(&used);
    /* The file's own header stands in as the live one, which a start then replaces. */
    struct header header = {
        .hash = XXH3_64bits("", 0), .end = catalog->foreign_end, .commit = catalog->commit - 1};
    if (record_check(catalog, err) != 0 ||
        file_read_any(data, header.superblock, SUPERBLOCK_SIZE, 0, err) != 0 ||
        file_set_length(data, catalog->foreign_end, err) != 0 || file_sync(data, err) != 0)
        return -1;
    foreign_note(catalog, old, header.superblock);
    struct record last[] = {{RECORD_OPEN, .file = {.mode = mode, .inode = data->opened.inode}},
                            {RECORD_HEADER, .header = header}};
    match_new_manifest_to_data(files);
    return manifest_rewrite(files->manifest, catalog, header.commit, last, COUNT_OF(last), err);
}

static void keep_protection(struct catalog *catalog, const struct catalog *old)
{
    vec_foreach (dataset, &catalog->datasets) {
        const struct dataset *before = catalog_find(old, (*dataset)->schema->name);
        if (before == NULL || before->schema->chunk_rows != (*dataset)->schema->chunk_rows)
            continue;
        paged_ranges_foreach (run, &before->once_complete) {
            struct ranges held = paged_ranges_within(&before->chunks, run);
            catalog_protect(catalog, *dataset, &held);
            vec_free(&held);
        }
    }
}

int create_adopted(const struct store_options *options, struct store_files *files,
                   const struct history *history, struct error *err)
{
    const struct catalog *old = history != NULL ? history->catalog : NULL;
    bool crashed = history != NULL && !history->stopped;
    uint32_t mode = crashed ? history->mode : files->data.opened.mode & 07777;
    if (!files_are_writable(files)) {
        error_format(err, ERROR_REFUSED, "%s %s, but it is read-only", files->path,
                     old != NULL ? "was edited, and must be adopted again" : "is to be adopted");
        return remedy_set(err, REMEDY_MAKE_WRITABLE);
    }
    struct catalog *catalog = NULL;
    json_t *notices = json_array();
    int result = options->adopt(options->adopt_context, files->path, old, &catalog, notices, err);
    if (result == 0) {
        catalog->store_id = old != NULL ? old->store_id : files->io->random(files->io);
        catalog->commit = old != NULL ? old->commit + 1 : 1;
        catalog->epoch = old != NULL ? old->epoch + 1 : 0;
        if (old != NULL)
            keep_protection(catalog, old);
        result = install_adopted(files, catalog, old, mode, err);
        catalog_free(catalog);
    }
    if (result == 0 && old != NULL)
        files_notice(options, REMEDY_NONE,
                     "%s was edited since its %s, and is adopted as it is now%s", files->path,
                     crashed ? "daemon died" : "last clean stop",
                     old->shelves > 0 ? ". What `undo` could restore is gone" : "");
    for (size_t i = 0; result == 0 && i < json_array_size(notices); i++)
        files_notice(options, REMEDY_NONE, "%s", json_string_value(json_array_get(notices, i)));
    json_decref(notices);
    return result;
}
