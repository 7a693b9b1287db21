#include "daemon/journal/recovery.h"

#include "base/text.h"
#include "daemon/journal/committed.h"

#include <inttypes.h>

/* A journal that was left behind, as far as it has been read. */
struct replay {
    struct target *target;
    struct journal_finding *finding;
    struct sidecar *sidecar;
    struct committed *committed;
    struct baseline found; /* the file as it is */
    bool differs;          /* from what the journal expects */
    uint64_t reach;        /* the length that covers every block that a commit has placed */
    uint64_t longest;      /* the greatest length of any commit */
};

static void replay_free(struct replay *replay)
{
    committed_free(replay->committed);
    sidecar_free(replay->sidecar);
}

static int advise_repair(const char *path, const char *outcome, struct error *err)
{
    char *word = text_shell_word(path);
    error_suffix(err, "Nothing was changed. `h5writerctl repair %s` %s", word, outcome);
    free(word);
    return -1;
}

int recovery_refuse_lost(const char *path, struct error *err)
{
    error_format(err, ERROR_CORRUPT,
                 "%s was cut off in the middle of a commit, and %s" JOURNAL_SUFFIX
                 ", which would finish it, is missing. If you have it, put it back",
                 path, path);
    return advise_repair(path, "saves what it can without it", err);
}

static int refuse_outdated(const struct replay *replay, struct error *err)
{
    const char *path = target_path(replay->target);
    bool exists = target_file(replay->target)->path != NULL;
    uint64_t commits = replay->finding->commits;
    char *lost =
        commits > 1 ? text_format("last %" PRIu64 " commits", commits) : text_format("last commit");
    error_format(err, ERROR_CORRUPT,
                 "%s was %s after its writer was cut off, so the %s in %s" JOURNAL_SUFFIX
                 " cannot be applied. If you have the file as that writer left it, put it back",
                 path, exists ? "changed or replaced by another program" : "moved or deleted", lost,
                 path);
    free(lost);
    return exists ? advise_repair(path, "keeps the file as it is, and sets the journal aside", err)
                  : -1;
}

static int check_spill(struct replay *replay, const struct delta *delta, struct error *err)
{
    uint64_t hash = 0;
    if (blocks_hash_stored(sidecar_read_spill, replay->sidecar, &delta->spilled.blocks, ALL_BLOCKS,
                           &hash, err) != 0)
        return -1;
    if (hash == delta->spilled.hash)
        return 0;
    return error_set(err, ERROR_CORRUPT, "%s" JOURNAL_SUFFIX ": the bytes of a commit are damaged",
                     target_path(replay->target));
}

/* J5: the blocks that the commit placed in the file, and those that it will overwrite. */
static int check_file(struct replay *replay, const struct delta *delta, struct error *err)
{
    replay->differs = replay->found.length < replay->reach;
    uint64_t appended = 0;
    uint64_t under = 0;
    if (!replay->differs &&
        (blocks_hash_stored(target_read, replay->target, &delta->appended.blocks, ALL_BLOCKS,
                            &appended, err) != 0 ||
         committed_hash_under(replay->committed, delta, &under, err) != 0))
        return -1;
    replay->differs |= appended != delta->appended.hash || under != delta->old_hash;
    return 0;
}

/* The writer makes no other kind, and a publish relies on that. */
static bool is_publishable(const struct replay *replay, const struct delta *delta)
{
    uint64_t offset = sidecar_header(replay->sidecar)->baseline.superblock;
    uint64_t block = superblock_block(offset).start;
    const struct page *page = pages_find(&delta->pages, block);
    if (committed_is_heavy(replay->committed) || delta->length < offset + SUPERBLOCK_PREFIX)
        return false;
    return page != NULL ? superblock_is_plain(page->bytes, offset, delta->length)
                        : delta->cut > block && !ranges_contain(&delta->spilled.blocks, block);
}

static int replay_entry(struct replay *replay, struct delta *delta, struct error *err)
{
    replay->finding->commits++;
    replay->reach = MAX(replay->reach, ranges_end(&delta->appended.blocks) * BLOCK);
    replay->longest = MAX(replay->longest, delta->length);
    if (!is_publishable(replay, delta))
        return error_set(err, ERROR_CORRUPT,
                         "%s" JOURNAL_SUFFIX ": its commit number %" PRIu64 " is malformed",
                         target_path(replay->target), replay->finding->commits);
    /* libhdf5 cannot have changed a marked file, but our own publish has. */
    if (check_spill(replay, delta, err) != 0 ||
        (!replay->finding->marked && !replay->differs && check_file(replay, delta, err) != 0))
        return -1;
    committed_add(replay->committed, delta);
    return 0;
}

static int replay_log(struct replay *replay, struct error *err)
{
    for (;;) {
        struct delta delta = {0};
        int result =
            sidecar_next(replay->sidecar, committed_length(replay->committed), &delta, err);
        if (result <= 0)
            return result;
        result = replay_entry(replay, &delta, err);
        delta_free(&delta);
        if (result != 0)
            return -1;
    }
}

/* Sets `differs` unless the file is the journal's own, in a state that a crash can leave. */
static int compare_with_file(struct replay *replay, bool has_superblock, struct error *err)
{
    const struct baseline *expected = &sidecar_header(replay->sidecar)->baseline;
    const struct baseline *found = &replay->found;
    bool same_place = has_superblock && found->superblock == expected->superblock;
    replay->committed = committed_new(replay->target, replay->sidecar);
    replay->reach = replay->longest = expected->length;
    replay->differs =
        !same_place || found->witness != expected->witness || found->length < expected->length;
    if (replay_log(replay, err) != 0)
        return -1;
    if (replay->finding->marked) {
        bool known = found->witness == expected->witness ||
                     found->witness == committed_witness(replay->committed);
        uint64_t needed = MIN(replay->reach, committed_length(replay->committed));
        replay->differs = !same_place || !known || found->length < needed;
    }
    return 0;
}

/* Fails with ERROR_CORRUPT, and with the finding filled in, if recovery cannot go on. */
static int judge(struct replay *replay, bool to_finish, struct error *err)
{
    struct journal_finding *finding = replay->finding;
    struct file *file = target_file(replay->target);
    bool has_journal = target_has_sidecar(replay->target, JOURNAL_SUFFIX);
    bool has_superblock = false;
    if (file->path != NULL && has_journal)
        file->io->drop_cache(file->io, file->fd); /* what a failed sync left is not on the disk */
    if (file->path != NULL &&
        target_survey(replay->target, &has_superblock, &replay->found, err) != 0)
        return -1;
    finding->marked = has_superblock && replay->found.version == JOURNAL_MARK;
    if (!has_journal) {
        finding->condition = finding->marked ? JOURNAL_LOST : JOURNAL_ABSENT;
        return finding->marked ? recovery_refuse_lost(target_path(replay->target), err) : 0;
    }

    int result = sidecar_open(replay->target, to_finish, &replay->sidecar, err);
    if (result == 0) {
        finding->mode = (uint32_t)sidecar_header(replay->sidecar)->mode;
        result = compare_with_file(replay, has_superblock, err);
    }
    if (result != 0 && err->code == ERROR_CORRUPT) {
        finding->condition = JOURNAL_DAMAGED;
        return advise_repair(target_path(replay->target),
                             "sets the journal aside, and gives up the commits in it", err);
    }
    if (result != 0)
        return -1;
    /* An empty log has nothing to lose, whatever has become of the file. */
    bool outdated = replay->differs && (finding->commits > 0 || finding->marked);
    finding->condition = outdated ? JOURNAL_OUTDATED : JOURNAL_SOUND;
    return outdated ? refuse_outdated(replay, err) : 0;
}

static int apply(struct replay *replay, struct error *err)
{
    struct target *target = replay->target;
    struct file *file = target_file(target);
    if (replay->differs) {
        if (file->path != NULL)
            target_unprotect(target, replay->finding->mode);
        return sidecar_remove(replay->sidecar, err);
    }
    if (target_reopen_protected(target, replay->finding->mode, err) != 0)
        return -1;
    /* What was never committed goes first, since the publish may need its room. */
    uint64_t kept = block_ceil(replay->longest);
    if (replay->found.length > kept && file_set_length(file, kept, err) != 0)
        return -1;
    return committed_finish(replay->committed, replay->finding->marked, err);
}

int recovery_finish_locked(struct target *target, struct journal_finding *finding,
                           struct error *err)
{
    *finding = (struct journal_finding){0};
    struct replay replay = {.target = target, .finding = finding};
    int result = judge(&replay, true, err);
    if (result == 0 && finding->condition == JOURNAL_SOUND)
        result = apply(&replay, err);
    replay_free(&replay);
    return result;
}

int recovery_finish(struct io *io, const char *path, struct journal_finding *finding,
                    struct error *err)
{
    *finding = (struct journal_finding){0};
    struct target *target = NULL;
    int result = target_open(io, path, true, &target, err);
    if (result == 0)
        result = recovery_finish_locked(target, finding, err);
    if (result == 0 && target_file(target)->path != NULL)
        target_remove_drafts(target);
    target_close(target);
    return result;
}

int recovery_examine(struct io *io, const char *path, struct journal_finding *finding,
                     struct error *err)
{
    *finding = (struct journal_finding){0};
    struct replay replay = {.finding = finding};
    int result = target_open(io, path, false, &replay.target, err);
    if (result == 0)
        result = judge(&replay, false, err);
    replay_free(&replay);
    target_close(replay.target);
    return result;
}

/* A journal has the permissions of its file, so they are known even if its header is damaged. */
static uint32_t remembered_mode(struct target *target, const char *journal_path)
{
    struct io *io = target_io(target);
    struct io_stat journal = {0};
    struct sidecar *sidecar = NULL;
    struct error ignored = {0};
    if (sidecar_open(target, false, &sidecar, &ignored) == 0)
        journal.mode = (uint32_t)sidecar_header(sidecar)->mode;
    else
        (void)io->stat_path(io, journal_path, &journal);
    sidecar_free(sidecar);
    error_clear(&ignored);
    return journal.mode & 07777;
}

static int set_aside_locked(struct target *target, char **kept, struct error *err)
{
    struct file journal = {.io = target_io(target),
                           .path = text_format("%s" JOURNAL_SUFFIX, target_path(target))};
    if (target_file(target)->path != NULL)
        target_unprotect(target, remembered_mode(target, journal.path));
    *kept = file_unused_path(&journal, "unapplied");
    int result = file_rename(&journal, *kept, false, err);
    /* J5: it must not come back beside a file that has changed since. */
    if (result == 0)
        result = file_sync_folder(&journal, err);
    free(journal.path);
    return result;
}

int recovery_set_aside(struct io *io, const char *path, char **kept, struct error *err)
{
    *kept = NULL;
    struct target *target = NULL;
    int result = target_open(io, path, true, &target, err);
    if (result == 0 && target_has_sidecar(target, JOURNAL_SUFFIX))
        result = set_aside_locked(target, kept, err);
    target_close(target);
    return result;
}

int recovery_clear(struct io *io, const char *path, bool starts_afresh, struct error *err)
{
    if (recovery_finish(io, path, &(struct journal_finding){0}, err) == 0)
        return 0;
    if (err->code != ERROR_CORRUPT || !starts_afresh)
        return -1;
    error_clear(err);
    char *kept = NULL;
    int result = recovery_set_aside(io, path, &kept, err);
    free(kept);
    return result;
}

bool recovery_finds_sidecar(struct io *io, const char *path, const char *suffix)
{
    char *resolved = NULL;
    if (io->resolve(io, path, &resolved) != 0)
        return false;
    char *sidecar = text_format("%s%s", resolved, suffix);
    bool found = io->stat_path(io, sidecar, &(struct io_stat){0}) == 0;
    free(sidecar);
    free(resolved);
    return found;
}
