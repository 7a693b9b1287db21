/* The parsers of doctor and repair: superblocks, object headers, types, heaps and chunk indexes. An
 * input is an HDF5 file, in which whatever looks like an object header is read as a dataset. An
 * index that is rebuilt must then read back sound, with the same tiles. */
#include "daemon/format/attribute.h"
#include "daemon/format/superblock.h"
#include "daemon/format/zeros.h"
#include "rescue/patient.h"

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

static struct patient *read_dataset(struct draft *draft, uint64_t address)
{
    struct object object;
    if (!object_read(draft, address, &object) || object_find(&object, MESSAGE_LAYOUT) == NULL) {
        object_clear(&object);
        return NULL;
    }
    struct patient *patient = memory_zeroed(sizeof *patient);
    if (array_read(object, &patient->array) == ARRAY_READ && patient->array.tile_size <= MIB &&
        patient_read_type(draft, patient) == NULL)
        return patient;
    patient_free(patient);
    return NULL;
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
    struct patient *again = read_dataset(draft, address);
    if (draft_address_size(draft) == 8 && draft_length_size(draft) == 8 && again != NULL) {
        index_read(draft, &again->array, old->node_capacity, &again->index);
        assert(again->index.bad_nodes == 0 && again->index.tiles.count == old->tiles.count);
        for (size_t i = 0; i < old->tiles.count; i++)
            assert(again->index.tiles.items[i].address == old->tiles.items[i].address);
    }
    if (again != NULL)
        patient_free(again);
    struct patches patches = draft_patches(draft);
    patches_free(&patches);
    draft_close(draft);
}

static bool examine(int fd, struct draft *draft, const struct superblock *superblock,
                    uint64_t address)
{
    struct patient *patient = read_dataset(draft, address);
    if (patient == NULL)
        return false;
    struct examination examination = {.draft = draft,
                                      .node_capacity = superblock->node_capacity,
                                      .unclean = true,
                                      .heaps = heaps_new(draft)};
    heaps_set_allowance(examination.heaps, MIB);
    free(attribute_find_damaged(draft, examination.heaps, &patient->array.object));
    patient_find_refusal(patient);
    patient_examine(&examination, patient);
    struct ranges everything = {0};
    ranges_add(&everything, (struct range){0, draft_stored_end(draft)});
    struct wiped_space wiped = zeros_find_wiped(draft, &everything);
    zeros_mark_wiped(&examination, patient, &wiped.over_data);
    patient_drop_tiles(patient, &everything);
    zeros_mark_unwritten(draft, patient);
    patient_guess(patient, (struct no_tiles){&patient->index.nodes, &wiped.all}, true);
    patient_count_rows(draft, patient);
    free(patient_obstacle(patient));
    vec_free(&everything);
    vec_free(&wiped.all);
    vec_free(&wiped.over_data);
    heaps_free(examination.heaps);
    struct buffer value = attribute_get(&patient->array.object, "a");
    vec_free(&value);
    if (patient->array.storage == STORAGE_TILED)
        check_rebuilding(fd, &patient->index, address);
    patient_free(patient);
    return true;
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
    draft_close(draft);
    close(fd);
    return 0;
}
