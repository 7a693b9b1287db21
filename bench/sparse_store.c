/* usage: sparse_store FILE CHUNKS
 *
 * Makes a store of (CHUNKS, 8192, 256000) float32 whose tiles are holes. The catalog, manifest and
 * header are those of a real run of that size, but the tiles' hashes are made up. */
#include "daemon/api/api.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static uint64_t made_up_hash(uint64_t number)
{
    return ~number * UINT64_C(0x9e3779b97f4a7c15);
}

static int plan_catalog(uint64_t chunks, struct catalog **made, struct error *err)
{
    json_t *definition = json_pack("{ss ss s[Iii] sn}", "name", "logits", "type", "<f4", "shape",
                                   (json_int_t)chunks, 8192, 256000, "rows");
    struct schema *schema;
    int status = schema_plan(definition, &schema, err);
    json_decref(definition);
    if (status != 0)
        return -1;

    struct catalog *catalog = *made = catalog_new(0);
    struct dataset *dataset = catalog_add(catalog, catalog->next_id, schema);
    for (uint64_t chunk = 0; chunk < chunks; chunk++) {
        struct slot slot = {.start = chunk, .rows = 1, .digest = made_up_hash(chunk)};
        catalog_set_slot(catalog, dataset, chunk, slot);
        struct range tiles = schema_tiles(schema, slot_rows(&slot));
        for (uint64_t number = tiles.start; number < tiles.stop; number++) {
            struct tile tile = {.address = BLOCK + number * block_ceil(schema->tile_size),
                                .hash = made_up_hash(number),
                                .size = (uint32_t)schema->tile_size};
            catalog_set_tile(catalog, dataset, number, tile);
        }
    }
    return 0;
}

static int make_holes(const char *path, const struct catalog *catalog, struct error *err)
{
    struct ranges used = catalog_used_space(catalog);
    off_t length = (off_t)ranges_end(&used);
    vec_free(&used);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (fd < 0 || ftruncate(fd, length) != 0 || close(fd) != 0)
        return error_set(err, ERROR_STORAGE, "%s: %m", path);
    return 0;
}

static void call_readable(const char *path, struct file_identity *identity)
{
    (void)path;
    *identity = (struct file_identity){.readable = true};
}

static int hand_over(void *planned, const char *path, const struct catalog *old,
                     struct catalog **catalog, json_t *notices, struct error *err)
{
    (void)path, (void)old, (void)notices, (void)err;
    *catalog = planned;
    return 0;
}

static int make_store(const char *path, uint64_t chunks, struct error *err)
{
    struct catalog *catalog;
    if (plan_catalog(chunks, &catalog, err) != 0 || make_holes(path, catalog, err) != 0)
        return -1;
    struct store_options options = {.path = path,
                                    .io = io_system(),
                                    .identify = call_readable,
                                    .adopt = hand_over,
                                    .adopt_context = catalog,
                                    .take_foreign = true};
    struct store *store;
    if (api_open(&options, NULL, &store, err) != 0)
        return -1;
    return api_close(store, NULL, err);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: sparse_store FILE CHUNKS\n", stderr);
        return 2;
    }
    signal(SIGIO, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct error err = {0};
    if (make_store(argv[1], strtoull(argv[2], NULL, 10), &err) != 0) {
        fprintf(stderr, "sparse_store: %s\n", err.message);
        return 1;
    }
    return 0;
}
