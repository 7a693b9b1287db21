#include "rescue/scan.h"

#include "base/os/os.h"
#include "base/workers.h"

#include <unistd.h>

#define READERS 8
#define PIECE_SIZE (8 * MIB)
#define ALIGNMENT (64 * KIB)       /* a multiple of any disk's sector */
#define WORTH_SKIPPING (256 * KIB) /* to read through less is faster than to seek */
#define SURVIVOR_LIMIT (128 * MIB / sizeof(struct survivor))

struct scanner {
    const struct draft *draft;
    const struct ranges *space;
    bool direct;
    pthread_mutex_t lock; /* over the rest */
    uint64_t next, done;
    struct scan result;
};

struct ranges scan_space(struct draft *draft, const struct ranges *accounted)
{
    struct ranges space = {0};
    uint64_t end = draft_stored_end(draft);
    for (uint64_t at = draft_next_data(draft, 0); at < end;) {
        uint64_t hole = MIN(MAX(draft_next_hole(draft, at), at + 1), end);
        ranges_add(&space, (struct range){at, hole});
        at = draft_next_data(draft, hole);
    }
    ranges_remove_all(&space, accounted);
    ranges_remove(&space, (struct range){0, 1}); /* the file's own signature is no stored file */
    return space;
}

/* The next stretch to read, which starts and ends in the space, or else is empty. */
static struct range take_piece(struct scanner *scanner)
{
    const struct ranges *space = scanner->space;
    struct range piece = {0};
    pthread_mutex_lock(&scanner->lock);
    size_t i = ranges_seek(space, scanner->next);
    if (i < space->count)
        piece.start = piece.stop = MAX(scanner->next, space->items[i].start);
    for (; i < space->count; i++) {
        struct range part =
            range_overlap(space->items[i], (struct range){piece.start, piece.start + PIECE_SIZE});
        if (range_size(part) == 0 || part.start - piece.stop > WORTH_SKIPPING)
            break;
        piece.stop = scanner->next = part.stop;
        scanner->done += range_size(part);
    }
    pthread_mutex_unlock(&scanner->lock);
    return piece;
}

/* Returns where in `buffer` the piece starts, or NULL if the disk fails. */
static const uint8_t *read_piece(const struct scanner *scanner, struct range piece, uint8_t *buffer)
{
    int fd = draft_descriptor(scanner->draft);
    uint64_t base = draft_base(scanner->draft), end = base + draft_stored_end(scanner->draft);
    uint64_t start = (base + piece.start) / ALIGNMENT * ALIGNMENT, at = start;
    uint64_t stop = divide_up(base + piece.stop + SURVIVOR_HEAD_SIZE, ALIGNMENT) * ALIGNMENT;
    while (at < MIN(stop, end)) {
        ssize_t got = OS_RETRY(pread(fd, buffer + (at - start), stop - at, (off_t)at));
        if (got <= 0)
            return NULL;
        at += (uint64_t)got;
    }
    memset(buffer + (at - start), 0, stop - at);
    if (!scanner->direct)
        os_drop_cache(fd, start, stop - start);
    return buffer + (base + piece.start - start);
}

/* False when nothing is left. */
static bool scan_piece(struct scanner *scanner, uint8_t *buffer)
{
    struct range piece = take_piece(scanner);
    if (range_size(piece) == 0)
        return false;
    const uint8_t *bytes = read_piece(scanner, piece, buffer);
    const struct ranges *space = scanner->space;
    struct survivor_list found = {0};
    for (size_t i = ranges_seek(space, piece.start);
         bytes != NULL && i < space->count && space->items[i].start < piece.stop; i++) {
        struct range part = range_overlap(space->items[i], piece);
        survivors_search(scanner->draft, bytes + (part.start - piece.start), range_size(part),
                         part.start, &found);
    }
    struct scan *result = &scanner->result;
    pthread_mutex_lock(&scanner->lock);
    result->unreadable += bytes == NULL ? range_size(piece) : 0;
    result->overflowed |= result->survivors.all.count + found.count > SURVIVOR_LIMIT;
    for (size_t i = 0; i < found.count && !result->overflowed; i++)
        vec_push(&result->survivors.all, found.items[i]);
    pthread_mutex_unlock(&scanner->lock);
    vec_free(&found);
    return true;
}

static uint8_t *new_buffer(const struct scanner *scanner)
{
    size_t size = MIN(ranges_end(scanner->space), PIECE_SIZE) + 3 * ALIGNMENT;
    return size > PIECE_SIZE ? memory_huge_pages(size) : memory_blocks(size);
}

static void help(void *scanner)
{
    uint8_t *buffer = new_buffer(scanner);
    while (scan_piece(scanner, buffer))
        ;
    free(buffer);
}

struct scan scan_run(struct draft *draft, const struct ranges *space,
                     void (*progress)(void *context, uint64_t done, uint64_t total), void *context)
{
    int fd = draft_descriptor(draft);
    struct scanner scanner = {.draft = draft,
                              .space = space,
                              .direct = os_bypass_cache(fd, true) == 0,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
    uint64_t total = ranges_size(space);
    pthread_t helpers[READERS - 1];
    size_t count = 0;
    struct error err = {0}; /* with fewer threads it only takes longer */
    while (count < MIN(COUNT_OF(helpers), total / PIECE_SIZE) &&
           thread_start(&helpers[count], help, &scanner, &err) == 0)
        count++;
    error_clear(&err);

    uint8_t *buffer = new_buffer(&scanner);
    while (scan_piece(&scanner, buffer)) {
        pthread_mutex_lock(&scanner.lock);
        uint64_t done = scanner.done;
        pthread_mutex_unlock(&scanner.lock);
        progress(context, done, total);
    }
    free(buffer);
    while (count > 0)
        pthread_join(helpers[--count], NULL);
    os_bypass_cache(fd, false);
    return scanner.result;
}
