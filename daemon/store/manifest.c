#include "daemon/store/manifest.h"

#include "daemon/catalog/remedy.h"
#include "daemon/store/line.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>

#define URGENT_MARGIN (64 * KIB)
#define LINE_OVERHEAD 128
#define CACHE_LIMIT (4 * MIB)

struct manifest {
    struct file file;
    struct manifest_lines lines;
    uint64_t reserved; /* blocks are set aside up to here */
    bool cannot_reserve;
    uint64_t modified; /* the file's time after our own last change */
    uint64_t dropped;  /* the page cache was last dropped at this size */
};

struct manifest *manifest_new(void)
{
    return memory_zeroed(sizeof(struct manifest));
}

void manifest_free(struct manifest *manifest)
{
    if (manifest != NULL)
        file_close(&manifest->file);
    free(manifest);
}

struct file *manifest_file(struct manifest *manifest)
{
    return &manifest->file;
}

const struct manifest_lines *manifest_lines(const struct manifest *manifest)
{
    return &manifest->lines;
}

bool manifest_can_reserve(const struct manifest *manifest)
{
    return !manifest->cannot_reserve;
}

static int lock_file(struct file *file, struct error *err)
{
    pid_t holder = 0;
    int result = file->io->lock(file->io, file->fd, true, &holder);
    if (result != -EWOULDBLOCK)
        return result == 0 ? 0 : file_error(file->path, "lock it", result, err);
    char *who = holder > 0 ? text_format("pid %d", holder) : memory_string("another process");
    error_format(err, ERROR_BUSY, "%.*s is already served by %s",
                 (int)(strrchr(file->path, '.') - file->path), file->path, who);
    free(who);
    return remedy_set(err, REMEDY_USE_OWNER);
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

int manifest_scan(struct manifest *manifest, line_visitor *visit, void *context, struct error *err)
{
    struct file *file = &manifest->file;
    *manifest = (struct manifest){.file = *file};
    int result = file->io->stat(file->io, file->fd, &file->opened);
    if (result != 0)
        return file_error(file->path, "find it", result, err);
    manifest->modified = file->opened.modified;
    manifest->dropped = file->opened.size;
    return scan_manifest(file, &manifest->lines, visit, context, err);
}

/* Tells a change in place from a mere `touch`. */
static bool still_has_its_lines(const struct manifest *manifest, const struct io_stat *now)
{
    struct file file = manifest->file;
    file.opened = *now;
    struct manifest_lines found;
    struct error ignored = {0};
    bool same = scan_manifest(&file, &found, NULL, NULL, &ignored) == 0 &&
                found.store_id == manifest->lines.store_id && found.next == manifest->lines.next &&
                found.size == manifest->lines.size;
    error_clear(&ignored);
    return same;
}

int manifest_check(struct manifest *manifest, struct error *err)
{
    struct io_stat now;
    if (file_check(&manifest->file, manifest->lines.size, &now, err) != 0)
        return -1;
    if (now.size != manifest->lines.size + manifest->lines.torn_size ||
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
    uint64_t start = MAX(manifest->reserved, manifest->lines.size);
    uint64_t needed = manifest->lines.size + size + LINE_OVERHEAD;
    if (needed + URGENT_MARGIN <= start)
        return 0;
    /* Much at a time if the disk allows, and else the margin. An urgent line may do without. */
    uint64_t plenty = MAX(4 * URGENT_MARGIN, manifest->lines.size / 8);
    int result = reserve_up_to(manifest, start, block_ceil(needed + plenty));
    if (result != 0)
        result = reserve_up_to(manifest, start, block_ceil(needed + URGENT_MARGIN));
    if (result != 0 && urgent)
        result = needed <= start ? 0 : reserve_up_to(manifest, start, block_ceil(needed));
    return result == 0 ? 0 : file_error(file->path, "grow", result, err);
}

static int write_sealed(struct manifest *manifest, struct buffer *line, struct error *err)
{
    line_seal(line);
    int result = file_write(&manifest->file, line->items, line->count, manifest->lines.size, err);
    if (result == 0) {
        manifest->lines.size += line->count;
    } else if (err->code == ERROR_NO_SPACE) { /* the store may go on, so leave no half of a line */
        (void)manifest->file.io->set_length(manifest->file.io, manifest->file.fd,
                                            manifest->lines.size);
        manifest->reserved = 0; /* the cut gives back the blocks past the end */
    }
    manifest->modified = modified_now(manifest);
    vec_free(line);
    return result;
}

static int write_line(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                      struct error *err)
{
    assert(operations->count > 0 && manifest->lines.torn_size == 0);
    struct buffer line = {0};
    vec_reserve(&line, operations->count + LINE_OVERHEAD);
    buffer_printf(&line, LINE_OPENING "%" PRIu64 ",\"commit\":%" PRIu64 ",\"ops\":[",
                  manifest->lines.next, commit);
    buffer_add(&line, operations->items, operations->count - 1);
    buffer_add(&line, "]", 1);
    if (write_sealed(manifest, &line, err) != 0)
        return -1;
    manifest->lines.next++;
    return 0;
}

static int sync_lines(struct manifest *manifest, struct error *err)
{
    if (file_sync(&manifest->file, err) != 0)
        return -1;
    if (manifest->lines.size > manifest->dropped + CACHE_LIMIT) {
        manifest->file.io->drop_cache(manifest->file.io, manifest->file.fd);
        manifest->dropped = manifest->lines.size;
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
                  FORMAT_VERSION, text_hex(manifest->lines.store_id).text, manifest->lines.next);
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
                     const struct record *last, size_t last_count, struct error *err)
{
    struct io *io = manifest->file.io;
    /* Line numbers go on rising, unless it is another store's now. */
    uint64_t next = manifest->lines.store_id == catalog->store_id ? manifest->lines.next : 1;
    struct rewrite rewrite = {
        .manifest.lines = {.store_id = catalog->store_id, .next = MAX(next, 1)}};
    struct buffer last_line = {0};
    for (size_t i = 0; i < last_count; i++)
        record_encode(&last_line, &last[i]);
    struct manifest *fresh = &rewrite.manifest;
    char *path = text_format("%s.new", manifest->file.path);
    /* Locked before it has its name, so that no second daemon can get in between. */
    bool failed = create_like(manifest, path, &fresh->file, err) != 0 ||
                  lock_file(&fresh->file, err) != 0 || write_first_line(fresh, err) != 0 ||
                  write_catalog(&rewrite, catalog, shown, err) != 0 ||
                  write_line(fresh, catalog->commit, &last_line, err) != 0 ||
                  manifest_reserve(fresh, 0, false, err) != 0 || sync_lines(fresh, err) != 0 ||
                  file_rename(&fresh->file, manifest->file.path, true, err) != 0;
    if (failed)
        (void)io->remove(io, path);
    free(path);
    vec_free(&last_line);
    file_close(failed ? &fresh->file : &manifest->file);
    if (failed)
        return -1;
    *manifest = *fresh;
    return file_sync_folder(&manifest->file, err);
}

int manifest_cut_tail(struct manifest *manifest, char **saved, struct error *err)
{
    *saved = file_unused_path(&manifest->file, "torn");
    struct file copy = {0};
    char *tail = memory_resize(NULL, manifest->lines.torn_size);
    bool failed = file_read(&manifest->file, tail, manifest->lines.torn_size, manifest->lines.size,
                            err) != 0 ||
                  create_like(manifest, *saved, &copy, err) != 0 ||
                  file_write(&copy, tail, manifest->lines.torn_size, 0, err) != 0;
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
    if (failed || file_set_length(&manifest->file, manifest->lines.size, err) != 0)
        return -1;
    manifest->lines.torn_size = 0;
    manifest->modified = modified_now(manifest);
    return 0;
}
