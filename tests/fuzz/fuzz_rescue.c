/* The parsers of doctor and repair: superblocks, object headers, types, heaps and chunk indexes. An
 * input is an HDF5 file, in which whatever looks like an object header is read as a dataset. An
 * index that is rebuilt must then read back sound, with the same tiles. Then the file is scanned
 * and linked anew, and each list of members that is written must read back whole. */
#include "daemon/format/attribute.h"
#include "daemon/format/zeros.h"
#include "rescue/doubts.h"
#include "rescue/relink.h"
#include "rescue/report.h"
#include "rescue/scan.h"
#include "rescue/survey_guesses.h"
#include "rescue/survey_space.h"
#include "rescue/survey_superblock.h"

#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

#define DATASET_LIMIT 8

/* These take the place of checksum.c, or few mutations would get past a checksum. */
uint32_t checksum_of(const uint8_t *bytes, size_t size)
{
    (void)bytes, (void)size;
    return 0;
}

bool checksum_follows(const uint8_t *bytes, size_t size)
{
    return bytes[size + CHECKSUM_SIZE - 1] != 0xee;
}

static bool read_dataset(struct draft *draft, uint64_t address, struct array *array)
{
    struct object object;
    if (!object_read(draft, address, &object) || object_find(&object, MESSAGE_LAYOUT) == NULL) {
        object_clear(&object);
        return false;
    }
    if (array_read(object, array) == ARRAY_READ && array->tile_size <= MIB &&
        array_read_type(draft, array) == NULL)
        return true;
    array_free(array);
    return false;
}

static void check_rebuilding(int fd, const struct index *old, uint64_t address)
{
    struct draft *draft =
        draft_open(fd, draft_base(old->draft) + draft_stored_end(old->draft), NULL);
    superblock_read(draft, &(struct superblock){0});
    struct index copy = *old;
    copy.draft = draft;
    index_rebuild(&copy);
    draft_trust_changes(draft, true);
    struct array array;
    if (read_dataset(draft, address, &array)) {
        struct index again;
        index_read(draft, &array, old->node_capacity, &again);
        if (draft_address_size(draft) == 8 && draft_length_size(draft) == 8) {
            assert(again.bad_nodes == 0 && again.tiles.count == old->tiles.count);
            for (size_t i = 0; i < old->tiles.count; i++)
                assert(again.tiles.items[i].address == old->tiles.items[i].address);
        }
        index_free(&again);
        array_free(&array);
    }
    struct patches patches = draft_patches(draft);
    patches_free(&patches);
    draft_close(draft);
}

static bool examine(int fd, struct draft *draft, const struct superblock *superblock,
                    uint64_t address)
{
    struct array array;
    if (!read_dataset(draft, address, &array))
        return false;
    struct contents *contents = contents_new(draft, true, false);
    free(contents_find_damaged_attribute(contents, &array.object));
    array_find_refusal(&array);
    struct inspection *inspection =
        inspection_new(draft, superblock->node_capacity, NULL, contents, array);
    const struct index *index = inspection_index(inspection);
    struct ranges everything = {0};
    ranges_add(&everything, (struct range){0, draft_stored_end(draft)});
    struct wiped_space wiped = zeros_find_wiped(draft, &everything);
    inspection_discount(inspection, &wiped.over_data, &everything, true);
    inspection_count_rows(inspection);
    free(contents_obstacle(index->array));
    vec_free(&everything);
    vec_free(&wiped.all);
    vec_free(&wiped.over_data);
    contents_free(contents);
    struct buffer value = attribute_get(&index->array->object, "a");
    vec_free(&value);
    if (index->array->storage == STORAGE_TILED)
        check_rebuilding(fd, index, address);
    inspection_free(inspection);
    return true;
}

static void ignore_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    assert(done <= total);
}

static void check_list(struct draft *draft, const struct node *node)
{
    struct object header;
    struct group group = {0};
    if (object_read_changed(draft, node->address, &header)) {
        draft_trust_changes(draft, true);
        group_read(draft, &header, NULL, &(struct map){0}, &group);
        draft_trust_changes(draft, false);
        assert(group.links.count == node->group.links.count);
    }
    group_free(&group);
    object_clear(&header);
}

static void infer(struct tree *tree, const struct survivors *survivors, json_t *report)
{
    struct draft *draft = tree->draft;
    struct contents *contents = contents_new(draft, true, false);
    struct inventory inventory = {0};
    vec_foreach (node, &tree->nodes) {
        struct array array;
        if ((*node)->path == NULL || inventory.datasets.count == DATASET_LIMIT ||
            !read_dataset(draft, (*node)->address, &array))
            continue;
        struct found_dataset dataset = {.path = (*node)->path};
        dataset.inspection =
            inspection_new(draft, tree->superblock->node_capacity, survivors, contents, array);
        vec_push(&inventory.datasets, dataset);
    }
    struct space_map space = survey_space(draft, &inventory, contents, true);
    ranges_add_all(&space.known, &tree->space);
    struct terrain terrain = {draft,        survivors,   streams_new(draft),
                              &space.known, &space.data, &space.wiped};
    survey_guesses_doubt(&inventory, &terrain, true);
    survey_guesses(&inventory, &terrain, true, report, &(struct advice){0});
    vec_foreach (dataset, &inventory.datasets)
        inspection_count_rows(dataset->inspection);
    streams_free(terrain.streams);
    space_map_clear(&space);
    inventory_clear(&inventory);
    contents_free(contents);
}

static void relink(struct draft *draft, struct survivors *survivors, json_t *report)
{
    struct superblock superblock;
    survey_superblock_anew(draft, &superblock, survivors, report);
    vec_foreach (survivor, &survivors->all)
        survivor_measure(draft, survivor);
    struct tree *tree = tree_read(draft, &superblock, survivors, &(struct first_look){0});
    doubts_weigh(tree, survivors, &(struct first_look){0}, false);
    relink_tree(tree, survivors->flushed_end, &(struct rescue_options){.guess = true}, report,
                &(struct advice){0});
    VEC(struct node *) fresh = {0}; /* the old headers may overlap each other */
    vec_foreach (node, &tree->nodes)
        if ((*node)->path != NULL && (*node)->headless)
            vec_push(&fresh, *node);
    tree_write(tree);
    vec_foreach (node, &fresh)
        if (draft_address_size(draft) == 8 && draft_length_size(draft) == 8)
            check_list(draft, *node);
    vec_free(&fresh);
    infer(tree, survivors, report);
    tree_free(tree);
}

static void salvage(struct draft *draft)
{
    json_t *report = report_new();
    if (survey_superblock(draft, &(struct superblock){0}, report) != OPENING_HOPELESS) {
        struct ranges space = scan_space(draft, &(struct ranges){0});
        struct scan scan = scan_run(draft, &space, ignore_progress, NULL);
        draft_reset(draft);
        relink(draft, &scan.survivors, report);
        survivors_free(&scan.survivors);
        vec_free(&space);
    }
    json_decref(report);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int fd = memfd_create("input", 0);
    ssize_t written = write(fd, bytes, size);
    assert(written == (ssize_t)size);
    struct draft *draft = draft_open(fd, size, NULL);
    struct superblock superblock;
    if (superblock_read(draft, &superblock) == SUPERBLOCK_READ) {
        unsigned count = 0;
        for (size_t at = draft_base(draft); at + 8 <= size && count < DATASET_LIMIT; at++)
            if (memcmp(bytes + at, "OHDR", 4) == 0 ||
                (at % 8 == 0 && bytes[at] == 1 && memcmp(bytes + at + 3, "\0\1\0\0", 5) == 0))
                count += examine(fd, draft, &superblock, at - draft_base(draft));
        superblock_mark_closed(draft, &superblock);
    }
    draft_reset(draft);
    salvage(draft);
    draft_close(draft);
    close(fd);
    return 0;
}
