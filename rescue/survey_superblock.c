/* The first step of a survey: is this an HDF5 file at all, and was it closed? */
#include "base/text.h"
#include "rescue/report.h"
#include "rescue/survey.h"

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

static void report_no_signature(struct survey *survey)
{
    char start[32];
    draft_read(survey->draft, 0, start, sizeof start);
    if (draft_stored_end(survey->draft) == 0) {
        report_hopeless(survey->report, "The file is empty: no data reached it.");
        return;
    }
    if (memcmp(start, (char[sizeof start]){0}, sizeof start) == 0) {
        report_hopeless(survey->report,
                        "It starts with zeros: it is not an HDF5 file, or its header never reached "
                        "the disk.");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++) {
        if (memcmp(start, lookalikes[i].start, strlen(lookalikes[i].start)) == 0) {
            report_hopeless(survey->report, "It is not an HDF5 file. It looks like %s.",
                            lookalikes[i].kind);
            return;
        }
    }
    report_hopeless(survey->report, "It is not an HDF5 file: it has no HDF5 signature.");
}

static void report_no_root(struct survey *survey)
{
    uint64_t rest = draft_stored_end(survey->draft) -
                    MIN(draft_stored_end(survey->draft), survey->superblock.size);
    if (rest == 0 && survey->superblock.flags != 0)
        report_hopeless(survey->report,
                        "No data reached the file: its writer stopped before the first flush, and "
                        "the header never reached the disk. There is nothing to recover.");
    else if (rest == 0)
        report_hopeless(survey->report, "The file ends with its superblock, or inside it: no data "
                                        "reached it. There is nothing to recover.");
    else if (survey->superblock.flags != 0)
        report_hopeless(survey->report,
                        "The header never reached the disk: its writer stopped before the first "
                        "flush. %s follow the superblock, but nothing says what they are.",
                        text_size(rest).text);
    else
        report_hopeless(survey->report,
                        "The header of its root group is damaged or cut off. %s follow the "
                        "superblock, but nothing says what they are.",
                        text_size(rest).text);
}

void survey_report_flag(struct survey *survey)
{
    report_add(survey->report, "problems",
               "Its last writer never closed it: the %swrite flag is set.",
               survey->superblock.flags & FLAG_SWMR_WRITER ? "SWMR " : "");
    report_add(survey->report, "fixes", "Clear the write flag.");
}

static void report_flaws(struct survey *survey)
{
    const struct superblock *superblock = &survey->superblock;
    json_t *report = survey->report;
    uint64_t length = draft_stored_end(survey->draft);
    if (superblock_flags_block(superblock))
        survey_report_flag(survey);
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

bool survey_superblock(struct survey *survey)
{
    switch (superblock_read(survey->draft, &survey->superblock)) {
    case SUPERBLOCK_ABSENT:
        report_no_signature(survey);
        return false;
    case SUPERBLOCK_CUT:
        survey->superblock.size = draft_stored_end(survey->draft);
        report_no_root(survey);
        return false;
    case SUPERBLOCK_GARBLED:
        report_hopeless(survey->report, "Its superblock is damaged, or of an unknown version.");
        return false;
    case SUPERBLOCK_SPLIT:
        report_hopeless(survey->report, "It is one part of a family, split or multi file, which "
                                        "cannot be examined. h5repart joins a family.");
        return false;
    case SUPERBLOCK_READ:
        break;
    }
    struct object root;
    bool rooted = object_read(survey->draft, survey->superblock.root, &root);
    object_clear(&root);
    if (rooted)
        report_flaws(survey);
    else
        report_no_root(survey);
    return rooted;
}
