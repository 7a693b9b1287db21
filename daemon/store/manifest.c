#include "daemon/store/manifest.h"

#include "daemon/catalog/record.h"
#include "daemon/store/line.h"

#include <errno.h>
#include <inttypes.h>

#define URGENT_MARGIN (64 * KIB)
#define LINE_OVERHEAD 128
#define CACHE_LIMIT (4 * MIB)

static int lock_file(struct file *file, struct error *err)
{
    pid_t holder = 0;
    int result = file->io->lock(file->io, file->fd, true, &holder);
    if (result != -EWOULDBLOCK)
        return result == 0 ? 0 : file_error(file->path, "lock it", result, err);
    char *who = holder > 0 ? text_format("pid %d", holder) : memory_string("another process");
    error_format(err, ERROR_BUSY,
                 "%.*s is already served by %s. Use that daemon, or end it with `h5writerctl stop`",
                 (int)(strrchr(file->path, '.') - file->path), file->path, who);
    free(who);
    return -1;
}

int manifest_lock(struct manifest *manifest, struct io *io, const char *path, bool create,
                  struct error *err)
{
    struct file *file = &manifest->file;
    /* The daemon before us may rename a new manifest over the one that we are about to lock. */
    for (int attempt = 0; attempt < 8; attempt++) {
        file_close(file);
        int result = file_open_best(file, io, path, create ? IO_CREATE : 0);
        if (result != 0) {
            file_error(path, "open it", result, err);
            if (result == -EACCES || result == -EROFS || result == -ENAMETOOLONG)
                err->code = ERROR_REFUSED;
            return -1;
        }
        if (lock_file(file, err) != 0)
            return -1;
        struct io_stat now;
        result = io->stat_path(io, path, &now);
        if (result != 0 && result != -ENOENT)
            return file_error(path, "find it", result, err);
        if (result == 0 && now.inode == file->opened.inode && now.device == file->opened.device) {
            file->opened = now;
            return 0;
        }
    }
    return error_set(err, ERROR_BUSY, "%s keeps being replaced by another process", path);
}

static int skip_line(void *context, uint64_t commit, const json_t *operations, struct error *err)
{
    (void)context, (void)commit, (void)operations, (void)err;
    return 0;
}

/* Tells a change in place from a mere `touch`. */
static bool still_has_its_lines(const struct manifest *manifest, const struct io_stat *now)
{
    struct manifest again = {.file = manifest->file};
    again.file.opened = *now;
    struct error ignored = {0};
    bool same = manifest_replay(&again, skip_line, NULL, &ignored) == 0 &&
                again.store_id == manifest->store_id && again.next_line == manifest->next_line &&
                again.size == manifest->size;
    error_clear(&ignored);
    return same;
}

int manifest_check(struct manifest *manifest, struct error *err)
{
    struct io_stat now;
    if (file_check(&manifest->file, manifest->size, &now, err) != 0)
        return -1;
    if (now.size != manifest->size + manifest->torn_size ||
        (now.modified != manifest->modified && !still_has_its_lines(manifest, &now)))
        return error_set(err, ERROR_STORAGE,
                         "%s was changed by another program while it was served. End that program",
                         manifest->file.path);
    manifest->modified = now.modified;
    return 0;
}

static uint64_t modified_now(const struct manifest *manifest)
{
    struct io_stat now = {0};
    (void)manifest->file.io->stat(manifest->file.io, manifest->file.fd, &now);
    return now.modified;
}

static int reserve_up_to(struct manifest *manifest, uint64_t start, uint64_t end)
{
    struct file *file = &manifest->file;
    bool untouched = modified_now(manifest) == manifest->modified;
    int result = file->io->reserve(file->io, file->fd, start, end - start);
    if (untouched)
        manifest->modified = modified_now(manifest);
    manifest->cannot_reserve = result == -EOPNOTSUPP;
    if (result != 0 && !manifest->cannot_reserve)
        return result;
    manifest->reserved = end;
    return 0;
}

int manifest_reserve(struct manifest *manifest, uint64_t size, bool urgent, struct error *err)
{
    struct file *file = &manifest->file;
    uint64_t start = MAX(manifest->reserved, manifest->size);
    uint64_t needed = manifest->size + size + LINE_OVERHEAD;
    if (needed + URGENT_MARGIN <= start)
        return 0;
    uint64_t ends[] = {needed + MAX(4 * URGENT_MARGIN, manifest->size / 8), needed + URGENT_MARGIN,
                       needed};
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(ends) && (ends[i] > needed || (urgent && needed > start));
         i++) {
        result = reserve_up_to(manifest, start, block_ceil(ends[i]));
        if (result == 0)
            return 0;
    }
    return urgent && needed <= start ? 0 : file_error(file->path, "grow", result, err);
}

static int write_sealed(struct manifest *manifest, struct buffer *line, struct error *err)
{
    line_seal(line);
    int result = file_write(&manifest->file, line->items, line->count, manifest->size, err);
    if (result == 0) {
        manifest->size += line->count;
    } else if (err->code == ERROR_NO_SPACE) { /* the store may go on, so leave no half of a line */
        (void)manifest->file.io->set_length(manifest->file.io, manifest->file.fd, manifest->size);
        manifest->reserved = 0; /* the cut gives back the blocks past the end */
    }
    manifest->modified = modified_now(manifest);
    vec_free(line);
    return result;
}

static int write_line(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                      struct error *err)
{
    struct buffer line = {0};
    vec_reserve(&line, operations->count + LINE_OVERHEAD);
    buffer_printf(&line, LINE_OPENING "%" PRIu64 ",\"commit\":%" PRIu64 ",\"ops\":[",
                  manifest->next_line, commit);
    buffer_add(&line, operations->items, operations->count - 1);
    buffer_add(&line, "]", 1);
    if (write_sealed(manifest, &line, err) != 0)
        return -1;
    manifest->next_line++;
    return 0;
}

static int sync_lines(struct manifest *manifest, struct error *err)
{
    if (file_sync(&manifest->file, err) != 0)
        return -1;
    if (manifest->size - manifest->dropped > CACHE_LIMIT) {
        manifest->file.io->drop_cache(manifest->file.io, manifest->file.fd);
        manifest->dropped = manifest->size;
    }
    return 0;
}

int manifest_append(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                    struct error *err)
{
    /* I6: the write would hide what someone else has done to the file. */
    if (manifest_check(manifest, err) != 0 || write_line(manifest, commit, operations, err) != 0)
        return -1;
    return sync_lines(manifest, err);
}

struct rewrite {
    struct manifest manifest;
    uint64_t commit;
};

static int emit_line(void *context, struct buffer *text, struct error *err)
{
    struct rewrite *rewrite = context;
    return write_line(&rewrite->manifest, rewrite->commit, text, err);
}

static int write_first_line(struct manifest *manifest, struct error *err)
{
    struct buffer line = {0};
    buffer_printf(&line,
                  "{\"format\":\"h5writerd\",\"version\":%d,\"store\":\"%s\",\"next\":%" PRIu64,
                  FORMAT_VERSION, text_hex(manifest->store_id).text, manifest->next_line);
    return write_sealed(manifest, &line, err);
}

/* A tile counts as changed by the commit of its line, and a start after a crash reads the tiles
 * that changed after the commit which the file shows. So only those get a later commit. */
static int write_catalog(struct rewrite *rewrite, const struct catalog *catalog, uint64_t shown,
                         struct error *err)
{
    rewrite->commit = shown;
    if (record_dump(catalog, emit_line, rewrite, err) != 0)
        return -1;
    rewrite->commit = catalog->commit;
    return record_dump_tiles_since(catalog, shown, emit_line, rewrite, err);
}

/* Makes an empty file that belongs to the manifest's owner, also if the daemon is root's. */
static int create_like(const struct manifest *manifest, const char *path, struct file *file,
                       struct error *err)
{
    struct io *io = manifest->file.io;
    struct io_stat like;
    int result = io->stat(io, manifest->file.fd, &like);
    if (result != 0) {
        file_error(manifest->file.path, "find it", result, err);
        return -1;
    }
    if (file_create(file, io, path, 0, err) != 0)
        return -1;
    file_copy_access(file, &like);
    return 0;
}

int manifest_rewrite(struct manifest *manifest, const struct catalog *catalog, uint64_t shown,
                     const struct buffer *last, struct error *err)
{
    struct io *io = manifest->file.io;
    struct rewrite rewrite = {
        {.store_id = catalog->store_id, .next_line = MAX(manifest->next_line, 1)}, 0};
    struct manifest *fresh = &rewrite.manifest;
    char *path = text_format("%s.new", manifest->file.path);
    /* Locked before it has its name, so that no second daemon can get in between. */
    bool failed = create_like(manifest, path, &fresh->file, err) != 0 ||
                  lock_file(&fresh->file, err) != 0 || write_first_line(fresh, err) != 0 ||
                  write_catalog(&rewrite, catalog, shown, err) != 0 ||
                  write_line(fresh, catalog->commit, last, err) != 0 ||
                  manifest_reserve(fresh, 0, false, err) != 0 || sync_lines(fresh, err) != 0 ||
                  file_rename(&fresh->file, manifest->file.path, true, err) != 0;
    if (failed)
        (void)io->remove(io, path);
    free(path);
    file_close(failed ? &fresh->file : &manifest->file);
    if (failed)
        return -1;
    *manifest = *fresh;
    manifest->base_size = manifest->size;
    return file_sync_folder(&manifest->file, err);
}

int manifest_cut_tail(struct manifest *manifest, char **saved, struct error *err)
{
    *saved = file_unused_path(&manifest->file, "torn");
    struct file copy = {0};
    char *tail = memory_resize(NULL, manifest->torn_size);
    bool failed = file_read(&manifest->file, tail, manifest->torn_size, manifest->size, err) != 0 ||
                  create_like(manifest, *saved, &copy, err) != 0 ||
                  file_write(&copy, tail, manifest->torn_size, 0, err) != 0;
    free(tail);
    file_close(&copy);
    if (failed && err->code == ERROR_NO_SPACE) {
        (void)manifest->file.io->remove(manifest->file.io, *saved);
        free(*saved);
        *saved = NULL;
        error_clear(err);
        failed = false;
    }
    /* The next line's sync covers the cut. A crash before it leaves a torn tail again. */
    if (failed || file_set_length(&manifest->file, manifest->size, err) != 0)
        return -1;
    manifest->torn_size = 0;
    manifest->modified = modified_now(manifest);
    return 0;
}
