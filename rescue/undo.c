/* The format: UNDO_MAGIC, the old and the new length, then for each patch its offset, size, old
 * bytes and new bytes, and last the hash of all that. Numbers have 8 bytes. */
#include "rescue/undo.h"

#include "base/endian.h"
#include "base/hash.h"
#include "base/io.h"
#include "base/os/os.h"
#include "base/path.h"
#include "base/text.h"
#include "daemon/format/fields.h"
#include "daemon/format/zeros.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNDO_SIZE_LIMIT (4 * GIB)

static int fail(struct error *err, const char *action, const char *path)
{
    return error_set(err, ERROR_STORAGE, "cannot %s %s: %s", action, path, strerror(errno));
}

static bool write_at(int fd, const char *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(fd, bytes + done, MIN(size - done, OS_TRANSFER_LIMIT), (off_t)(offset + done));
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

/* The first `size` bytes at `offset`, with zeros past the end. NULL, with errno, on a failure. */
static uint8_t *read_at(int fd, uint64_t offset, size_t size)
{
    struct draft *draft = draft_open(fd, UINT64_MAX, NULL);
    uint8_t *bytes = memory_resize(NULL, size + 1);
    int failure = draft_read(draft, offset, bytes, size);
    draft_close(draft);
    if (failure == 0)
        return bytes;
    free(bytes);
    errno = failure;
    return NULL;
}

static void take_patch(struct fields *fields, uint64_t offset, uint64_t size, struct patches *list)
{
    struct fields part = take_part(fields, size);
    struct patch patch = {.offset = offset};
    if (!part.bad)
        buffer_add(&patch.bytes, part.bytes, size);
    vec_push(list, patch);
}

bool undo_parse(const uint8_t *bytes, size_t size, struct undo *undo)
{
    *undo = (struct undo){0};
    if (size < 8 || XXH3_64bits(bytes, size - 8) != load64(bytes + size - 8))
        return false;
    struct fields fields = {.bytes = (uint8_t *)bytes, .size = size - 8};
    fields.bad = !take_signature(&fields, UNDO_MAGIC);
    undo->old_length = take_number(&fields, 8);
    undo->new_length = take_number(&fields, 8);
    fields.bad |= undo->old_length > undo->new_length || undo->new_length > INT64_MAX;
    while (!fields.bad && fields.at < fields.size) {
        uint64_t offset = take_number(&fields, 8), count = take_number(&fields, 8);
        fields.bad |= count == 0 || offset > undo->new_length || count > undo->new_length - offset;
        take_patch(&fields, offset, count, &undo->before);
        take_patch(&fields, offset, count, &undo->after);
    }
    return !fields.bad;
}

void undo_free(struct undo *undo)
{
    patches_free(&undo->before);
    patches_free(&undo->after);
}

/* Returns 1 if there is no such file. */
static int load(const char *name, struct undo *undo, struct error *err)
{
    *undo = (struct undo){0};
    int fd = path_open(name, O_RDONLY);
    if (fd < 0)
        return errno == ENOENT || errno == ENAMETOOLONG ? 1 : fail(err, "open", name);
    off_t length = lseek(fd, 0, SEEK_END);
    size_t size = (uint64_t)length <= UNDO_SIZE_LIMIT ? (size_t)length : 0;
    uint8_t *bytes = read_at(fd, 0, size);
    int result = bytes == NULL ? fail(err, "read", name) : 0;
    if (result == 0 && !undo_parse(bytes, size, undo))
        result = error_set(err, ERROR_REFUSED,
                           "%s is damaged, or was not left by a repair. Move it away", name);
    free(bytes);
    close(fd);
    return result;
}

/* A repair that lengthens a file leaves zeros wherever it has no patch. Rows that are written there
 * later change neither the length nor any structure, and would be cut off with them. */
static bool added_end_was_written(int fd, const struct undo *undo, uint64_t length)
{
    struct ranges patched = {0};
    vec_foreach (patch, &undo->after)
        ranges_gather(&patched, (struct range){patch->offset, patch->offset + patch->bytes.count});
    ranges_merge(&patched);
    struct draft *draft = draft_open(fd, length, NULL);
    uint64_t written =
        zeros_count_unlisted(draft, &patched, (struct range){undo->old_length, length});
    draft_close(draft);
    vec_free(&patched);
    return written > 0;
}

static int compare(const char *path, int fd, const struct undo *undo, enum undo_state *state,
                   struct error *err)
{
    uint64_t length = (uint64_t)lseek(fd, 0, SEEK_END);
    bool all_old = length == undo->old_length, all_new = length == undo->new_length;
    bool either = all_old || all_new;
    for (size_t i = 0; i < undo->after.count; i++) {
        const struct patch *before = &undo->before.items[i], *after = &undo->after.items[i];
        uint8_t *now = read_at(fd, after->offset, after->bytes.count);
        if (now == NULL)
            return fail(err, "read", path);
        for (size_t at = 0; at < after->bytes.count; at++) {
            bool is_old = (char)now[at] == before->bytes.items[at];
            bool is_new = (char)now[at] == after->bytes.items[at];
            all_old &= is_old;
            all_new &= is_new;
            either &= is_old || is_new;
        }
        free(now);
    }
    if (!either || added_end_was_written(fd, undo, length))
        *state = UNDO_STALE;
    else if (all_new)
        *state = UNDO_FINISHED;
    else
        *state = all_old ? UNDO_UNTOUCHED : UNDO_PARTIAL;
    return 0;
}

int undo_inspect(const char *path, int fd, enum undo_state *state, struct error *err)
{
    char *name = text_format("%s.undo", path);
    struct undo undo;
    *state = UNDO_ABSENT;
    int result = load(name, &undo, err);
    if (result == 0)
        result = compare(path, fd, &undo, state, err);
    undo_free(&undo);
    free(name);
    return MIN(result, 0);
}

/* False, with errno, on a failure. */
static bool sync_folder_of(const char *path)
{
    struct io *io = io_system();
    int result = io->sync_folder(io, path);
    errno = -result;
    return result == 0;
}

static bool encode(int fd, const struct plan *plan, struct buffer *out)
{
    buffer_add(out, UNDO_MAGIC, strlen(UNDO_MAGIC));
    put_number(out, plan->old_length, 8);
    put_number(out, plan->new_length, 8);
    vec_foreach (patch, &plan->patches) {
        uint8_t *before = read_at(fd, patch->offset, patch->bytes.count);
        if (before == NULL)
            return false;
        put_number(out, patch->offset, 8);
        put_number(out, patch->bytes.count, 8);
        buffer_add(out, before, patch->bytes.count);
        buffer_add(out, patch->bytes.items, patch->bytes.count);
        free(before);
    }
    put_number(out, XXH3_64bits(out->items, out->count), 8);
    return true;
}

static int save(const char *path, int fd, const struct plan *plan, struct error *err)
{
    char *name = text_format("%s.undo", path), *temporary = text_format("%s.undo.tmp", path);
    struct buffer bytes = {0};
    struct stat status;
    int out = -1;
    unlink(temporary);
    bool saved = encode(fd, plan, &bytes) && fstat(fd, &status) == 0 &&
                 (out = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             status.st_mode & 0666)) >= 0 &&
                 write_at(out, bytes.items, bytes.count, 0) && os_sync(out) == 0 &&
                 rename(temporary, name) == 0 && sync_folder_of(name);
    if (!saved) {
        fail(err, "save", name);
        error_suffix(err, "Nothing was changed");
        unlink(temporary);
    }
    if (out >= 0)
        close(out);
    vec_free(&bytes);
    free(name);
    free(temporary);
    return saved ? 0 : -1;
}

/* Writes the patches that start within `offsets`, and syncs. */
static bool write_patches(int fd, const struct patches *patches, struct range offsets)
{
    vec_foreach (patch, patches)
        if (patch->offset >= offsets.start && patch->offset < offsets.stop &&
            !write_at(fd, patch->bytes.items, patch->bytes.count, patch->offset))
            return false;
    return os_sync(fd) == 0;
}

/* The first patch is the superblock's, if that changes. It goes last, so that the file looks
 * unfinished for as long as it is. */
static uint64_t after_first(const struct patches *patches, uint64_t old_length)
{
    return patches->count > 0 ? MIN(patches->items[0].offset + 1, old_length) : 0;
}

int undo_apply(const char *path, int fd, const struct plan *plan, struct error *err)
{
    assert(plan->new_length >= plan->old_length); /* a repair cuts nothing off */
    if (save(path, fd, plan, err) != 0)
        return -1;
    uint64_t second = after_first(&plan->patches, plan->old_length);
    if (ftruncate(fd, (off_t)plan->new_length) == 0 &&
        write_patches(fd, &plan->patches, (struct range){plan->old_length, UINT64_MAX}) &&
        write_patches(fd, &plan->patches, (struct range){second, plan->old_length}) &&
        write_patches(fd, &plan->patches, (struct range){0, second}))
        return 0;
    fail(err, "write", path);
    return error_advise(err, "Its old bytes are safe: run repair again, or repair --undo");
}

int undo_restore(const char *path, int fd, struct error *err)
{
    char *name = text_format("%s.undo", path);
    struct undo undo;
    int result = load(name, &undo, err);
    if (result == 0) {
        /* What lies past the old length is cut off, so it must not be written first. */
        vec_foreach (patch, &undo.before)
            patch->bytes.count =
                MIN(patch->bytes.count, undo.old_length - MIN(patch->offset, undo.old_length));
        if (!write_patches(fd, &undo.before, (struct range){0, undo.old_length}) ||
            ftruncate(fd, (off_t)undo.old_length) != 0 || os_sync(fd) != 0)
            result = fail(err, "write", path);
        else if (unlink(name) != 0 || !sync_folder_of(name))
            result = fail(err, "remove", name);
    }
    undo_free(&undo);
    free(name);
    return MIN(result, 0);
}
