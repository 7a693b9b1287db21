#include "daemon/journal/journal.h"

#include "daemon/journal/recovery.h"
#include "daemon/journal/transaction.h"

#include <assert.h>
#include <errno.h>
#include <math.h>

#define PUBLISH_SECONDS 1.0

struct journal {
    struct io *io;
    struct journal_limits limits;
    bool writable;
    struct target *target;
    struct sidecar *sidecar; /* NULL while the file is new */
    struct committed *committed;
    struct transaction *transaction; /* NULL after the last commit */
    double published_at;
    double retry_at; /* of a timed publish that has waited for a reader */
    struct error failure;
};

static void free_layers(struct journal *journal)
{
    transaction_free(journal->transaction);
    committed_free(journal->committed);
    sidecar_free(journal->sidecar);
    journal->transaction = NULL;
    journal->committed = NULL;
    journal->sidecar = NULL;
}

static void begin_transaction(struct journal *journal)
{
    transaction_free(journal->transaction);
    journal->transaction =
        transaction_new(journal->target, journal->sidecar, journal->committed, &journal->limits);
}

/* Starts on a plain file that is in this state, or on a new one if it is NULL. */
static void begin_layers(struct journal *journal, const struct baseline *baseline)
{
    free_layers(journal);
    if (baseline != NULL)
        journal->sidecar = sidecar_new(journal->target, baseline, &journal->limits);
    journal->committed = committed_new(journal->target, journal->sidecar);
    begin_transaction(journal);
}

/* At once, so that a folder that takes no journal fails the open and not a flush hours later. An
 * old draft is not used again, since the writer of a deleted file of this name may still have it.
 */
static int begin_draft(struct journal *journal, struct error *err)
{
    target_remove_drafts(journal->target);
    return sidecar_begin_draft(journal->sidecar, err);
}

/* Opening */

static int refuse_as_h5py_does(const struct journal *journal, int number, struct error *err)
{
    error_format(err, ERROR_REFUSED, "%s: %s", target_path(journal->target), strerror(number));
    err->number = number;
    return -1;
}

static int open_existing(struct journal *journal, struct error *err)
{
    bool found = false;
    struct baseline baseline;
    if (target_survey(journal->target, &found, &baseline, err) != 0)
        return -1;
    if (found && baseline.version == JOURNAL_MARK)
        return recovery_refuse_lost(target_path(journal->target), err);
    if (!found || baseline.version > JOURNAL_MARK)
        return error_set(err, ERROR_REFUSED,
                         "%s is not an HDF5 file: it has no superblock. If it once was one, run "
                         "`h5writerctl doctor` on it",
                         target_path(journal->target));
    if (baseline.length > JOURNAL_LENGTH_LIMIT)
        return refuse_as_h5py_does(journal, EFBIG, err);
    begin_layers(journal, &baseline);
    return journal->writable ? begin_draft(journal, err) : 0;
}

static int open_locked(struct journal *journal, enum journal_mode mode, struct error *err)
{
    const struct file *file = target_file(journal->target);
    bool exists = file->path != NULL;
    if (exists && mode == JOURNAL_CREATE)
        return refuse_as_h5py_does(journal, EEXIST, err);
    if (!exists && (mode == JOURNAL_READ || mode == JOURNAL_UPDATE))
        return refuse_as_h5py_does(journal, ENOENT, err);
    if (exists && journal->writable && target_check_writable(journal->target, err) != 0)
        return -1;
    /* libhdf5 too takes an empty file as one to be created. */
    if (exists && mode != JOURNAL_REPLACE && (file->opened.size > 0 || !journal->writable))
        return open_existing(journal, err);
    if (exists)
        target_remove_drafts(journal->target);
    if (target_begin_new(journal->target, err) != 0)
        return -1;
    begin_layers(journal, NULL);
    return 0;
}

static int lock_plain_file(struct journal *journal, const struct journal_options *options,
                           struct error *err)
{
    while (target_open(journal->io, options->path, journal->writable, &journal->target, err) == 0) {
        if (!target_has_sidecar(journal->target, JOURNAL_SUFFIX))
            return 0;
        bool exists = target_file(journal->target)->path != NULL;
        target_close(journal->target);
        journal->target = NULL;
        bool creates = options->mode != JOURNAL_READ && options->mode != JOURNAL_UPDATE;
        bool starts_afresh = exists ? options->mode == JOURNAL_REPLACE : creates;
        if (recovery_clear(journal->io, options->path, starts_afresh, err) != 0)
            return -1;
    }
    return -1;
}

static void journal_free(struct journal *journal)
{
    free_layers(journal);
    target_close(journal->target);
    error_clear(&journal->failure);
    free(journal);
}

int journal_open(const struct journal_options *options, struct journal **opened, struct error *err)
{
    struct journal *journal = memory_zeroed(sizeof *journal);
    *journal = (struct journal){.io = options->io,
                                .limits = options->limits,
                                .writable = options->mode != JOURNAL_READ,
                                .published_at = -INFINITY};
    if (lock_plain_file(journal, options, err) != 0 ||
        open_locked(journal, options->mode, err) != 0) {
        journal_free(journal);
        return -1;
    }
    *opened = journal;
    return 0;
}

/* Reading and writing */

uint64_t journal_length(const struct journal *journal)
{
    return journal->transaction != NULL ? transaction_length(journal->transaction)
                                        : committed_length(journal->committed);
}

bool journal_is_new(const struct journal *journal)
{
    return target_is_new(journal->target);
}

bool journal_replaces(const struct journal *journal)
{
    return target_replaces(journal->target);
}

size_t journal_page_count(const struct journal *journal)
{
    size_t open = journal->transaction != NULL ? transaction_page_count(journal->transaction) : 0;
    return open + committed_page_count(journal->committed);
}

void journal_limit_pages(struct journal *journal, uint64_t pages)
{
    assert(pages > 0 && pages <= journal->limits.log / 4);
    journal->limits.pages = pages;
}

/* Passes a result on, and remembers the first failure. */
static int note(struct journal *journal, int result, const struct error *err)
{
    if (result != 0 && journal->failure.code == ERROR_NONE)
        error_assign(&journal->failure, err);
    return result;
}

static int check_access(const struct journal *journal, bool writes, uint64_t offset, uint64_t size,
                        struct error *err)
{
    if (journal->failure.code != ERROR_NONE)
        return error_copy(err, &journal->failure);
    assert(journal->transaction != NULL);
    if (writes && !journal->writable)
        return error_set(err, ERROR_REFUSED, "%s is open only for reading",
                         target_path(journal->target));
    if (offset > JOURNAL_LENGTH_LIMIT || size > JOURNAL_LENGTH_LIMIT - offset)
        return error_set(err, ERROR_LIMIT, "%s: a file can have at most 1 PiB",
                         target_path(journal->target));
    return 0;
}

int journal_read(struct journal *journal, void *bytes, size_t size, uint64_t offset,
                 struct error *err)
{
    int result = check_access(journal, false, offset, size, err);
    if (result == 0 && size > 0)
        result = transaction_read(journal->transaction, bytes, size, offset, err);
    return note(journal, result, err);
}

int journal_write(struct journal *journal, const void *bytes, size_t size, uint64_t offset,
                  struct error *err)
{
    int result = check_access(journal, true, offset, size, err);
    if (result == 0)
        result = transaction_write(journal->transaction, bytes, size, offset, err);
    return note(journal, result, err);
}

int journal_set_length(struct journal *journal, uint64_t length, struct error *err)
{
    int result = check_access(journal, true, length, 0, err);
    if (result == 0)
        result = transaction_set_length(journal->transaction, length, err);
    return note(journal, result, err);
}

/* Committing */

/* Recovery finds a journal by the name of its file, which a program may change while it is open. */
static int follow_move(struct journal *journal, struct error *err)
{
    if (target_follow(journal->target, err) != 0)
        return -1;
    return journal->sidecar != NULL ? sidecar_follow(journal->sidecar, err) : 0;
}

/* The same before a publish, which a deleted file can have too. */
static int follow_any_move(struct journal *journal, struct error *err)
{
    if (follow_move(journal, err) != 0 && err->code != ERROR_REFUSED)
        return -1;
    error_clear(err);
    return 0;
}

static int publish(struct journal *journal, struct error *err)
{
    bool keep_tail = journal->transaction != NULL && transaction_has_tail(journal->transaction);
    int result = committed_publish(journal->committed, keep_tail, err);
    journal->published_at = journal->io->now(journal->io);
    return result;
}

static double seconds_to_publish(const struct journal *journal)
{
    if (journal->sidecar == NULL || sidecar_entry_count(journal->sidecar) == 0 ||
        journal->failure.code != ERROR_NONE)
        return INFINITY;
    if (committed_is_heavy(journal->committed) || sidecar_is_full(journal->sidecar) ||
        committed_page_count(journal->committed) > journal->limits.pages)
        return 0;
    return fmax(0, journal->published_at + PUBLISH_SECONDS - journal->io->now(journal->io));
}

double journal_publish_delay(const struct journal *journal)
{
    return fmax(seconds_to_publish(journal), journal->retry_at - journal->io->now(journal->io));
}

static int publish_by_the_clock(struct journal *journal, struct error *err)
{
    /* J4: a program that copies its file after a flush expects it to stand still. The copy would
     * have the unmarked superblock of one commit, and later blocks of another. */
    if (target_has_reader(journal->target)) {
        journal->retry_at = journal->io->now(journal->io) + PUBLISH_SECONDS;
        return 0;
    }
    return follow_any_move(journal, err) == 0 ? publish(journal, err) : -1;
}

int journal_publish(struct journal *journal, struct error *err)
{
    int result = check_access(journal, false, 0, 0, err);
    if (result == 0 && isfinite(seconds_to_publish(journal)))
        result = publish_by_the_clock(journal, err);
    return note(journal, result, err);
}

/* J6: nobody can read the file yet, so it needs no journal. */
static int commit_new_file(struct journal *journal, bool last, struct error *err)
{
    bool found = false;
    struct baseline baseline;
    if (transaction_place_all(journal->transaction, err) != 0 ||
        target_survey(journal->target, &found, &baseline, err) != 0)
        return -1;
    if (!found || baseline.version >= JOURNAL_MARK)
        return target_refuse_contents(journal->target, err);
    if (target_name_new(journal->target, &baseline, err) != 0)
        return -1;
    begin_layers(journal, &baseline);
    if (!last && begin_draft(journal, err) != 0)
        return error_advise(err, "The commit itself is safe in the file");
    return 0;
}

static bool changes_nothing(const struct journal *journal, const struct delta *delta)
{
    return delta->length == committed_length(journal->committed) &&
           delta->cut == committed_end(journal->committed) && delta->pages.count == 0 &&
           delta->appended.blocks.count == 0 && delta->spilled.blocks.count == 0;
}

static int make_durable(struct journal *journal, struct delta *delta, struct error *err)
{
    if (changes_nothing(journal, delta))
        return target_sync_baseline(journal->target, err);
    if (sidecar_append(journal->sidecar, delta, err) != 0)
        return -1;
    committed_add(journal->committed, delta);
    return 0;
}

static int commit(struct journal *journal, bool last, struct error *err)
{
    if (follow_move(journal, err) != 0)
        return -1;
    if (target_is_new(journal->target))
        return commit_new_file(journal, last, err);
    struct delta delta = {0};
    if (transaction_seal(journal->transaction, &delta, err) != 0)
        return -1;
    int result = make_durable(journal, &delta, err);
    delta_free(&delta);
    if (result != 0)
        return -1;
    transaction_free(journal->transaction);
    journal->transaction = NULL;
    if (last)
        return 0;
    if (seconds_to_publish(journal) == 0 && publish(journal, err) != 0)
        return error_advise(err, "The commit itself is safe in the journal");
    begin_transaction(journal);
    return 0;
}

int journal_commit(struct journal *journal, bool last, struct error *err)
{
    int result = check_access(journal, true, 0, 0, err);
    if (result == 0)
        result = commit(journal, last, err);
    return note(journal, result, err);
}

/* Closing */

static int finish(struct journal *journal, struct error *err)
{
    enum error_code failure = journal->failure.code;
    if (journal->sidecar == NULL)
        return 0;
    if (failure == ERROR_STORAGE || failure == ERROR_CORRUPT)
        return sidecar_is_named(journal->sidecar) ? error_copy(err, &journal->failure) : 0;
    if (follow_any_move(journal, err) != 0)
        return -1;
    if (failure != ERROR_NO_SPACE)
        return sidecar_is_named(journal->sidecar) ? committed_finish(journal->committed, false, err)
                                                  : 0;
    /* Setting the length gives back the room that a failed commit had set aside. */
    if (!sidecar_is_named(journal->sidecar))
        return file_set_length(target_file(journal->target), committed_length(journal->committed),
                               err);
    /* Only the disk can tell how far the entry or the publish that lacked room had come. */
    free_layers(journal);
    return recovery_finish_locked(journal->target, &(struct journal_finding){0}, err);
}

int journal_close(struct journal *journal, struct error *err)
{
    int result = finish(journal, err);
    journal_free(journal);
    return result;
}
