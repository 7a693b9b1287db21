#include "daemon/store/length.h"

#include "base/memory.h"
#include "daemon/store/readers.h"

#include <errno.h>

/* Far longer than a reader needs between two system calls. */
#define READER_SECONDS 0.25
#define LONGEST_LEAD (16 * GIB)
/* A share may have no holes, and there the lead of a daemon that is cut off is never used. */
#define LONGEST_SHARED_LEAD (256 * MIB)

struct length {
    struct file *file;
    uint64_t now;
    uint64_t known; /* no reader that has yet to read the superblock has taken a shorter one */
    double grown_at;
    uint64_t longest_lead;
};

struct length *length_new(struct file *file)
{
    struct length length = {file, file->opened.size, file->opened.size, 0,
                            file_disk(file).shared ? LONGEST_SHARED_LEAD : LONGEST_LEAD};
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

int length_extend(struct length *length, uint64_t end, uint64_t used)
{
    struct io *io = length->file->io;
    uint64_t lead = block_ceil(MIN(MAX(used / 4, 8 * MIB), length->longest_lead));
    if (end + lead / 2 <= length->now)
        return 0;
    struct io_stat found;
    int result = io->stat(io, length->file->fd, &found);
    if (result != 0)
        return result;
    /* A file that someone has cut must stay short, or its holes would pass for data. */
    if (found.size < length->now)
        return -ESTALE;
    uint64_t wanted = end + lead;
    result = io->set_length(io, length->file->fd, wanted);
    if (result != 0 && end <= length->now)
        return 0;
    if (result != 0) {
        wanted = end;
        result = io->set_length(io, length->file->fd, wanted);
    }
    if (result == 0) {
        seconds_until_known(length);
        length->now = wanted;
        length->grown_at = io->now(io);
    }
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
