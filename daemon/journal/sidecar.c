#include "daemon/journal/sidecar.h"

#include "base/text.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#define FIRST_ENTRY_BLOCK 1

struct sidecar {
    struct target *target;
    char *path;
    struct file file; /* closed for a reader */
    bool named;
    struct sidecar_header header;
    uint64_t entry_count;
    uint64_t log_end; /* the block at which the next entry begins */
    struct windows windows;
};

static struct sidecar *allocate(struct target *target)
{
    struct sidecar sidecar = {.target = target,
                              .path = text_format("%s" JOURNAL_SUFFIX, target_path(target)),
                              .log_end = FIRST_ENTRY_BLOCK};
    return memory_copy(&sidecar, sizeof sidecar);
}

struct sidecar *sidecar_new(struct target *target, const struct baseline *baseline,
                            const struct journal_limits *limits)
{
    struct io *io = target_io(target);
    struct sidecar *sidecar = allocate(target);
    sidecar->header = (struct sidecar_header){.salt = io->random(io),
                                              .baseline = *baseline,
                                              .log = limits->log,
                                              .window = limits->window};
    return sidecar;
}

static int read_header(struct sidecar *sidecar, struct error *err)
{
    char *block = memory_blocks(BLOCK);
    int result = file_read(&sidecar->file, block, BLOCK, 0, err);
    if (result == 0 && codec_decode_header(block, &sidecar->header, err) != 0)
        result = error_wrap(err, "%s", sidecar->path);
    free(block);
    return result;
}

int sidecar_open(struct target *target, bool to_finish, struct sidecar **opened, struct error *err)
{
    struct io *io = target_io(target);
    struct sidecar *sidecar = *opened = allocate(target);
    sidecar->named = true;
    struct io_stat found;
    if (io->stat_path(io, sidecar->path, &found) == 0 && !S_ISREG(found.mode))
        return error_set(err, ERROR_REFUSED,
                         "%s is not a regular file, and a journal needs its name. Move it away",
                         sidecar->path);
    int result =
        file_open(&sidecar->file, io, sidecar->path, IO_DIRECT | (to_finish ? IO_WRITE : 0));
    if (result != 0) {
        file_error(sidecar->path, "open it", result, err);
        if (result == -EACCES || result == -EROFS)
            return error_advise(err, "Let a user who may write to it run `h5writerctl resume`");
        return -1;
    }
    /* J1: a killed daemon may have left an entry, or the name, that a power cut would undo. */
    if (to_finish &&
        (file_sync(&sidecar->file, err) != 0 || file_sync_folder(&sidecar->file, err) != 0))
        return -1;
    io->drop_cache(io, sidecar->file.fd); /* what a failed sync left there is not on the disk */
    return read_header(sidecar, err);
}

void sidecar_free(struct sidecar *sidecar)
{
    if (sidecar == NULL)
        return;
    if (sidecar->file.path != NULL && !sidecar->named)
        (void)file_remove(&sidecar->file);
    file_close(&sidecar->file);
    vec_free(&sidecar->windows);
    free(sidecar->path);
    free(sidecar);
}

const struct sidecar_header *sidecar_header(const struct sidecar *sidecar)
{
    return &sidecar->header;
}

bool sidecar_is_named(const struct sidecar *sidecar)
{
    return sidecar->named;
}

uint64_t sidecar_entry_count(const struct sidecar *sidecar)
{
    return sidecar->entry_count;
}

bool sidecar_is_full(const struct sidecar *sidecar)
{
    return sidecar->log_end > sidecar->header.log / 2;
}

static int write_header(struct sidecar *sidecar, struct error *err)
{
    char *block = memory_blocks(BLOCK);
    codec_encode_header(&sidecar->header, block);
    int result = file_write(&sidecar->file, block, BLOCK, 0, err);
    free(block);
    return result;
}

/* The header remembers the file's permissions, and what the sidecar holds is as private as the
 * file. */
static int take_permissions(struct sidecar *sidecar, struct error *err)
{
    struct io_stat access = file_stat(target_file(sidecar->target));
    sidecar->header.mode = access.mode & 07777;
    access.mode |= S_IWUSR;
    file_copy_access(&sidecar->file, &access);
    return write_header(sidecar, err);
}

int sidecar_begin_draft(struct sidecar *sidecar, struct error *err)
{
    assert(sidecar->file.path == NULL);
    struct io *io = target_io(sidecar->target);
    char *draft = text_format("%s" JOURNAL_DRAFT_SUFFIX, target_path(sidecar->target));
    int result = file_open(&sidecar->file, io, draft, IO_WRITE | IO_CREATE | IO_DIRECT);
    free(draft);
    if (result != 0)
        return target_refuse(sidecar->target, "create its journal in its folder", result, err);
    return take_permissions(sidecar, err);
}

static bool lies_beside_its_file(const struct sidecar *sidecar)
{
    return strcmp(sidecar->file.path, sidecar->path) == 0;
}

int sidecar_sync(struct sidecar *sidecar, struct error *err)
{
    bool mode_has_changed = !sidecar->named && (file_stat(target_file(sidecar->target)).mode &
                                                07777) != sidecar->header.mode;
    if ((mode_has_changed && take_permissions(sidecar, err) != 0) ||
        file_sync(&sidecar->file, err) != 0)
        return -1;
    if (lies_beside_its_file(sidecar))
        return 0;
    /* J1: a power cut must not leave the journal without the file that it builds on. */
    if (target_sync_baseline(sidecar->target, err) != 0 ||
        file_rename(&sidecar->file, sidecar->path, false, err) != 0)
        return -1;
    sidecar->named = true;
    if (file_sync_folder(&sidecar->file, err) != 0 ||
        file_reopen_if_shared(&sidecar->file, err) < 0)
        return -1;
    /* Only now, since the header is what remembers the permissions. */
    target_protect(sidecar->target, (uint32_t)sidecar->header.mode);
    return 0;
}

int sidecar_follow(struct sidecar *sidecar, struct error *err)
{
    char *path = text_format("%s" JOURNAL_SUFFIX, target_path(sidecar->target));
    bool moved = strcmp(path, sidecar->path) != 0;
    free(sidecar->path);
    sidecar->path = path;
    if (!moved || sidecar->file.path == NULL)
        return 0;
    (void)file_follow(&sidecar->file); /* it has moved too if it was the folder that did */
    return sidecar->named ? sidecar_sync(sidecar, err) : 0;
}

int sidecar_append(struct sidecar *sidecar, const struct delta *delta, struct error *err)
{
    bool found = file_has_its_name(&sidecar->file);
    if (!found && file_check_reach(&sidecar->file, err) != 0)
        return -1;
    if (!found)
        return error_set(err, ERROR_REFUSED,
                         "%s was moved or deleted while it was in use, so nothing more can be "
                         "committed. Open the file again",
                         sidecar->file.path);
    struct entry_head head = {.number = sidecar->entry_count + 1};
    const struct windows *windows =
        delta->spilled.blocks.count > 0 ? &sidecar->windows : &(struct windows){0};
    char *entry = codec_encode_entry(&sidecar->header, &head, delta, windows);
    int result = 0;
    if (sidecar->log_end + head.blocks > sidecar->header.log)
        result = error_set(err, ERROR_LIMIT,
                           "%s: one commit overwrites too many parts of the file. Flush more often",
                           target_path(sidecar->target));
    else
        result =
            file_write(&sidecar->file, entry, head.blocks * BLOCK, sidecar->log_end * BLOCK, err);
    free(entry);
    if (result != 0 || sidecar_sync(sidecar, err) != 0)
        return -1;
    sidecar->entry_count++;
    sidecar->log_end += head.blocks;
    return 0;
}

int sidecar_note_count(struct sidecar *sidecar, struct error *err)
{
    sidecar->header.known_count = sidecar->entry_count;
    return write_header(sidecar, err);
}

int sidecar_restart(struct sidecar *sidecar, const struct baseline *baseline, struct error *err)
{
    assert(sidecar->named);
    struct io *io = sidecar->file.io;
    sidecar->header.salt = io->random(io);
    sidecar->header.baseline = *baseline;
    sidecar->header.known_count = sidecar->entry_count = 0;
    sidecar->log_end = FIRST_ENTRY_BLOCK;
    return write_header(sidecar, err) == 0 ? file_sync(&sidecar->file, err) : -1;
}

/* The removal is not synced. A journal with an empty log does no harm if it comes back. */
int sidecar_remove(struct sidecar *sidecar, struct error *err)
{
    assert(sidecar->named && sidecar->entry_count == 0);
    int result = file_remove(&sidecar->file);
    return result == 0 ? 0 : file_error(sidecar->path, "remove it", result, err);
}

/* Reading the log */

static int refuse_entry(const struct sidecar *sidecar, struct error *err)
{
    return error_set(err, ERROR_CORRUPT, "%s: its commit number %" PRIu64 " is damaged",
                     sidecar->path, sidecar->entry_count + 1);
}

/* Each entry is synced before the next is written, so only the last can be torn. */
static int check_end_of_log(struct sidecar *sidecar, struct error *err)
{
    if (sidecar->entry_count < sidecar->header.known_count)
        return refuse_entry(sidecar, err);
    uint64_t written = divide_up(sidecar->file.opened.size, BLOCK);
    struct range rest = {sidecar->log_end, MIN(sidecar->header.log, written)};
    char *bytes = memory_blocks(MIN(sidecar->header.log, PORTION_BLOCKS) * BLOCK);
    int result = 0;
    for (struct range portion; result == 0 && blocks_take(&rest, PORTION_BLOCKS, &portion);) {
        result = file_read(&sidecar->file, bytes, blocks_size(portion), portion.start * BLOCK, err);
        struct entry_head head;
        for (size_t at = 0; result == 0 && at < blocks_size(portion); at += BLOCK)
            if (codec_decode_head(&sidecar->header, bytes + at, &head) &&
                head.number > sidecar->entry_count + 1)
                result = refuse_entry(sidecar, err);
    }
    free(bytes);
    return result;
}

/* Leaves `*entry` NULL unless the next entry is whole. */
static int read_entry(struct sidecar *sidecar, struct entry_head *head, char **entry,
                      struct error *err)
{
    uint64_t offset = sidecar->log_end * BLOCK;
    char *bytes = memory_blocks(BLOCK);
    int result = file_read(&sidecar->file, bytes, BLOCK, offset, err);
    bool begins = result == 0 && codec_decode_head(&sidecar->header, bytes, head) &&
                  head->number == sidecar->entry_count + 1 &&
                  sidecar->log_end + head->blocks <= sidecar->header.log;
    free(bytes);
    if (!begins)
        return result;
    bytes = memory_blocks(head->blocks * BLOCK);
    result = file_read(&sidecar->file, bytes, head->blocks * BLOCK, offset, err);
    struct entry_head again;
    if (result == 0 && codec_decode_head(&sidecar->header, bytes, &again) &&
        again.blocks == head->blocks && codec_entry_is_whole(&sidecar->header, bytes))
        *entry = bytes;
    else
        free(bytes);
    return result;
}

/* Bytes past the end of a file read as zeros, so an entry could name any amount of them. */
static bool holds_spill(const struct sidecar *sidecar, const struct delta *delta)
{
    return ranges_size(&delta->spilled.blocks) <= sidecar->file.opened.size / BLOCK;
}

int sidecar_next(struct sidecar *sidecar, uint64_t old_length, struct delta *delta,
                 struct error *err)
{
    struct entry_head head;
    char *entry = NULL;
    if (read_entry(sidecar, &head, &entry, err) != 0)
        return -1;
    if (entry == NULL)
        return check_end_of_log(sidecar, err);
    sidecar_release_spill(sidecar);
    bool sensible = codec_decode_entry(entry, old_length, delta, &sidecar->windows);
    free(entry);
    if (!sensible || !holds_spill(sidecar, delta)) {
        delta_free(delta);
        return refuse_entry(sidecar, err);
    }
    sidecar->entry_count++;
    sidecar->log_end += head.blocks;
    return 1;
}

/* The spill area */

/* Takes the blocks at the start of `rest` that lie in one window. */
static bool take_window(const struct sidecar *sidecar, struct range *rest, struct range *portion)
{
    uint64_t window = sidecar->header.window;
    return blocks_take(rest, window - rest->start % window, portion);
}

/* The count of windows, if the block's has no place yet. */
static size_t find_window(const struct sidecar *sidecar, uint64_t block)
{
    uint64_t window = block / sidecar->header.window;
    size_t slot = 0;
    while (slot < sidecar->windows.count && sidecar->windows.items[slot] != window)
        slot++;
    return slot;
}

static uint64_t spill_offset(const struct sidecar *sidecar, size_t slot, uint64_t block)
{
    const struct sidecar_header *header = &sidecar->header;
    return (header->log + slot * header->window + block % header->window) * BLOCK;
}

int sidecar_write_spill(struct sidecar *sidecar, struct range blocks, const char *bytes,
                        struct error *err)
{
    for (struct range rest = blocks, portion; take_window(sidecar, &rest, &portion);) {
        size_t slot = find_window(sidecar, portion.start);
        if (slot == sidecar->windows.count)
            vec_push(&sidecar->windows, portion.start / sidecar->header.window);
        if (file_write(&sidecar->file, bytes + blocks_offset(blocks, portion.start),
                       blocks_size(portion), spill_offset(sidecar, slot, portion.start), err) != 0)
            return -1;
    }
    return 0;
}

int sidecar_read_spill(void *source, struct range blocks, char *bytes, struct error *err)
{
    struct sidecar *sidecar = source;
    for (struct range rest = blocks, portion; take_window(sidecar, &rest, &portion);) {
        size_t slot = find_window(sidecar, portion.start);
        if (slot == sidecar->windows.count)
            return error_set(err, ERROR_CORRUPT, "%s: a commit names bytes that it does not hold",
                             sidecar->path);
        if (file_read(&sidecar->file, bytes + blocks_offset(blocks, portion.start),
                      blocks_size(portion), spill_offset(sidecar, slot, portion.start), err) != 0)
            return -1;
    }
    return 0;
}

void sidecar_release_spill(struct sidecar *sidecar)
{
    sidecar->windows.count = 0;
}
