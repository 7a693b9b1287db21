#include "rescue/survey_superblock.h"

#include "base/text.h"
#include "daemon/format/index.h"
#include "daemon/format/zeros.h"
#include "daemon/journal/options.h"
#include "rescue/report.h"

#define WIPED_START 16
#define LAST_FORESEEN_VERSION 15

static const struct {
    const char *start, *kind;
} lookalikes[] = {
    {"\x0e\x03\x13\x01", "an HDF4 file, which h4toh5 converts"},
    {"CDF", "a classic netCDF file, which nccopy -k nc4 converts"},
    {"\x93NUMPY", "a .npy file, which h5writerctl import converts"},
    {"MATLAB 5.0", "a MATLAB file from before version 7.3"},
    {"PK\x03\x04", "a zip archive, as .npz, .pt and .keras files are"},
    {"\x1f\x8b", "a gzip file: decompress it first"},
    {"version https://git-lfs", "a Git LFS pointer: run git lfs pull"},
    {"<", "a web page, as a failed download leaves"},
    {"\x89HDF", "one that was copied as text, which changed its line ends: copy it again"},
};

static enum opening report_no_signature(struct draft *draft, json_t *report)
{
    char start[32];
    draft_read(draft, 0, start, sizeof start);
    if (draft_stored_end(draft) == 0) {
        report_hopeless(report, "The file is empty: no data reached it.");
        return OPENING_HOPELESS;
    }
    if (memcmp(start, (char[sizeof start]){0}, sizeof start) == 0) {
        report_hopeless(report, "It starts with zeros: its start was wiped or never reached the "
                                "disk, or it is not an HDF5 file.");
        return OPENING_LOST;
    }
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++) {
        if (memcmp(start, lookalikes[i].start, strlen(lookalikes[i].start)) == 0) {
            report_hopeless(report, "It is not an HDF5 file. It looks like %s.",
                            lookalikes[i].kind);
            return OPENING_HOPELESS;
        }
    }
    report_hopeless(report, "It is not an HDF5 file: it has no HDF5 signature.");
    return OPENING_FOREIGN;
}

static void report_no_root(const struct draft *draft, const struct superblock *superblock,
                           json_t *report)
{
    uint64_t rest = draft_stored_end(draft) - MIN(draft_stored_end(draft), superblock->size);
    if (rest == 0 && superblock->flags != 0)
        report_hopeless(report,
                        "No data reached the file: its writer stopped before the first flush, and "
                        "the header never reached the disk. There is nothing to recover.");
    else if (rest == 0)
        report_hopeless(report, "The file ends with its superblock, or inside it: no data "
                                "reached it. There is nothing to recover.");
    else if (superblock->flags != 0)
        report_hopeless(report,
                        "The header never reached the disk: its writer stopped before the first "
                        "flush. %s follow the superblock, but nothing says what they are.",
                        text_size(rest).text);
    else
        report_hopeless(report,
                        "The header of its root group is damaged or cut off. %s follow the "
                        "superblock, but nothing says what they are.",
                        text_size(rest).text);
}

static void report_flag(const struct superblock *superblock, json_t *report)
{
    report_add(report, "problems", "Its last writer never closed it: the %swrite flag is set.",
               superblock->flags & FLAG_SWMR_WRITER ? "SWMR " : "");
    report_add(report, "fixes", "Clear the write flag.");
}

static void report_flaws(const struct draft *draft, const struct superblock *superblock,
                         json_t *report)
{
    uint64_t length = draft_stored_end(draft);
    if (superblock_flags_block(superblock))
        report_flag(superblock, report);
    if (superblock->bad_checksum) {
        report_add(report, "problems", "The checksum of its superblock is wrong.");
        report_add(report, "fixes", "Renew the superblock's checksum.");
    }
    if (length < superblock->end) {
        report_add(report, "problems", "It is truncated: %s shorter than its header says.",
                   text_size(superblock->end - length).text);
        report_add(report, "fixes", "Extend the file to the length in its header.");
    }
}

/* The search for a superblock looks past a user block, and so may find that of a file which is
 * stored in a dataset. That one does not know its own place. */
static enum superblock_state read_own(struct draft *draft, struct superblock *superblock)
{
    bool wiped = zeros_fill(draft, (struct range){0, MIN(WIPED_START, draft_stored_end(draft))});
    enum superblock_state state = superblock_read(draft, superblock);
    if (wiped && state == SUPERBLOCK_READ && superblock->stored_base != draft_base(draft) &&
        draft_stored_end(draft) != superblock->end) {
        draft_reset(draft);
        state = SUPERBLOCK_ABSENT;
    }
    if (state == SUPERBLOCK_ABSENT || state == SUPERBLOCK_GARBLED)
        draft_set_field_sizes(draft, 8, 8); /* a scan assumes the usual ones */
    return state;
}

/* Takes the journal's mark off a file whose journal is gone. */
static enum superblock_state read_without_mark(struct draft *draft, struct superblock *superblock,
                                               json_t *report)
{
    enum superblock_state state = read_own(draft, superblock);
    if (state != SUPERBLOCK_GARBLED || superblock->version != JOURNAL_MARK)
        return state;
    report_add(report, "problems",
               "Its superblock has the version 127, with which h5writerd keeps readers out while "
               "it copies a commit into place. That was cut off, and no journal can finish it.");
    report_hopeless(
        report, "What its last commits changed may be old in some places and new in others, "
                "and nothing tells which. If you have its .journal file, put that back instead. "
                "Otherwise write again what was written last.");
    report_add(report, "fixes", "Give the superblock its version back.");
    superblock_put_version(draft, superblock_infer_version(draft));
    return superblock_read(draft, superblock);
}

enum opening survey_superblock(struct draft *draft, struct superblock *superblock, json_t *report)
{
    switch (read_without_mark(draft, superblock, report)) {
    case SUPERBLOCK_ABSENT:
        return report_no_signature(draft, report);
    case SUPERBLOCK_CUT:
        superblock->size = draft_stored_end(draft);
        report_no_root(draft, superblock, report);
        return OPENING_HOPELESS;
    case SUPERBLOCK_GARBLED:
        report_hopeless(report, "Its superblock is damaged, or of an unknown version.");
        return superblock->version > 3 && superblock->version <= LAST_FORESEEN_VERSION
                   ? OPENING_HOPELESS
                   : OPENING_LOST;
    case SUPERBLOCK_SPLIT:
        report_hopeless(report, "It is one part of a family, split or multi file, which "
                                "cannot be examined. h5repart joins a family.");
        return OPENING_HOPELESS;
    case SUPERBLOCK_READ:
        break;
    }
    struct object root;
    bool rooted = object_read(draft, superblock->root, &root);
    object_clear(&root);
    if (rooted) {
        report_flaws(draft, superblock, report);
        return OPENING_SOUND;
    }
    report_no_root(draft, superblock, report);
    return draft_stored_end(draft) > superblock->size ? OPENING_LOST : OPENING_HOPELESS;
}

/* Addresses count from the end of a user block, whose size is the one at which most of them lead
 * to a structure. The root's header counts as one, since it follows the superblock. */
static uint64_t infer_base(struct draft *draft, const struct survivors *survivors)
{
    uint64_t best = 0, most = 0;
    const struct survivor_list *all = &survivors->all;
    for (uint64_t base = 0; all->count > 0 && base < all->items[0].address;
         base = MAX(512, 2 * base)) {
        uint64_t hits =
            all->items[0].kind == SURVIVOR_HEADER && all->items[0].address < base + ROOT_REACH;
        vec_foreach (survivor, all)
            hits += survivor->names < ADDRESS_LIMIT &&
                    survivors_at(survivors, base + survivor->names) != NULL;
        /* The first dataset's data lies there, so that may as well be a file which it holds. */
        bool ambiguous =
            base == ALLOCATION_BLOCK && zeros_fill(draft, (struct range){0, WIPED_START});
        if (hits > most && !ambiguous) {
            most = hits;
            best = base;
        }
    }
    return best;
}

bool survey_superblock_anew(struct draft *draft, struct superblock *superblock,
                            struct survivors *survivors, json_t *report)
{
    enum superblock_state state = read_without_mark(draft, superblock, report);
    survivors_arrange(survivors, 0, &(struct ranges){0});
    if (state == SUPERBLOCK_READ) {
        survivors->flushed_end = superblock->end;
        report_flaws(draft, superblock, report);
        return false;
    }
    if (state == SUPERBLOCK_ABSENT) {
        draft_set_base(draft, infer_base(draft, survivors));
        survivors_arrange(survivors, draft_base(draft), &(struct ranges){0});
    }
    draft_note_damage(draft, 0, WIPED_START);
    superblock_create(draft, superblock);
    survivors->flushed_end = superblock->end;
    report_add(report, "problems", "Its superblock is gone.");
    report_add(report, "fixes", "Write a new superblock.");
    return true;
}

static void judge_tail(struct draft *draft, const struct ranges *known, struct range tail,
                       json_t *report)
{
    bool in_use = ranges_touch(known, tail);
    uint64_t unlisted = zeros_count_unlisted(draft, known, tail);

    if (unlisted >= SPARE_BYTES_LIMIT) {
        report_add(report, "problems",
                   "It is %s longer than its header says: data was written after the last flush. "
                   "%s of that belongs to no dataset. repair keeps those bytes.",
                   text_size(range_size(tail)).text, text_size(unlisted).text);
        json_object_set_new(report, "unflushed_bytes", json_integer((json_int_t)unlisted));
    } else if (in_use) {
        report_add(report, "problems",
                   "It is %s longer than its header says, and libhdf5 will not read that part.",
                   text_size(range_size(tail)).text);
    } else {
        report_add(report, "notes", "It is %s longer than its header says, which does no harm.",
                   text_size(range_size(tail)).text);
    }
    if (unlisted >= SPARE_BYTES_LIMIT || in_use || report_count(report, "fixes") > 0)
        report_add(report, "fixes", "Record the file's length in its header.");
}

static void judge_ignored_flag(const struct superblock *superblock, json_t *report)
{
    if (superblock->ancient_flags)
        report_add(report, "notes",
                   "Its superblock has the flags that early versions of HDF5 left in every file, "
                   "which do no harm.");
    if (superblock->flags == 0 || superblock_flags_block(superblock))
        return;
    if (report_count(report, "fixes") > 0)
        report_flag(superblock, report);
    else
        report_add(report, "notes",
                   "Its write flag is set, which libhdf5 ignores in this format. If its writer was "
                   "killed, it holds what was there at the last flush.");
}

void survey_ending(struct draft *draft, const struct superblock *superblock,
                   const struct ranges *known, json_t *report)
{
    if (draft_stored_end(draft) > superblock->end)
        judge_tail(draft, known, (struct range){superblock->end, draft_stored_end(draft)}, report);
    judge_ignored_flag(superblock, report);
}
