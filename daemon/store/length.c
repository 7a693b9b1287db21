#include "daemon/store/length.h"

#include "base/memory.h"
#include "daemon/store/readers.h"

#include <errno.h>

/* Far longer than a reader needs between two system calls. */
#define READER_SECONDS 0.25
#define LONGEST_LEAD (16 * GIB)

struct length {
    struct file *file;
    uint64_t now;
    uint64_t known; /* no reader that has yet to read the superblock has taken a shorter one */
    double grown_at;
    bool is_shared;
};

struct length *length_new(struct file *file)
{
    struct length length = {file, file->opened.size, file->opened.size, 0, file_disk(file).shared};
    return memory_copy(&length, sizeof length);
}

uint64_t length_now(const struct length *length)
{
    return length->now;
}

static double seconds_until_known(struct length *length)
{
    struct io *io = length->file->io;
    double seconds = length->grown_at + READER_SECONDS - io->now(io);
    if (seconds <= 0)
        length->known = length->now;
    return seconds;
}

/* I10: on a share, a call may take effect after another owner has taken over. Setting the length
 * could then cut off that owner's commits. A block of zeros lands in space that it leaves alone. */
static int grow(struct length *length, uint64_t wanted)
{
    struct io *io = length->file->io;
    if (!length->is_shared) {
        int result = io->set_length(io, length->file->fd, wanted);
        length->now = result == 0 ? wanted : length->now;
        return result;
    }
    char *zeros = memset(memory_blocks(BLOCK), 0, BLOCK);
    ssize_t written = BLOCK;
    while (written == BLOCK && length->now < wanted) {
        uint64_t start = block_ceil(length->now);
        uint64_t stop = MIN(MAX(block_ceil(wanted), start + BLOCK), start + LENGTH_SHARED_STEP);
        written = io->write(io, length->file->fd, zeros, BLOCK, stop - BLOCK);
        length->now = written == BLOCK ? stop : length->now;
    }
    free(zeros);
    if (written < 0)
        return (int)written;
    return written == BLOCK ? 0 : -ENOSPC;
}

int length_extend(struct length *length, uint64_t end, uint64_t used)
{
    struct io *io = length->file->io;
    uint64_t longest = length->is_shared ? LENGTH_SHARED_STEP : LONGEST_LEAD;
    uint64_t lead = block_ceil(MIN(MAX(used / 4, 8 * MIB), longest));
    if (end + lead / 2 <= length->now)
        return 0;
    struct io_stat found;
    int result = io->stat(io, length->file->fd, &found);
    if (result != 0)
        return result;
    /* A file that someone has cut must stay short, or its holes would pass for data. */
    if (found.size < length->now)
        return -ESTALE;
    seconds_until_known(length);
    uint64_t before = length->now;
    result = grow(length, end + lead);
    if (result != 0)
        result = end <= length->now ? 0 : grow(length, end);
    if (length->now > before)
        length->grown_at = io->now(io);
    return result;
}

int length_cut(struct length *length, uint64_t end, struct error *err)
{
    if (file_set_length(length->file, end, err) != 0)
        return -1;
    length->now = end;
    length->known = MIN(length->known, end);
    return 0;
}

double length_seconds_to_wait(struct length *length, uint64_t end)
{
    double seconds = seconds_until_known(length);
    if (end > length->known && readers_detect(length->file) == READERS_NONE)
        length->known = length->now;
    return end > length->known ? seconds : 0;
}
