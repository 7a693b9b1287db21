#include "daemon/store/diagnose.h"

#include "proto/text.h"

#include <inttypes.h>

struct patient {
    const struct store_options *options;
    struct file *data;
    const struct manifest *manifest;
    const struct history *history;
    struct diagnosis *diagnosis;
    char *word; /* the path, for commands */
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

int diagnose_advise_adopt(const char *path, struct error *err)
{
    char *word = text_shell_word(path);
    error_suffix(err,
                 "Nothing was changed. Put the right manifest back, or move this one away and run "
                 "`h5writerctl adopt %s` to go on from what the file shows",
                 word);
    free(word);
    return -1;
}

/* Finds the latest recorded header that the superblock points to and that is intact, or else one
 * that has been cut off. */
static int find_header(struct patient *patient, const struct header **found, bool *cut,
                       struct error *err)
{
    struct file *data = patient->data;
    uint8_t superblock[SUPERBLOCK_SIZE];
    if (file_read_any(data, superblock, sizeof superblock, 0, err) != 0)
        return -1;
    struct range hashed = {1, 0};
    uint64_t hash = 0;
    for (size_t i = patient->history->headers.count; i-- > 0 && *found == NULL;) {
        const struct header *header = &patient->history->headers.items[i];
        if (memcmp(header->superblock, superblock, sizeof superblock) != 0)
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

/* `why` says what happened to the file. Returns false if it has cost nothing. */
static bool note_losses(struct patient *patient, uint64_t since, const char *why)
{
    char *lost =
        losses_find(patient->data, patient->history->catalog, since, patient->diagnosis->drops);
    if (lost != NULL)
        note(patient, "%s. Lost: %s. The rest is kept; send what is missing again", why, lost);
    free(lost);
    return lost != NULL;
}

static void diagnose_ours(struct patient *patient, const struct header *header, bool cut)
{
    const struct history *history = patient->history;
    bool older = header < history->headers.items + history->went_live;
    /* A copy that was made while the daemon wrote may lack what its header does not show. */
    bool copied = !history->stopped && history->inode != patient->data->opened.inode;
    bool short_file = cut || history->doubted || patient->data->opened.size < header->end;
    char *why = older                   ? text_format("the file is an older copy than its manifest")
                : history->doubted      ? text_format("the file was cut short while it was served")
                : copied && !short_file ? text_format("the file was copied while it was served")
                                        : text_format("the file was cut short, to %s",
                                                      text_size(patient->data->opened.size).text);
    bool lost = note_losses(patient,
                            history->doubted  ? 0
                            : older || copied ? header->commit
                                              : UINT64_MAX,
                            why);
    if (!lost && (older || short_file))
        note(patient, "%s, but no chunk is lost", why);
    else if (!lost && changed_since_stop(patient))
        note(patient,
             "the file was touched or copied since its last clean stop. If its data may have "
             "changed, run `h5writerctl verify --store %s`",
             patient->word);
    free(why);
    patient->diagnosis->live = older || short_file || lost ? NULL : header;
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
    return diagnose_advise_adopt(path, err);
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
    if (!history->doubted && !losses_sample_matches(patient->data, history->catalog)) {
        error_format(err, ERROR_CORRUPT, "%s: %s, and its data is not what %s describes", path,
                     what, patient->manifest->file.path);
        return diagnose_advise_adopt(path, err);
    }
    uint64_t since =
        identity->marked ? identity->commit : history->headers.items[history->went_live].commit;
    note(patient, "%s, so it is rebuilt from the manifest", what);
    note_losses(patient, history->doubted ? 0 : since, "data is missing or damaged too");
    return 0;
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
    patient->diagnosis->edited =
        identity.readable && changed_since_stop(patient) && patient->options->adopt != NULL;
    return patient->diagnosis->edited ? 0 : diagnose_damaged(patient, &identity, err);
}

int diagnose(const struct store_options *options, struct file *data,
             const struct manifest *manifest, const struct history *history,
             struct diagnosis *diagnosis, struct error *err)
{
    *diagnosis = (struct diagnosis){.drops = json_array(), .notices = json_array()};
    struct patient patient = {options, data,      manifest,
                              history, diagnosis, text_shell_word(data->path)};
    const struct header *header = NULL;
    bool cut = false;
    int result = find_header(&patient, &header, &cut, err);
    if (result == 0 && header != NULL)
        diagnose_ours(&patient, header, cut);
    else if (result == 0)
        result = diagnose_unrecorded(&patient, err);
    free(patient.word);
    return result;
}

void diagnosis_free(struct diagnosis *diagnosis)
{
    json_decref(diagnosis->drops);
    json_decref(diagnosis->notices);
    *diagnosis = (struct diagnosis){0};
}
