#include "daemon/format/draft.h"

#include "base/os/os.h"
#include "base/path.h"
#include "daemon/catalog/table.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define SECTOR 512
#define CACHED_BYTES_LIMIT (4 * MIB)

struct draft {
    int fd;
    bool owns_fd;
    void (*progress)(void);
    uint64_t base, stored_end, end;
    unsigned address_size, length_size;
    bool trusts_changes;
    int read_error;
    struct table pages; /* the blocks that were changed, by number */
    VEC(struct range) damage;
    struct range cached; /* around the array data that is still in the page cache */
    uint64_t cached_bytes;
};

struct draft *draft_open(int fd, uint64_t length, void (*progress)(void))
{
    struct draft draft = {.fd = fd,
                          .progress = progress,
                          .stored_end = length,
                          .end = length,
                          .pages.entry_size = sizeof(uint64_t)};
    return memory_copy(&draft, sizeof draft);
}

struct draft *draft_open_path(const char *path, void (*progress)(void))
{
    int fd = path_open(path, O_RDONLY);
    if (fd < 0)
        return NULL;
    off_t length = lseek(fd, 0, SEEK_END);
    struct draft *draft = draft_open(fd, (uint64_t)MAX(length, 0), progress);
    draft->owns_fd = true;
    return draft;
}

static uint8_t *page_of(const uint64_t *entry)
{
    return (uint8_t *)(uintptr_t)*entry;
}

void draft_reset(struct draft *draft)
{
    const uint64_t *entry;
    table_foreach (entry, number, &draft->pages, 0, UINT64_MAX)
        free(page_of(entry));
    table_free(&draft->pages);
    draft->pages = (struct table){.entry_size = sizeof(uint64_t)};
    vec_free(&draft->damage);
    draft->stored_end += draft->base;
    draft->end = draft->stored_end;
    draft->base = 0;
}

void draft_close(struct draft *draft)
{
    draft_reset(draft);
    if (draft->owns_fd)
        close(draft->fd);
    free(draft);
}

int draft_descriptor(const struct draft *draft)
{
    return draft->fd;
}

void draft_stop_readahead(const struct draft *draft)
{
    os_disable_read_ahead(draft->fd);
}

void draft_progress(const struct draft *draft)
{
    if (draft->progress != NULL)
        draft->progress();
}

void draft_set_base(struct draft *draft, uint64_t base)
{
    assert(draft->base == 0 && base <= draft->stored_end && draft->end == draft->stored_end);
    draft->base = base;
    draft->stored_end -= base;
    draft->end -= base;
}

void draft_set_field_sizes(struct draft *draft, unsigned address_size, unsigned length_size)
{
    draft->address_size = address_size;
    draft->length_size = length_size;
}

uint64_t draft_base(const struct draft *draft)
{
    return draft->base;
}

unsigned draft_address_size(const struct draft *draft)
{
    return draft->address_size;
}

unsigned draft_length_size(const struct draft *draft)
{
    return draft->length_size;
}

uint64_t draft_stored_end(const struct draft *draft)
{
    return draft->stored_end;
}

uint64_t draft_end(const struct draft *draft)
{
    return draft->end;
}

int draft_read_error(const struct draft *draft)
{
    return draft->read_error;
}

void draft_extend(struct draft *draft, uint64_t end)
{
    draft->end = MAX(draft->end, end);
}

bool draft_holds(const struct draft *draft, uint64_t address, uint64_t size)
{
    uint64_t end = draft->trusts_changes ? draft->end : draft->stored_end;
    return address <= end && size <= end - address;
}

void draft_trust_changes(struct draft *draft, bool on)
{
    draft->trusts_changes = on;
}

uint64_t draft_next_data(const struct draft *draft, uint64_t from)
{
    draft_progress(draft);
    off_t data = os_next_data(draft->fd, draft->base + from);
    if (data < 0)
        return errno == ENXIO ? MAX(from, draft->stored_end) : from;
    return (uint64_t)data - draft->base;
}

uint64_t draft_next_hole(const struct draft *draft, uint64_t from)
{
    off_t hole = os_next_hole(draft->fd, draft->base + from);
    return hole < 0 ? draft->stored_end : (uint64_t)hole - draft->base;
}

/* Returns 0 or an errno. */
static int read_disk(const struct draft *draft, uint64_t address, uint8_t *bytes, size_t size)
{
    size_t done = 0;
    int failure = 0;
    while (done < size && address < draft->stored_end) {
        ssize_t got = pread(draft->fd, bytes + done, MIN(size - done, OS_TRANSFER_LIMIT),
                            (off_t)(draft->base + address + done));
        failure = got < 0 ? errno : 0;
        if (got <= 0 && failure != EINTR)
            break;
        done += (size_t)MAX(got, 0);
    }
    memset(bytes + done, 0, size - done);
    return failure;
}

void draft_note_read_error(struct draft *draft, int failure)
{
    if (draft->read_error == 0)
        draft->read_error = failure;
}

static int read_stored(struct draft *draft, uint64_t address, uint8_t *bytes, size_t size)
{
    int failure = read_disk(draft, address, bytes, size);
    draft_note_read_error(draft, failure);
    return failure;
}

int draft_read_data(struct draft *draft, uint64_t address, void *bytes, size_t size)
{
    int failure = read_disk(draft, address, bytes, size);
    draft_progress(draft);
    struct range *cached = &draft->cached;
    if (draft->cached_bytes == 0)
        *cached = (struct range){address, address};
    *cached = (struct range){MIN(cached->start, address), MAX(cached->stop, address + size)};
    draft->cached_bytes += size;
    if (draft->cached_bytes >= CACHED_BYTES_LIMIT) {
        /* The kernel keeps a large page unless all of it is named, so reach back over the last. */
        uint64_t start = cached->start - MIN(cached->start, CACHED_BYTES_LIMIT);
        os_drop_cache(draft->fd, draft->base + start, cached->stop - start);
        draft->cached_bytes = 0;
    }
    return failure;
}

void draft_note_damage(struct draft *draft, uint64_t address, uint64_t size)
{
    if (size > 0 && draft_holds(draft, address, size))
        vec_push(&draft->damage, (struct range){address, address + size});
}

const struct range *draft_damage(const struct draft *draft, size_t *count)
{
    *count = draft->damage.count;
    return draft->damage.items;
}

void draft_limit_damage(struct draft *draft, size_t count)
{
    assert(count <= draft->damage.count);
    draft->damage.count = count;
}

int draft_read(struct draft *draft, uint64_t address, void *bytes, size_t size)
{
    int failure = read_stored(draft, address, bytes, size);
    if (address >= ADDRESS_LIMIT)
        return failure;
    const uint64_t *entry;
    table_foreach (entry, number, &draft->pages, address / BLOCK,
                   divide_up(address + size, BLOCK)) {
        uint64_t start = MAX(address, number * BLOCK);
        uint64_t stop = MIN(address + size, (number + 1) * BLOCK);
        memcpy((uint8_t *)bytes + (start - address), page_of(entry) + start % BLOCK, stop - start);
    }
    return failure;
}

static uint8_t *own_page(struct draft *draft, uint64_t number)
{
    const uint64_t *entry = table_get(&draft->pages, number);
    if (entry != NULL)
        return page_of(entry);
    uint8_t *page = memory_zeroed(BLOCK);
    read_stored(draft, number * BLOCK, page, BLOCK);
    table_set(&draft->pages, number, &(uint64_t){(uintptr_t)page});
    return page; /* NOLINT(clang-analyzer-unix.Malloc): the table has it */
}

void draft_write(struct draft *draft, uint64_t address, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        uint64_t at = address + done;
        size_t step = MIN(size - done, BLOCK - at % BLOCK);
        memcpy(own_page(draft, at / BLOCK) + at % BLOCK, (const uint8_t *)bytes + done, step);
        done += step;
    }
    draft_extend(draft, address + size);
}

uint64_t draft_append(struct draft *draft, const struct buffer *bytes)
{
    uint64_t address = divide_up(draft->end, 8) * 8;
    draft_write(draft, address, bytes->items, bytes->count);
    return address;
}

static void add_patch(struct patches *patches, uint64_t offset, const uint8_t *bytes, size_t size)
{
    struct patch *last = patches->count > 0 ? &patches->items[patches->count - 1] : NULL;
    if (last == NULL || last->offset + last->bytes.count != offset) {
        vec_push(patches, (struct patch){.offset = offset});
        last = &patches->items[patches->count - 1];
    }
    buffer_add(&last->bytes, bytes, size);
}

struct patches draft_patches(struct draft *draft)
{
    struct patches patches = {0};
    const uint64_t *entry;
    table_foreach (entry, number, &draft->pages, 0, UINT64_MAX) {
        const uint8_t *page = page_of(entry);
        uint64_t start = number * BLOCK;
        uint8_t stored[BLOCK];
        read_stored(draft, start, stored, BLOCK);
        /* One write for each sector, so that a field and its checksum change together. */
        for (uint64_t sector = 0; sector < BLOCK && start + sector < draft->end; sector += SECTOR) {
            uint64_t first = sector, stop = MIN(sector + SECTOR, draft->end - start);
            while (first < stop && start + first < draft->stored_end &&
                   page[first] == stored[first])
                first++;
            while (first < stop && start + stop <= draft->stored_end &&
                   page[stop - 1] == stored[stop - 1])
                stop--;
            if (first < stop)
                add_patch(&patches, draft->base + start + first, page + first, stop - first);
        }
    }
    return patches;
}

void patches_free(struct patches *patches)
{
    vec_foreach (patch, patches)
        vec_free(&patch->bytes);
    vec_free(patches);
}
