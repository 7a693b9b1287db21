#include "tests/daemon/journal/tamper.h"

#include "base/endian.h"
#include "daemon/journal/codec.h"
#include "daemon/journal/journal.h"
#include "tests/daemon/journal/census.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <inttypes.h>

/* Of the names, bytes and permissions that a process sees. */
static uint64_t visible_hash(const struct disk *disk)
{
    uint64_t hash = 0;
    vec_foreach (entry, &disk->seen)
        hash += XXH3_64bits_withSeed(entry->name, strlen(entry->name),
                                     content_hash(&disk_find(disk, entry->name)->seen) +
                                         mode_of(disk, entry->name));
    return hash;
}

/* As root would, whatever the permissions. */
static void overwrite(struct disk *disk, const char *path, const struct image *image)
{
    struct content content = {.length = image->length};
    content_write(&content, image->bytes, image->length, 0);
    disk_set_content(disk, path, content);
}

static void flip_bit(const struct tampering *tampering, const char *path, struct image *image,
                     uint64_t offset)
{
    log_line("    byte %" PRIu64 " of %s changes", offset, path);
    image->bytes[offset] = (char)(image->bytes[offset] ^ 1 << dice_below(tampering->dice, 8));
    overwrite(tampering->disk, path, image);
}

static void cut(const struct tampering *tampering, const char *path, struct image *image,
                uint64_t length)
{
    log_line("    %s is cut to %" PRIu64, path, length);
    image_resize(image, length);
    overwrite(tampering->disk, path, image);
}

static void check_set_aside(const struct tampering *tampering)
{
    struct disk *disk = tampering->disk;
    struct error err = {0};
    char *kept = NULL;
    if (recovery_set_aside(&disk->io, DISK_STORE, &kept, &err) != 0)
        trace_fail("J5: the journal cannot be set aside: %s", err.message);
    if (kept == NULL || disk_find(disk, kept) == NULL)
        trace_fail("J5: the journal that was set aside is gone");
    if (disk_find(disk, DISK_STORE) != NULL &&
        mode_of(disk, DISK_STORE) != tampering->promise->mode)
        trace_fail("J5: the permissions do not come back when the journal is set aside");
    struct disk *left = disk_after_power_cut(disk, tampering->dice);
    if (disk_find(left, DISK_JOURNAL) != NULL)
        trace_fail("J5: a power cut brings back a journal that was set aside");
    disk_free(left);
    free(kept);
    census_add(SAW_SET_ASIDE);
}

/* Mode r+ is refused as recovery is, and mode w gets past the journal. */
static void check_opens(const struct tampering *tampering, bool replaces)
{
    struct error err = {0};
    struct journal *journal;
    struct journal_options options = {&tampering->disk->io, DISK_STORE,
                                      replaces ? JOURNAL_REPLACE : JOURNAL_UPDATE, JOURNAL_LIMITS};
    bool opened = journal_open(&options, &journal, &err) == 0 && journal_close(journal, &err) == 0;
    if (replaces && !opened)
        trace_fail("J5: a journal that cannot be applied stops mode w: %s", err.message);
    if (!replaces && (opened || err.code != ERROR_CORRUPT))
        trace_fail("J5: a file that recovery refuses is not refused by an open");
    error_clear(&err);
}

/* Recovers, and says whether that was refused, which it may be only with this condition. */
static bool is_refused(const struct tampering *tampering, enum journal_condition condition)
{
    struct disk *disk = tampering->disk;
    uint64_t before = visible_hash(disk);
    struct journal_finding finding;
    struct error err = {0};
    if (recovery_finish(&disk->io, DISK_STORE, &finding, &err) == 0)
        return false;
    if (err.code != ERROR_CORRUPT || finding.condition != condition)
        trace_fail("J5: the wrong refusal: %s", err.message);
    error_clear(&err);
    check_opens(tampering, false);
    if (visible_hash(disk) != before)
        trace_fail("J5: a refusal has changed something");
    if (condition != JOURNAL_LOST && dice_one_in(tampering->dice, 2))
        check_set_aside(tampering);
    else if (condition != JOURNAL_LOST)
        check_opens(tampering, true);
    return true;
}

static void check_file_is(const struct tampering *tampering, const struct image *expected,
                          const char *otherwise)
{
    struct image file = image_of(tampering->disk, DISK_STORE);
    if (!image_equals(&file, expected))
        trace_fail("J5: %s", otherwise);
    if (file.length > 0 && mode_of(tampering->disk, DISK_STORE) != tampering->promise->mode)
        trace_fail("J5: the permissions do not come back");
    image_free(&file);
}

/* For a change that recovery must notice. `file` is the result of that change. */
static void expect_refusal(const struct tampering *tampering, const struct image *file,
                           enum sight sight)
{
    if (is_refused(tampering, JOURNAL_OUTDATED)) {
        census_add(sight);
        return;
    }
    if (tampering->finding->commits > 0)
        trace_fail("J5: commits are applied to a file that another program has changed");
    /* An empty log has nothing to lose. */
    check_file_is(tampering, file, "an empty journal undoes another program's work");
    census_add(SAW_HARMLESS_JOURNAL);
}

/* The length of the commit that an unmarked file shows. */
static uint64_t shown_length(const struct image *file)
{
    return load64(file->bytes + image_superblock(file) + STAMP_LENGTH);
}

static void change_superblock(const struct tampering *tampering, struct image *file)
{
    /* In a bit that no length of the model has, lest it become that of another commit. */
    flip_bit(tampering, DISK_STORE, file, image_superblock(file) + STAMP_SIZE - 1);
    expect_refusal(tampering, file, SAW_FOREIGN_SUPERBLOCK);
}

/* A zero in the recovered file may come from a cut or a hole, and those are not hashed. */
static void change_needed_byte(const struct tampering *tampering, struct image *file)
{
    const struct image *recovered = tampering->recovered;
    uint64_t shown = shown_length(file);
    uint64_t stop = MIN(file->length, recovered->length);
    struct range stamp = {image_superblock(file), image_superblock(file) + STAMP_SIZE};
    for (uint64_t at = dice_below(tampering->dice, stop); at < stop; at++) {
        bool overwritten = at < shown && file->bytes[at] != recovered->bytes[at];
        bool appended = at >= block_ceil(shown) && file->bytes[at] != 0;
        if (recovered->bytes[at] != 0 && (overwritten || appended) &&
            (at < stamp.start || at >= stamp.stop)) {
            flip_bit(tampering, DISK_STORE, file, at);
            expect_refusal(tampering, file, appended ? SAW_FOREIGN_NEW_BYTE : SAW_FOREIGN_OLD_BYTE);
            return;
        }
    }
}

/* Stock h5py in mode "a" cuts the file to the length that its superblock gives. */
static void cut_file(const struct tampering *tampering, struct image *file)
{
    bool as_h5py_does = !tampering->finding->marked && dice_one_in(tampering->dice, 2);
    uint64_t least = image_superblock(file) + STAMP_SIZE;
    cut(tampering, DISK_STORE, file,
        as_h5py_does ? shown_length(file)
                     : least + dice_below(tampering->dice, file->length - least + 1));
    if (!tampering->finding->marked && file->length < shown_length(file))
        expect_refusal(tampering, file, SAW_FOREIGN_CUT);
    else if (is_refused(tampering, JOURNAL_OUTDATED))
        census_add(SAW_FOREIGN_CUT);
    else
        check_file_is(tampering, tampering->recovered, "a cut goes unnoticed");
}

static void replace_file(const struct tampering *tampering, struct image *file)
{
    log_line("    the file is replaced");
    struct image other = image_random(tampering->dice, file->length + 1, image_superblock(file));
    other.bytes[image_superblock(file) + STAMP_SIZE] |= 1;
    disk_replace_by_copy(tampering->disk, DISK_STORE);
    overwrite(tampering->disk, DISK_STORE, &other);
    expect_refusal(tampering, &other, SAW_FOREIGN_FILE);
    image_free(&other);
}

static void delete_file(const struct tampering *tampering)
{
    log_line("    the file is deleted");
    (void)tampering->disk->io.remove(&tampering->disk->io, DISK_STORE);
    expect_refusal(tampering, &(struct image){0}, SAW_DELETED_FILE);
}

static void delete_journal(const struct tampering *tampering)
{
    log_line("    the journal is deleted");
    (void)tampering->disk->io.remove(&tampering->disk->io, DISK_JOURNAL);
    tampering->disk->io.set_mode(&tampering->disk->io, DISK_STORE, tampering->promise->mode);
    if (!is_refused(tampering, JOURNAL_LOST))
        trace_fail("J4: a marked file passes without its journal");
    census_add(SAW_LOST_JOURNAL);
}

/* Most of a journal is padding, and most of an entry is pages. */
static uint64_t pick_journal_byte(const struct tampering *tampering, const struct image *journal)
{
    uint64_t *dice = tampering->dice;
    uint64_t blocks = divide_up(journal->length, BLOCK);
    uint64_t block = dice_below(dice, dice_one_in(dice, 2) ? MIN(blocks, 6) : blocks);
    if (dice_one_in(dice, 4))
        block = blocks - 1;
    return MIN(block * BLOCK + dice_below(dice, dice_one_in(dice, 2) ? 128 : BLOCK),
               journal->length - 1);
}

/* Until its publish begins, nothing tells a damaged last entry from one that a crash has torn. */
static void check_damage_was_harmless(const struct tampering *tampering, uint64_t commits)
{
    if (commits == tampering->finding->commits) {
        check_file_is(tampering, tampering->recovered, "a damaged journal is misapplied");
        return;
    }
    if (tampering->finding->marked)
        trace_fail("J5: a half-published commit is dropped");
    struct promise lesser = *tampering->promise;
    lesser.acknowledged = lesser.shown;
    (void)promise_check_recovered(&lesser, tampering->disk);
    census_add(SAW_DAMAGE_AS_TEAR);
}

static void damage_journal(const struct tampering *tampering)
{
    struct image journal = image_of(tampering->disk, DISK_JOURNAL);
    struct sidecar_header header;
    struct error err = {0};
    if (codec_decode_header(journal.bytes, &header, &err) != 0)
        trace_fail("a sound journal has no header: %s", err.message);
    /* A limit that docs/caveats.md states: the count in the header is not synced, and without it
     * a damaged last entry passes for a torn one even under the mark. */
    if (tampering->finding->marked && header.known_count < tampering->finding->commits) {
        image_free(&journal);
        return;
    }
    uint64_t at = pick_journal_byte(tampering, &journal);
    bool cuts = dice_one_in(tampering->dice, 6);
    if (cuts)
        cut(tampering, DISK_JOURNAL, &journal, at);
    else
        flip_bit(tampering, DISK_JOURNAL, &journal, at);
    image_free(&journal);

    struct journal_finding finding;
    (void)recovery_examine(&tampering->disk->io, DISK_STORE, &finding, &err);
    error_clear(&err);
    if (is_refused(tampering, JOURNAL_DAMAGED)) {
        census_add_if(at < BLOCK, SAW_DAMAGED_HEADER);
        census_add_if(at >= BLOCK && at < header.log * BLOCK, SAW_DAMAGED_ENTRY);
        census_add_if(at >= header.log * BLOCK, SAW_DAMAGED_SPILL);
        return;
    }
    if (!cuts && finding.commits + 1 < tampering->finding->commits)
        trace_fail("J1: damage before the last entry passes for the end of the log");
    check_damage_was_harmless(tampering, finding.commits);
}

void tamper(const struct tampering *tampering)
{
    struct image file = image_of(tampering->disk, DISK_STORE);
    bool marked = tampering->finding->marked;
    unsigned choice = dice_below(tampering->dice, 10);
    if (choice < 3)
        damage_journal(tampering);
    else if (choice < 5 && !marked)
        change_needed_byte(tampering, &file);
    else if (choice == 5)
        change_superblock(tampering, &file);
    else if (choice == 6)
        replace_file(tampering, &file);
    else if (choice == 7)
        delete_file(tampering);
    else if (choice == 8 && marked)
        delete_journal(tampering);
    else
        cut_file(tampering, &file);
    image_free(&file);
}
