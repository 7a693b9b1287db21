/* Any text as the end of a real store's manifest, with its lines numbered and their checksums put
 * right. The store must start or refuse, with and without `repair`, and then start again. */
#include "daemon/store/line.h"
#include "tests/sim/driver.h"

#include <assert.h>

static struct disk *new_store(void)
{
    struct disk *disk = disk_new(1);
    struct store *store;
    struct error err = {0};
    int failed = driver_open(disk, &store, &err) || driver_close(disk, store, &err);
    assert(!failed);
    return disk;
}

/* A line that begins with "!" goes in as it is. Any other holds a commit number and operations. */
static void add_line(struct buffer *manifest, const uint8_t *text, size_t size)
{
    if (size > 0 && *text == '!') {
        buffer_add(manifest, text + 1, size - 1);
        return;
    }
    size_t lines = 0;
    for (size_t at = 0; at < manifest->count; at++)
        lines += manifest->items[at] == '\n';
    struct buffer line = {0};
    buffer_printf(&line, LINE_OPENING "%zu,", lines);
    buffer_add(&line, text, size);
    line_seal(&line);
    buffer_add(manifest, line.items, line.count);
    vec_free(&line);
}

static void start_twice(struct disk *disk, bool repair)
{
    struct store_options options = {.path = DISK_STORE, .io = &disk->io, .repair = repair};
    struct store *store;
    struct error err = {0};
    disk->capacity = 64 * MIB / BLOCK;
    disk->forged = true;
    if (api_open(&options, NULL, &store, &err) == 0) {
        json_decref(driver_ask(disk, store, json_pack("{ss}", "op", "status")));
        if (driver_close(disk, store, &err) == 0) {
            int failed = api_open(&options, NULL, &store, &err);
            assert(!failed);
            driver_abandon(disk, store);
        }
    }
    error_clear(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct disk *pristine;
    if (pristine == NULL)
        pristine = new_store();
    struct disk *disk = disk_after_kill(pristine);
    const struct content *old = &disk_find(disk, DISK_MANIFEST)->seen;
    struct buffer manifest = {0};
    vec_reserve(&manifest, old->length);
    manifest.count = old->length;
    content_read(old, manifest.items, manifest.count, 0);
    bool repair = size % 2 == 1;
    for (const uint8_t *end; (end = memchr(data, '\n', size)) != NULL;
         size -= (size_t)(end + 1 - data), data = end + 1)
        add_line(&manifest, data, (size_t)(end - data));
    disk_put(disk, DISK_MANIFEST, manifest.items, manifest.count);
    /* Room for the tiles that the lines may name. */
    struct inode *file = disk_find(disk, DISK_STORE);
    file->seen.length = file->durable.length = MIB;
    start_twice(disk, repair);
    vec_free(&manifest);
    disk_free(disk);
    return 0;
}
