#include "daemon/store/diagnose.h"

#include "base/endian.h"
#include "base/text.h"
#include "daemon/format/checksum.h"
#include "daemon/format/superblock.h"
#include "daemon/store/carried.h"
#include "daemon/store/losses.h"
#include "daemon/store/older.h"
#include "daemon/store/rewind.h"

#include <inttypes.h>

/* Offsets in a superblock of version 3. */
enum {
    SUPERBLOCK_VERSION = 8,
    SUPERBLOCK_FLAGS = 11,
    SUPERBLOCK_ADDRESSES = 12,
    SUPERBLOCK_END = 28,
    SUPERBLOCK_CHECKSUM = 44,
};
#define OLD_SUPERBLOCK_FIELD_SIZES 13 /* their offset in versions 0 and 1 */

struct inquiry {
    const struct store_options *options;
    struct file *data;
    struct manifest *manifest;
    const char *manifest_path;
    bool manifest_is_torn;
    const struct history *history;
    struct diagnosis *diagnosis;
    uint8_t superblock[SUPERBLOCK_SIZE];
};

static PRINTF_LIKE(3, 4) void note(struct inquiry *inquiry, enum remedy remedy, const char *format,
                                   ...)
{
    va_list args;
    va_start(args, format);
    struct error notice = {.message = text_vformat(format, args), .remedy = remedy};
    va_end(args);
    error_prefix(&notice, "%s", inquiry->data->path);
    vec_push(&inquiry->diagnosis->notices, notice);
}

static bool superblock_agrees(const struct inquiry *inquiry, const struct header *header,
                              struct range fields)
{
    return memcmp(header->superblock + fields.start, inquiry->superblock + fields.start,
                  range_size(fields)) == 0;
}

/* Finds the latest recorded header whose superblock has the same `fields` as the file's, and that
 * is intact or else has been cut off. */
static int find_header(struct inquiry *inquiry, struct range fields, const struct header **found,
                       bool *cut, struct error *err)
{
    struct file *data = inquiry->data;
    struct range hashed = {1, 0};
    uint64_t hash = 0;
    for (size_t i = inquiry->history->headers.count; i-- > 0 && *found == NULL;) {
        const struct header *header = &inquiry->history->headers.items[i];
        if (!superblock_agrees(inquiry, header, fields))
            continue;
        *cut = header->blocks.stop > data->opened.size;
        if (!*cut && memcmp(&hashed, &header->blocks, sizeof hashed) != 0) {
            hashed = header->blocks;
            if (file_hash(data, hashed.start, range_size(hashed), &hash, err) != 0)
                return -1;
        }
        if (*cut || hash == header->hash || inquiry->history->cut_while_served)
            *found = header;
    }
    return 0;
}

static bool changed_since_stop(const struct inquiry *inquiry)
{
    const struct history *history = inquiry->history;
    const struct io_stat *now = &inquiry->data->opened;
    return history->stopped &&
           (now->size != history->stop_size || now->modified != history->stop_time);
}

/* Checks what was written after the commit `since`, in a file that last showed the commit `shown`.
 * `why` says what happened to it. */
static int note_losses(struct inquiry *inquiry, uint64_t shown, uint64_t since, const char *why,
                       struct error *err)
{
    struct catalog *catalog = inquiry->history->catalog;
    struct records *drops = &inquiry->diagnosis->drops;
    char *lost = NULL;
    int result = losses_find(inquiry->data, catalog, since, drops, &lost, err);
    struct records rewound = {0};
    if (result == 0 && drops->count > 0)
        result = rewind_tiles(inquiry->data, inquiry->history, shown, &rewound, err);
    if (result == 0 && rewound.count > 0) {
        free(lost);
        records_free(drops);
        *drops = rewound;
        result = losses_find(inquiry->data, catalog, since, drops, &lost, err);
        if (result == 0 && lost == NULL)
            note(inquiry, REMEDY_NONE, "%s, but no chunk is lost", why);
    }
    if (result == 0 && lost != NULL)
        note(inquiry, REMEDY_NONE, "%s. Lost: %s. The rest is kept; send what is missing again",
             why, lost);
    free(lost);
    return result;
}

static char *explain_losses(const struct inquiry *inquiry, bool older, bool short_file)
{
    if (older)
        return text_format("the file is an older copy than its manifest");
    if (inquiry->history->cut_while_served)
        return text_format("the file was cut short while it was served");
    if (short_file)
        return text_format("the file was cut short, to %s",
                           text_size(inquiry->data->opened.size).text);
    return text_format("the file lacks some of its latest commits, as one does that was copied "
                       "while it was served");
}

static bool is_last(const struct history *history, const struct header *header)
{
    return header == &history->headers.items[history->headers.count - 1];
}

static void count_carried_bytes_in(struct inquiry *inquiry)
{
    carried_lay_over(inquiry->data, &inquiry->history->carried);
}

/* The header of an adopted file is known only by its superblock, which any other file of that
 * length may have too. */
static int refuse_unadopted_file(const struct inquiry *inquiry, struct error *err)
{
    error_format(err, ERROR_CORRUPT,
                 "%s is as it was before it was adopted, or has been written anew",
                 inquiry->data->path);
    return remedy_set(err, REMEDY_RESTORE_MANIFEST);
}

/* What a file has lost by being cut is gone whatever the user chooses, so those drops do not count.
 */
static int check_older_file(const struct inquiry *inquiry, const struct header *header, bool cut,
                            struct error *err)
{
    bool keeps_all = false;
    const struct records none = {0};
    if (older_keeps_all(inquiry->manifest, header->commit, inquiry->history->catalog,
                        cut ? &none : &inquiry->diagnosis->drops, &keeps_all, err) != 0)
        return -1;
    if (keeps_all)
        return 0;
    error_format(err, ERROR_CORRUPT,
                 "%s is an older copy than its manifest, which has since dropped, replaced or "
                 "moved data that it shows",
                 inquiry->data->path);
    return remedy_set(err, REMEDY_CHOOSE_FILE_OR_COMMITS);
}

static int diagnose_ours(struct inquiry *inquiry, const struct header *header, bool cut,
                         struct error *err)
{
    const struct history *history = inquiry->history;
    bool older = header < history->headers.items + history->went_live;
    if (older && range_size(header->blocks) == 0)
        return refuse_unadopted_file(inquiry, err);
    bool short_file = cut || history->cut_while_served || inquiry->data->opened.size < header->end;
    /* I1: an earlier header may show other tiles in the place of the carried bytes. */
    if (is_last(history, header))
        count_carried_bytes_in(inquiry);
    char *why = explain_losses(inquiry, older, short_file);
    /* A copy that was made while the daemon wrote may lack whatever its header does not show. Put
     * back over the store, it looks just like the original after a crash, so both are checked. */
    int result = note_losses(inquiry, header->commit,
                             history->cut_while_served ? 0 : header->commit, why, err);
    if (result == 0 && older && !inquiry->options->discard_edits)
        result = check_older_file(inquiry, header, short_file, err);
    bool lost = inquiry->diagnosis->drops.count > 0;
    if (!lost && (older || short_file))
        note(inquiry, REMEDY_NONE, "%s, but no chunk is lost", why);
    else if (!lost && changed_since_stop(inquiry))
        note(inquiry, REMEDY_VERIFY, "the file was touched or copied since its last clean stop");
    free(why);
    inquiry->diagnosis->live = older || short_file || lost ? NULL : header;
    return result;
}

static int refuse_other_file(struct inquiry *inquiry, const struct file_identity *identity,
                             struct error *err)
{
    const char *path = inquiry->data->path;
    const struct catalog *catalog = inquiry->history->catalog;
    if (!identity->marked)
        error_format(err, ERROR_CORRUPT,
                     "%s was replaced by an HDF5 file that is not the store of %s", path,
                     inquiry->manifest_path);
    else if (identity->store_id != catalog->store_id)
        error_format(err, ERROR_CORRUPT,
                     "%s belongs to another store than %s (its id is %s, and the file's is %s)",
                     inquiry->manifest_path, path, text_hex(catalog->store_id).text,
                     text_hex(identity->store_id).text);
    else if (identity->commit < catalog->commit)
        error_format(err, ERROR_CORRUPT,
                     "%s is an older copy than its manifest: it shows commit %" PRIu64
                     " of %" PRIu64 ". If you have the newer file, put that back",
                     path, identity->commit, catalog->commit);
    else
        error_format(err, ERROR_CORRUPT,
                     "%s is %s: it ends at commit %" PRIu64 ", but the file shows commit %" PRIu64,
                     inquiry->manifest_path,
                     inquiry->manifest_is_torn ? "cut short or damaged at its end"
                                               : "stale, older than the file",
                     catalog->commit, identity->commit);
    return remedy_set(err, REMEDY_RESTORE_MANIFEST);
}

static int diagnose_damaged(struct inquiry *inquiry, const struct file_identity *identity,
                            struct error *err)
{
    const struct history *history = inquiry->history;
    const char *path = inquiry->data->path;
    const char *what = "its header is damaged";
    if (inquiry->data->opened.size == 0)
        what = "the file is empty";
    else if (identity->readable)
        what = "its header is not one that the manifest records";
    if (!inquiry->options->repair) {
        error_format(err, ERROR_CORRUPT, "%s: %s", path, what);
        return remedy_set(err, REMEDY_REPAIR);
    }
    bool ours = true;
    if (!history->cut_while_served && !inquiry->options->examined &&
        losses_sample(inquiry->data, history, &ours, err) != 0)
        return -1;
    if (!ours) {
        error_format(err, ERROR_CORRUPT, "%s: %s, and its data is not what %s describes", path,
                     what, inquiry->manifest_path);
        return remedy_set(err, REMEDY_RESTORE_MANIFEST);
    }
    uint64_t since =
        identity->marked ? identity->commit : history->headers.items[history->went_live].commit;
    note(inquiry, REMEDY_NONE, "%s, so it is rebuilt from the manifest", what);
    count_carried_bytes_in(inquiry);
    return note_losses(inquiry, since, history->cut_while_served ? 0 : since,
                       "data is missing or damaged too", err);
}

/* Whether libhdf5 opened the file for writing and never closed it. It then set a flag, and unlike
 * a damaged bit that gave the superblock a new checksum. */
static bool was_left_open(const struct inquiry *inquiry)
{
    if ((inquiry->superblock[SUPERBLOCK_FLAGS] & ~FLAG_SWMR_WRITER) != FLAG_WRITER)
        return false;
    bool has_our_start = false;
    vec_foreach (header, &inquiry->history->headers) {
        if (superblock_agrees(inquiry, header,
                              (struct range){SUPERBLOCK_CHECKSUM, SUPERBLOCK_SIZE}))
            return false;
        has_our_start = has_our_start ||
                        superblock_agrees(inquiry, header, (struct range){0, SUPERBLOCK_FLAGS});
    }
    return has_our_start;
}

/* Whether another program wrote the superblock, since no accident makes a new one that is sound. */
static bool has_foreign_superblock(const struct inquiry *inquiry)
{
    const uint8_t *bytes = inquiry->superblock;
    if (memcmp(bytes, HDF5_SIGNATURE, strlen(HDF5_SIGNATURE)) != 0)
        return false;
    vec_foreach (header, &inquiry->history->headers)
        if (superblock_agrees(inquiry, header,
                              (struct range){SUPERBLOCK_ADDRESSES, SUPERBLOCK_CHECKSUM}))
            return false;
    if (bytes[SUPERBLOCK_VERSION] < 2) /* these have no checksum */
        return bytes[OLD_SUPERBLOCK_FIELD_SIZES] == 8 && bytes[OLD_SUPERBLOCK_FIELD_SIZES + 1] == 8;
    return checksum_follows(bytes, SUPERBLOCK_CHECKSUM);
}

/* A crash leaves the file longer than its header says, and libhdf5 cuts it to that length. A start
 * that failed while it took an edit in may have rounded that up. */
static bool has_length_of_libhdf5(const struct inquiry *inquiry)
{
    uint64_t end = load64(inquiry->superblock + SUPERBLOCK_END);
    uint64_t size = inquiry->data->opened.size;
    return size == end || size == block_ceil(end);
}

/* A program that writes a missing row changes no header, but that is an edit all the same. */
static int find_new_rows(struct inquiry *inquiry, const struct header *header, bool *found,
                         struct error *err)
{
    return losses_find_written_gap(inquiry->data, inquiry->history->catalog, header->commit, found,
                                   err);
}

/* Tells another program's edit from damage, in a file whose header is none of ours. */
static int find_edit(struct inquiry *inquiry, const struct file_identity *identity, bool *edited,
                     struct error *err)
{
    if (identity->readable && inquiry->history->stopped) {
        *edited = changed_since_stop(inquiry);
        return 0;
    }
    if (was_left_open(inquiry)) {
        const struct header *unchanged = NULL;
        bool cut = false;
        int result = find_header(inquiry, (struct range){SUPERBLOCK_ADDRESSES, SUPERBLOCK_CHECKSUM},
                                 &unchanged, &cut, err);
        *edited = unchanged == NULL;
        if (result == 0 && is_last(inquiry->history, unchanged))
            result = find_new_rows(inquiry, unchanged, edited, err);
        return result;
    }
    *edited = identity->readable ? has_length_of_libhdf5(inquiry) : has_foreign_superblock(inquiry);
    return 0;
}

static int diagnose_edited(struct inquiry *inquiry, const struct file_identity *identity,
                           struct error *err)
{
    const struct history *history = inquiry->history;
    const char *path = inquiry->data->path;
    if (inquiry->options->discard_edits) {
        note(inquiry, REMEDY_NONE, "another program edited it, and that edit is discarded");
        count_carried_bytes_in(inquiry);
        return note_losses(inquiry, identity->commit, 0, "the edit has changed stored data", err);
    }
    bool shows_all = history->stopped || (identity->commit == history->catalog->commit &&
                                          !inquiry->manifest_is_torn && !history->cut_while_served);
    inquiry->diagnosis->edited = identity->readable && shows_all;
    if (inquiry->diagnosis->edited)
        return 0;
    const char *how = "or replaced by another file, and is damaged too";
    if (identity->readable)
        how = "after a crash had left it behind its manifest";
    else if (was_left_open(inquiry))
        how = "which did not close it";
    error_format(err, ERROR_CORRUPT, "%s was edited by another program, %s", path, how);
    return remedy_set(err, REMEDY_CHOOSE_EDIT_OR_COMMITS);
}

static int diagnose_unrecorded(struct inquiry *inquiry, struct error *err)
{
    const struct catalog *catalog = inquiry->history->catalog;
    struct file_identity identity = {0};
    if (inquiry->options->identify != NULL)
        inquiry->options->identify(inquiry->data->path, &identity);
    const struct history *history = inquiry->history;
    bool older =
        identity.readable && identity.commit < history->headers.items[history->went_live].commit;
    bool matches =
        identity.store_id == catalog->store_id && identity.commit <= catalog->commit && !older;
    if (identity.marked ? !matches : identity.readable)
        return refuse_other_file(inquiry, &identity, err);
    bool edited = false;
    if (inquiry->options->adopt != NULL && find_edit(inquiry, &identity, &edited, err) != 0)
        return -1;
    return edited ? diagnose_edited(inquiry, &identity, err)
                  : diagnose_damaged(inquiry, &identity, err);
}

int diagnose(const struct store_options *options, struct store_files *files,
             const struct history *history, struct diagnosis *diagnosis, struct error *err)
{
    struct inquiry inquiry = {.options = options,
                              .data = &files->data,
                              .manifest = files->manifest,
                              .manifest_path = files->manifest_path,
                              .manifest_is_torn = manifest_lines(files->manifest)->torn_size > 0,
                              .history = history,
                              .diagnosis = diagnosis};
    const struct header *header = NULL;
    bool cut = false;
    int result = file_read_any(&files->data, inquiry.superblock, SUPERBLOCK_SIZE, 0, err);
    if (result == 0)
        result = find_header(&inquiry, (struct range){0, SUPERBLOCK_SIZE}, &header, &cut, err);
    bool has_new_rows = false;
    if (result == 0 && is_last(history, header) && !cut && options->adopt != NULL &&
        (history->stopped ? changed_since_stop(&inquiry) : has_length_of_libhdf5(&inquiry)))
        result = find_new_rows(&inquiry, header, &has_new_rows, err);
    if (result == 0)
        result = header != NULL && !has_new_rows ? diagnose_ours(&inquiry, header, cut, err)
                                                 : diagnose_unrecorded(&inquiry, err);
    return result;
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    records_free(&diagnosis->drops);
    vec_foreach (notice, &diagnosis->notices)
        error_clear(notice);
    vec_free(&diagnosis->notices);
    *diagnosis = (struct diagnosis){0};
}
