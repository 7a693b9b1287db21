#include "tests/daemon/journal/promise.h"

#include "tests/sim/trace.h"

#include <inttypes.h>

const struct image *promise_latest(const struct promise *promise)
{
    return &promise->commits.items[promise->commits.count - 1];
}

bool promise_add(struct promise *promise, const struct image *image)
{
    if (promise->commits.count > 0 && image_equals(image, promise_latest(promise)))
        return false;
    struct image copy = image_copy(image);
    vec_push(&promise->commits, copy);
    return true;
}

void promise_keep_up_to(struct promise *promise, size_t commit)
{
    while (promise->commits.count > commit + 1)
        image_free(&promise->commits.items[--promise->commits.count]);
}

void promise_free(struct promise *promise)
{
    vec_foreach (commit, &promise->commits)
        image_free(commit);
    vec_free(&promise->commits);
}

uint32_t mode_of(const struct disk *disk, const char *path)
{
    return disk_find(disk, path)->stat.mode & 07777;
}

void promise_check_stock_reader(const struct promise *promise, const struct disk *disk)
{
    struct image file = image_of(disk, DISK_STORE);
    bool allowed = image_is_marked(&file);
    if (allowed && !promise->may_be_marked)
        trace_fail("J3: the file is marked, although its publish has ended");
    for (size_t i = promise->commits.count; !allowed && i-- > promise->shown;)
        allowed = image_begins_with(&file, &promise->commits.items[i]);
    if (!allowed)
        trace_fail("J4: a stock reader finds %" PRIu64 " bytes, which are no commit from %zu on",
                   file.length, promise->shown);
    image_free(&file);
}

struct range promise_check_recovered(const struct promise *promise, const struct disk *disk)
{
    struct image file = image_of(disk, DISK_STORE);
    struct range equal = {UINT64_MAX, 0};
    for (size_t i = promise->acknowledged; i < promise->commits.count; i++)
        if (image_equals(&file, &promise->commits.items[i]))
            equal = (struct range){MIN(equal.start, i), i + 1};
    if (equal.stop == 0)
        trace_fail("J1: the file has %" PRIu64 " bytes, which are no commit from %zu on",
                   file.length, promise->acknowledged);
    if (file.length > 0 && mode_of(disk, DISK_STORE) != promise->mode)
        trace_fail("J5: the file is left with mode %o, and not %o", mode_of(disk, DISK_STORE),
                   promise->mode);
    if (disk_find(disk, DISK_JOURNAL) != NULL)
        trace_fail("J7: the journal is left");
    image_free(&file);
    return equal;
}

void promise_check_tidy(const struct disk *disk)
{
    /* Without a file to lock, nothing shows that the writer of a draft has gone. */
    if (disk_find(disk, DISK_STORE) == NULL)
        return;
    vec_foreach (entry, &disk->seen)
        if (strcmp(entry->name, DISK_STORE) != 0)
            trace_fail("J7: %s is left", entry->name);
}
