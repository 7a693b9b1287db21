#include "daemon/store/diagnose.h"

#include "base/endian.h"
#include "base/text.h"

#include <inttypes.h>

/* Offsets in a superblock of version 3, and the flags of a program that has the file open. */
enum {
    SUPERBLOCK_FLAGS = 11,
    SUPERBLOCK_ADDRESSES = 12,
    SUPERBLOCK_END = 28,
    SUPERBLOCK_CHECKSUM = 44,
    FLAG_WRITER = 1,
    FLAG_SWMR = 4,
};

struct patient {
    const struct store_options *options;
    struct file *data;
    const struct manifest *manifest;
    const struct history *history;
    struct diagnosis *diagnosis;
    char *word; /* the path, for commands */
    uint8_t superblock[SUPERBLOCK_SIZE];
};

static PRINTF_LIKE(2, 3) void note(struct patient *patient, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    char *line = text_format("%s: %s", patient->data->path, text);
    json_array_append_new(patient->diagnosis->notices, text_json(line));
    free(line);
    free(text);
}

static bool superblock_agrees(const struct patient *patient, const struct header *header,
                              struct range fields)
{
    return memcmp(header->superblock + fields.start, patient->superblock + fields.start,
                  range_size(fields)) == 0;
}

/* Finds the latest recorded header whose superblock has the same `fields` as the file's, and that
 * is intact or else has been cut off. */
static int find_header(struct patient *patient, struct range fields, const struct header **found,
                       bool *cut, struct error *err)
{
    struct file *data = patient->data;
    struct range hashed = {1, 0};
    uint64_t hash = 0;
    for (size_t i = patient->history->headers.count; i-- > 0 && *found == NULL;) {
        const struct header *header = &patient->history->headers.items[i];
        if (!superblock_agrees(patient, header, fields))
            continue;
        *cut = header->blocks.stop > data->opened.size;
        if (!*cut && memcmp(&hashed, &header->blocks, sizeof hashed) != 0) {
            hashed = header->blocks;
            if (file_hash(data, hashed.start, range_size(hashed), &hash, err) != 0)
                return -1;
        }
        if (*cut || hash == header->hash || patient->history->doubted)
            *found = header;
    }
    return 0;
}

static bool changed_since_stop(const struct patient *patient)
{
    const struct history *history = patient->history;
    const struct io_stat *now = &patient->data->opened;
    return history->stopped &&
           (now->size != history->stop_size || now->modified != history->stop_time);
}

/* Checks what was written after the commit `since`. `why` says what happened to the file. */
static int note_losses(struct patient *patient, uint64_t since, const char *why, struct error *err)
{
    char *lost = NULL;
    int result = losses_find(patient->data, patient->history->catalog, since,
                             patient->diagnosis->drops, &lost, err);
    if (result == 0 && lost != NULL)
        note(patient, "%s. Lost: %s. The rest is kept; send what is missing again", why, lost);
    free(lost);
    return result;
}

static char *explain_losses(const struct patient *patient, bool older, bool short_file)
{
    if (older)
        return text_format("the file is an older copy than its manifest");
    if (patient->history->doubted)
        return text_format("the file was cut short while it was served");
    if (short_file)
        return text_format("the file was cut short, to %s",
                           text_size(patient->data->opened.size).text);
    return text_format("the file lacks some of its latest commits, as one does that was copied "
                       "while it was served");
}

static int diagnose_ours(struct patient *patient, const struct header *header, bool cut,
                         struct error *err)
{
    const struct history *history = patient->history;
    bool older = header < history->headers.items + history->went_live;
    bool short_file = cut || history->doubted || patient->data->opened.size < header->end;
    char *why = explain_losses(patient, older, short_file);
    /* A copy that was made while the daemon wrote may lack whatever its header does not show. Put
     * back over the store, it looks just like the original after a crash, so both are checked. */
    int result = note_losses(patient, history->doubted ? 0 : header->commit, why, err);
    bool lost = json_array_size(patient->diagnosis->drops) > 0;
    if (!lost && (older || short_file))
        note(patient, "%s, but no chunk is lost", why);
    else if (!lost && changed_since_stop(patient))
        note(patient,
             "the file was touched or copied since its last clean stop. If its data may have "
             "changed, run `h5writerctl verify --store %s`",
             patient->word);
    free(why);
    patient->diagnosis->live = older || short_file || lost ? NULL : header;
    return result;
}

static int refuse_stranger(struct patient *patient, const struct file_identity *identity,
                           struct error *err)
{
    const char *path = patient->data->path;
    const struct catalog *catalog = patient->history->catalog;
    if (!identity->marked)
        error_format(err, ERROR_CORRUPT,
                     "%s was replaced by an HDF5 file that is not the store of %s", path,
                     patient->manifest->file.path);
    else if (identity->store_id != catalog->store_id)
        error_format(err, ERROR_CORRUPT,
                     "%s belongs to another store than %s (its id is %s, and the file's is %s)",
                     patient->manifest->file.path, path, text_hex(catalog->store_id).text,
                     text_hex(identity->store_id).text);
    else if (identity->commit < catalog->commit)
        error_format(err, ERROR_CORRUPT,
                     "%s is an older copy than its manifest: it shows commit %" PRIu64
                     " of %" PRIu64 ". If you have the newer file, put that back",
                     path, identity->commit, catalog->commit);
    else
        error_format(err, ERROR_CORRUPT,
                     "%s is %s: it ends at commit %" PRIu64 ", but the file shows commit %" PRIu64,
                     patient->manifest->file.path,
                     patient->manifest->torn_size > 0 ? "cut short or damaged at its end"
                                                      : "stale, older than the file",
                     catalog->commit, identity->commit);
    return advise_on_wrong_manifest(patient->options, path, err);
}

static int diagnose_damaged(struct patient *patient, const struct file_identity *identity,
                            struct error *err)
{
    const struct history *history = patient->history;
    const char *path = patient->data->path;
    const char *what = patient->data->opened.size == 0 ? "the file is empty"
                       : identity->readable ? "its header is not one that the manifest records"
                                            : "its header is damaged";
    if (!patient->options->repair)
        return error_set(err, ERROR_CORRUPT,
                         "%s: %s. Nothing was changed. Run `h5writerctl repair %s` to rebuild the "
                         "header from the manifest",
                         path, what, patient->word);
    bool ours = true;
    if (!history->doubted && !patient->options->examined &&
        losses_sample(patient->data, history->catalog, &ours, err) != 0)
        return -1;
    if (!ours) {
        error_format(err, ERROR_CORRUPT, "%s: %s, and its data is not what %s describes", path,
                     what, patient->manifest->file.path);
        return advise_on_wrong_manifest(patient->options, path, err);
    }
    uint64_t since =
        identity->marked ? identity->commit : history->headers.items[history->went_live].commit;
    note(patient, "%s, so it is rebuilt from the manifest", what);
    return note_losses(patient, history->doubted ? 0 : since, "data is missing or damaged too",
                       err);
}

/* Whether libhdf5 opened the file for writing and never closed it. It then set a flag, and unlike
 * a damaged bit that gave the superblock a new checksum. */
static bool was_left_open(const struct patient *patient)
{
    if ((patient->superblock[SUPERBLOCK_FLAGS] & ~FLAG_SWMR) != FLAG_WRITER)
        return false;
    bool has_our_start = false;
    vec_foreach (header, &patient->history->headers) {
        if (superblock_agrees(patient, header,
                              (struct range){SUPERBLOCK_CHECKSUM, SUPERBLOCK_SIZE}))
            return false;
        has_our_start = has_our_start ||
                        superblock_agrees(patient, header, (struct range){0, SUPERBLOCK_FLAGS});
    }
    return has_our_start;
}

/* Tells another program's edit from damage, in a file whose header is none of ours. */
static int find_edit(struct patient *patient, const struct file_identity *identity, bool *edited,
                     struct error *err)
{
    if (identity->readable && patient->history->stopped) {
        *edited = changed_since_stop(patient);
        return 0;
    }
    if (was_left_open(patient)) {
        const struct header *unchanged = NULL;
        bool cut = false;
        int result = find_header(patient, (struct range){SUPERBLOCK_ADDRESSES, SUPERBLOCK_CHECKSUM},
                                 &unchanged, &cut, err);
        *edited = unchanged == NULL;
        return result;
    }
    /* A crash leaves the file longer than its header says, and libhdf5 cuts it to that length.
     * A start that failed while it took the edit in may have rounded that up. */
    uint64_t end = load64(patient->superblock + SUPERBLOCK_END);
    uint64_t size = patient->data->opened.size;
    bool closed_by_libhdf5 = size == end || size == block_ceil(end);
    *edited = identity->readable && closed_by_libhdf5;
    return 0;
}

static int diagnose_edited(struct patient *patient, const struct file_identity *identity,
                           struct error *err)
{
    const struct history *history = patient->history;
    const char *path = patient->data->path;
    if (patient->options->discard_edits) {
        note(patient, "another program edited it, and that edit is discarded");
        return note_losses(patient, 0, "the edit has changed stored data", err);
    }
    bool shows_all = history->stopped || (identity->commit == history->catalog->commit &&
                                          patient->manifest->torn_size == 0 && !history->doubted);
    patient->diagnosis->edited = identity->readable && shows_all;
    if (patient->diagnosis->edited)
        return 0;
    error_format(err, ERROR_CORRUPT, "%s was edited by another program, %s", path,
                 identity->readable ? "after a crash had left it behind its manifest"
                                    : "which did not close it");
    return advise_on_edit(patient->options, path, err);
}

static int diagnose_unrecorded(struct patient *patient, struct error *err)
{
    const struct catalog *catalog = patient->history->catalog;
    struct file_identity identity = {0};
    if (patient->options->identify != NULL)
        patient->options->identify(patient->data->path, &identity);
    const struct history *history = patient->history;
    bool older =
        identity.readable && identity.commit < history->headers.items[history->went_live].commit;
    if (identity.marked
            ? identity.store_id != catalog->store_id || identity.commit > catalog->commit || older
            : identity.readable)
        return refuse_stranger(patient, &identity, err);
    bool edited = false;
    if (patient->options->adopt != NULL && find_edit(patient, &identity, &edited, err) != 0)
        return -1;
    return edited ? diagnose_edited(patient, &identity, err)
                  : diagnose_damaged(patient, &identity, err);
}

int diagnose(const struct store_options *options, struct file *data,
             const struct manifest *manifest, const struct history *history,
             struct diagnosis *diagnosis, struct error *err)
{
    *diagnosis = (struct diagnosis){.drops = json_array(), .notices = json_array()};
    struct patient patient = {
        options, data, manifest, history, diagnosis, text_shell_word(data->path), {0}};
    const struct header *header = NULL;
    bool cut = false;
    int result = file_read_any(data, patient.superblock, SUPERBLOCK_SIZE, 0, err);
    if (result == 0)
        result = find_header(&patient, (struct range){0, SUPERBLOCK_SIZE}, &header, &cut, err);
    if (result == 0)
        result = header != NULL ? diagnose_ours(&patient, header, cut, err)
                                : diagnose_unrecorded(&patient, err);
    free(patient.word);
    return result;
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    json_decref(diagnosis->drops);
    json_decref(diagnosis->notices);
    *diagnosis = (struct diagnosis){0};
}
