#include "tests/daemon/journal/edits.h"

#include "tests/daemon/journal/census.h"
#include "tests/sim/dice.h"
#include "tests/sim/trace.h"

#include <inttypes.h>

int edits_write(struct editor *editor, const char *bytes, size_t size, uint64_t offset,
                bool aligned, struct error *err)
{
    log_line("write %zu at %" PRIu64 "%s", size, offset, aligned ? "" : ", unaligned");
    char *memory = memory_blocks(size + BLOCK);
    char *start = memcpy(memory + (offset + !aligned) % BLOCK, bytes, size);
    image_write(&editor->image, start, size, offset);
    if (size > 0)
        ranges_add(&editor->written,
                   (struct range){offset / BLOCK, divide_up(offset + size, BLOCK)});
    int result = journal_write(editor->journal, start, size, offset, err);
    free(memory);
    return result;
}

static int set_length(struct editor *editor, uint64_t length, struct error *err)
{
    log_line("set the length to %" PRIu64, length);
    if (length < editor->image.length && length % BLOCK != 0)
        ranges_add(&editor->written, (struct range){length / BLOCK, length / BLOCK + 1});
    image_resize(&editor->image, length);
    return journal_set_length(editor->journal, length, err);
}

/* Often at the edge of a block. */
static uint64_t pick_up_to(struct editor *editor, uint64_t most)
{
    uint64_t value = dice_below(editor->dice, most + 1);
    return dice_one_in(editor->dice, 4) ? block_floor(value) : value;
}

static size_t pick_size(struct editor *editor)
{
    static const uint64_t sizes[] = {40, 600, 2 * BLOCK, 5 * BLOCK, 14 * BLOCK};
    uint64_t most = MIN(sizes[dice_below(editor->dice, COUNT_OF(sizes))], editor->most / 2);
    return most < BLOCK ? dice_below(editor->dice, most) : pick_up_to(editor, most);
}

static int write_at(struct editor *editor, size_t size, uint64_t offset, struct error *err)
{
    char *bytes = memory_zeroed(size + 1);
    if (!dice_one_in(editor->dice, 10))
        fill_randomly(editor->dice, bytes, size);
    int result = edits_write(editor, bytes, size, offset, !dice_one_in(editor->dice, 3), err);
    free(bytes);
    return result;
}

/* libhdf5 often writes what is there already. */
static int rewrite(struct editor *editor, struct error *err)
{
    uint64_t offset = dice_one_in(editor->dice, 2) ? 0 : pick_up_to(editor, editor->image.length);
    size_t size = pick_size(editor);
    size = MIN(size, editor->image.length - offset);
    return size > 0 ? edits_write(editor, editor->image.bytes + offset, size, offset, true, err)
                    : 0;
}

/* Small writes far apart, which the engine can only place as many ranges. */
static int scatter(struct editor *editor, uint64_t start, struct error *err)
{
    uint64_t stride = (2 + dice_below(editor->dice, 2)) * BLOCK;
    uint64_t stop = MIN(start + 10 * stride, editor->most);
    for (uint64_t offset = start; offset < stop; offset += stride)
        if (write_at(editor, 9, offset, err) != 0)
            return -1;
    return 0;
}

static int grow(struct editor *editor, struct error *err)
{
    uint64_t length = editor->image.length;
    size_t size = pick_size(editor);
    switch (dice_below(editor->dice, 7)) {
    case 0:
        return set_length(editor, length + size, err);
    case 1:
        return write_at(editor, size, length + pick_size(editor), err);
    case 2:
        return scatter(editor, length, err);
    default:
        return write_at(editor, size, length, err);
    }
}

static int shrink(struct editor *editor, struct error *err)
{
    uint64_t length = editor->image.length;
    uint64_t by = pick_size(editor);
    bool a_little = length < editor->most && !dice_one_in(editor->dice, 3);
    if (set_length(editor, a_little ? length - MIN(by, length) : pick_up_to(editor, length), err))
        return -1;
    return dice_one_in(editor->dice, 3) ? set_length(editor, MIN(length, editor->most), err) : 0;
}

int edits_change(struct editor *editor, struct error *err)
{
    unsigned choice = dice_below(editor->dice, 20);
    if (choice < 2 || editor->image.length > editor->most)
        return shrink(editor, err);
    if (choice < 11)
        return grow(editor, err);
    if (choice < 13)
        return rewrite(editor, err);
    uint64_t offset = pick_up_to(editor, editor->image.length);
    return choice == 13 ? scatter(editor, offset / 2, err)
                        : write_at(editor, pick_size(editor), offset, err);
}

int edits_read(struct editor *editor, struct error *err)
{
    const struct image *image = &editor->image;
    bool all = dice_one_in(editor->dice, 3);
    uint64_t offset = all ? 0 : pick_up_to(editor, image->length + BLOCK);
    size_t size = all ? image->length + 2 * BLOCK : pick_size(editor);
    log_line("read %zu at %" PRIu64, size, offset);
    char *bytes = memset(memory_resize(NULL, size + 1), 1, size);
    int result = journal_read(editor->journal, bytes, size, offset, err);
    for (uint64_t at = offset; result == 0 && at < offset + size; at++)
        if (bytes[at - offset] != (at < image->length ? image->bytes[at] : 0))
            trace_fail("byte %" PRIu64 " reads wrongly", at);
    if (result == 0 && journal_length(editor->journal) != image->length)
        trace_fail("the length is %" PRIu64 ", and not %" PRIu64, journal_length(editor->journal),
                   image->length);
    free(bytes);
    census_add(SAW_READ);
    return result;
}

int edits_stamp(struct editor *editor, struct error *err)
{
    const struct image *image = &editor->image;
    uint64_t least = editor->superblock + STAMP_SIZE;
    if (image->length < least && set_length(editor, least, err) != 0)
        return -1;
    char stamp[STAMP_SIZE];
    const char *old = image->bytes + editor->superblock;
    image_make_stamp(stamp, (unsigned)old[STAMP_VERSION] % 4, image->length);
    if (memcmp(stamp, old, STAMP_SIZE) == 0)
        return 0;
    return edits_write(editor, stamp, STAMP_SIZE, editor->superblock, true, err);
}

int edits_spoil_superblock(struct editor *editor, struct error *err)
{
    static const char mark = JOURNAL_MARK;
    switch (dice_below(editor->dice, 3)) {
    case 0:
        return set_length(editor, dice_below(editor->dice, editor->superblock + STAMP_VERSION + 1),
                          err);
    case 1:
        return edits_write(editor, &mark, 1, editor->superblock + STAMP_VERSION, true, err);
    default:
        return edits_write(editor, "?", 1, editor->superblock, true, err);
    }
}
