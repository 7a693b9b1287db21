#include "daemon/store/carried.h"

struct carried {
    struct overlay overlay;
    struct records records;
};

static void apply_one(const struct record *record, char *bytes, struct range read)
{
    const struct buffer *pattern = &record->carry.pattern;
    struct range both = range_overlap(record->carry.place, read);
    for (uint64_t at = both.start, step; at < both.stop; at += step) {
        uint64_t within = (at - record->carry.place.start) % pattern->count;
        step = MIN(pattern->count - within, both.stop - at);
        memcpy(bytes + (at - read.start), pattern->items + within, step);
    }
}

static void apply(const struct overlay *overlay, char *bytes, size_t size, uint64_t offset)
{
    vec_foreach (record, &((const struct carried *)overlay)->records)
        apply_one(record, bytes, (struct range){offset, offset + size});
}

static void release(struct overlay *overlay)
{
    records_free(&((struct carried *)overlay)->records);
    free(overlay);
}

void carried_lay_over(struct file *file, const struct records *records)
{
    struct carried *carried = memory_zeroed(sizeof *carried);
    carried->overlay = (struct overlay){.apply = apply, .release = release};
    /* Writing a cut file longer would hide from the next start what it has lost. */
    struct range whole_blocks = {0, block_floor(file->opened.size)};
    vec_foreach (each, records) {
        struct record record = *each;
        if (record.kind != RECORD_CARRY)
            continue;
        record.carry.place = range_overlap(record.carry.place, whole_blocks);
        if (range_size(record.carry.place) > 0)
            records_add(&carried->records, record);
    }
    file_lay_over(file, &carried->overlay);
}

struct ranges carried_blocks(const struct records *records)
{
    struct ranges blocks = {0};
    vec_foreach (record, records)
        ranges_add(&blocks, range_blocks(record->carry.place));
    return blocks;
}

/* I1: a block is written once, with all its bytes, so a crash here leaves none worse than it was.
 */
int carried_write(struct file *file, struct error *err)
{
    if (file->overlay == NULL || file->overlay->lifted)
        return 0;
    struct ranges blocks = carried_blocks(&((const struct carried *)file->overlay)->records);
    char *bytes = memory_blocks(MIB);
    int result = 0;
    vec_foreach (run, &blocks) {
        for (uint64_t at = run->start; result == 0 && at < run->stop; at += MIB) {
            size_t size = MIN(MIB, run->stop - at);
            result = file_read(file, bytes, size, at, err);
            if (result == 0)
                result = file_write(file, bytes, size, at, err);
        }
    }
    free(bytes);
    vec_free(&blocks);
    file->overlay->lifted = result == 0;
    return result;
}
