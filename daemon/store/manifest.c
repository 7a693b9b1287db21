#include "daemon/store/manifest.h"

#include "daemon/catalog/remedy.h"
#include "daemon/store/line.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>

#define URGENT_MARGIN (64 * KIB)
#define LINE_OVERHEAD 128
#define CACHE_LIMIT (4 * MIB)
#define RENAME_TRIES 100
#define RENAME_PAUSE_SECONDS 0.1

struct manifest {
    struct file file;
    struct manifest_lines lines;
    uint64_t reserved; /* blocks are set aside up to here */
    bool cannot_reserve, may_upgrade;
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
    if (now.size != manifest->lines.size + manifest->lines.torn_size + manifest->lines.padding ||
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

static void drop_cache_if_due(struct manifest *manifest)
{
    if (manifest->lines.size > manifest->dropped + CACHE_LIMIT) {
        manifest->file.io->drop_cache(manifest->file.io, manifest->file.fd);
        manifest->dropped = manifest->lines.size;
    }
}

/* The cut gives back the blocks past the end, too. */
static bool cut_after_lines(struct manifest *manifest)
{
    struct file *file = &manifest->file;
    manifest->reserved = 0;
    bool is_cut = file->io->set_length(file->io, file->fd, manifest->lines.size) == 0;
    if (is_cut)
        manifest->lines.padding = 0;
    manifest->modified = modified_now(manifest);
    return is_cut;
}

static int write_sealed(struct manifest *manifest, struct buffer *line, uint64_t padding,
                        struct error *err)
{
    struct manifest_lines *lines = &manifest->lines;
    line_seal(line);
    uint64_t end = lines->size + line->count;
    if (line->count <= lines->padding) {
        padding = lines->padding - line->count;
    } else {
        padding = MIN(padding, MAX(manifest->reserved, end) - end);
        vec_reserve(line, padding);
        memset(line->items + line->count, PADDING, padding);
        line->count += padding;
    }
    int result = file_write(&manifest->file, line->items, line->count, lines->size, err);
    if (result == 0) {
        lines->size = end;
        lines->padding = padding;
    } else if (err->code == ERROR_NO_SPACE) { /* the store may go on, so leave no half of a line */
        (void)cut_after_lines(manifest);
    }
    manifest->modified = modified_now(manifest);
    vec_free(line);
    return result;
}

static int write_line(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                      uint64_t padding, struct error *err)
{
    assert(operations->count > 0 && manifest->lines.torn_size == 0);
    struct buffer line = {0};
    vec_reserve(&line, operations->count + LINE_OVERHEAD);
    buffer_printf(&line, LINE_OPENING "%" PRIu64 ",\"commit\":%" PRIu64 ",\"ops\":[",
                  manifest->lines.next, commit);
    buffer_add(&line, operations->items, operations->count - 1);
    buffer_add(&line, "]", 1);
    if (write_sealed(manifest, &line, padding, err) != 0)
        return -1;
    manifest->lines.next++;
    return 0;
}

static int sync_lines(struct manifest *manifest, struct error *err)
{
    if (file_sync(&manifest->file, err) != 0)
        return -1;
    if (manifest->lines.padding == 0)
        drop_cache_if_due(manifest);
    return 0;
}

int manifest_append(struct manifest *manifest, uint64_t commit, const struct buffer *operations,
                    uint64_t padding, struct error *err)
{
    /* I6: the write would hide what someone else has done to the file. */
    if (manifest_check(manifest, err) != 0)
        return -1;
    /* Padding that has left the page cache would be read back for each line. */
    if (operations->count + LINE_OVERHEAD > manifest->lines.padding)
        drop_cache_if_due(manifest);
    return write_line(manifest, commit, operations, padding, err) == 0 ? sync_lines(manifest, err)
                                                                       : -1;
}

void manifest_unpad(struct manifest *manifest)
{
    struct error ignored = {0};
    if (manifest->lines.padding > 0 && cut_after_lines(manifest))
        (void)manifest_reserve(manifest, 0, false, &ignored); /* for a start on a full disk */
    error_clear(&ignored);
}

void manifest_allow_upgrade(struct manifest *manifest)
{
    manifest->may_upgrade = true;
}

bool manifest_awaits_upgrade(const struct manifest *manifest)
{
    return manifest->may_upgrade && manifest->lines.version < FORMAT_VERSION;
}

struct rewrite {
    struct manifest manifest;
    uint64_t commit;
};

static int emit_line(void *context, struct buffer *text, struct error *err)
{
    struct rewrite *rewrite = context;
    return write_line(&rewrite->manifest, rewrite->commit, text, 0, err);
}

static int write_first_line(struct manifest *manifest, struct error *err)
{
    struct buffer line = {0};
    buffer_printf(
        &line, "{\"format\":\"h5writerd\",\"version\":%d,\"store\":\"%s\",\"next\":%" PRIu64,
        manifest->lines.version, text_hex(manifest->lines.store_id).text, manifest->lines.next);
    return write_sealed(manifest, &line, 0, err);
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

/* Locked before it has its name, so that no second daemon can get in between. */
static int begin_draft(const struct manifest *manifest, struct manifest *draft, struct error *err)
{
    char *path = text_format("%s" MANIFEST_DRAFT_SUFFIX, manifest->file.path);
    int result = create_like(manifest, path, &draft->file, err);
    free(path);
    return result == 0 ? lock_file(&draft->file, err) : -1;
}

static int discard_draft(struct manifest *draft)
{
    if (draft->file.path != NULL)
        (void)draft->file.io->remove(draft->file.io, draft->file.path);
    file_close(&draft->file);
    return -1;
}

/* SMB renames over no open file. Its client then removes that file first, which takes effect only
 * once every other program has closed it. So after a failure the old manifest may be gone, and the
 * draft must stay for the next start to find. */
static int rename_over_closed(struct manifest *manifest, struct manifest *draft, struct error *err)
{
    if (file_sync_folder(&draft->file, err) != 0)
        return discard_draft(draft);
    struct io *io = manifest->file.io;
    char *path = memory_string(manifest->file.path);
    file_close(&manifest->file);
    int result = file_rename(&draft->file, path, true, err);
    for (int tries = 1; result != 0 && tries < RENAME_TRIES; tries++) {
        io->sleep(io, RENAME_PAUSE_SECONDS);
        result = file_rename(&draft->file, path, true, err);
    }
    struct error ignored = {0};
    if (result == 0) {
        error_clear(err);
    } else if (manifest_lock(manifest, io, path, false, &ignored) == 0) {
        discard_draft(draft);
    } else {
        file_close(&manifest->file);
        *manifest = *draft;
    }
    error_clear(&ignored);
    free(path);
    return result;
}

/* Takes over the draft, which is synced, whatever the result. */
static int install_draft(struct manifest *manifest, struct manifest *draft, struct error *err)
{
    if (file_disk(&draft->file).mandatory_locks) {
        if (rename_over_closed(manifest, draft, err) != 0)
            return -1;
    } else if (file_rename(&draft->file, manifest->file.path, true, err) != 0) {
        return discard_draft(draft);
    }
    file_close(&manifest->file);
    *manifest = *draft;
    int reopened = file_reopen_if_shared(&manifest->file, err);
    if (reopened < 0 || (reopened > 0 && lock_file(&manifest->file, err) != 0))
        return -1;
    return file_sync_folder(&manifest->file, err);
}

int manifest_rewrite(struct manifest *manifest, const struct catalog *catalog, uint64_t shown,
                     const struct record *last, size_t last_count, struct error *err)
{
    /* Line numbers go on rising, unless it is another store's now. */
    bool is_same = manifest->lines.store_id == catalog->store_id && manifest->lines.next > 0;
    struct rewrite rewrite = {.manifest.lines = {.store_id = catalog->store_id,
                                                 .version = is_same && !manifest->may_upgrade
                                                                ? manifest->lines.version
                                                                : FORMAT_VERSION,
                                                 .next = is_same ? manifest->lines.next : 1}};
    struct buffer last_line = {0};
    for (size_t i = 0; i < last_count; i++)
        record_encode(&last_line, &last[i]);
    struct manifest *draft = &rewrite.manifest;
    bool failed = begin_draft(manifest, draft, err) != 0 || write_first_line(draft, err) != 0 ||
                  write_catalog(&rewrite, catalog, shown, err) != 0 ||
                  write_line(draft, catalog->commit, &last_line, 0, err) != 0 ||
                  manifest_reserve(draft, 0, false, err) != 0 || sync_lines(draft, err) != 0;
    vec_free(&last_line);
    return failed ? discard_draft(draft) : install_draft(manifest, draft, err);
}

static int copy_bytes(struct file *from, uint64_t offset, uint64_t size, struct file *to,
                      struct error *err)
{
    char *bytes = memory_resize(NULL, MIN(size, CACHE_LIMIT));
    int result = 0;
    for (uint64_t done = 0; result == 0 && done < size; done += CACHE_LIMIT) {
        size_t portion = MIN(size - done, CACHE_LIMIT);
        result = file_read(from, bytes, portion, offset + done, err);
        if (result == 0)
            result = file_write(to, bytes, portion, done, err);
    }
    free(bytes);
    return result;
}

int manifest_replace_by_copy(struct manifest *manifest, struct error *err)
{
    assert(manifest->lines.torn_size == 0);
    struct manifest draft = {.lines = manifest->lines};
    draft.lines.padding = 0;
    if (begin_draft(manifest, &draft, err) == 0 &&
        copy_bytes(&manifest->file, 0, manifest->lines.size, &draft.file, err) == 0 &&
        manifest_reserve(&draft, 0, false, err) == 0 && sync_lines(&draft, err) == 0) {
        draft.modified = modified_now(&draft);
        return install_draft(manifest, &draft, err);
    }
    return discard_draft(&draft);
}

int manifest_cut_tail(struct manifest *manifest, char **saved, struct error *err)
{
    *saved = file_unused_path(&manifest->file, "torn");
    struct file copy = {0};
    bool failed = create_like(manifest, *saved, &copy, err) != 0 ||
                  copy_bytes(&manifest->file, manifest->lines.size, manifest->lines.torn_size,
                             &copy, err) != 0;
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
