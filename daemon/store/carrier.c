#include "daemon/store/carrier.h"

/* Beyond this much, writing a group's bytes twice costs more than a second sync. */
#define GROUP_LIMIT (48 * KIB)
/* These bound what a start has to hold, and to lay over each of its reads. */
#define UNSYNCED_RECORD_LIMIT 4096
#define UNSYNCED_SIZE_LIMIT (16 * MIB)

struct carrier {
    /* Of the group */
    bool needs_sync;
    struct records offered; /* empty if it does */
    uint64_t offered_size;  /* of their patterns */
    uint64_t offered_places;

    /* Since the file's last sync */
    size_t unsynced_records;
    uint64_t unsynced_places;
    uint64_t room_changes; /* the count before that sync */
};

struct carrier *carrier_new(size_t unsynced)
{
    return memory_copy(&(struct carrier){.unsynced_records = unsynced}, sizeof(struct carrier));
}

void carrier_free(struct carrier *carrier)
{
    records_free(&carrier->offered);
    free(carrier);
}

void carrier_require_sync(struct carrier *carrier)
{
    carrier->needs_sync = true;
    records_free(&carrier->offered);
}

void carrier_offer(struct carrier *carrier, struct range place, const char *pattern, size_t size)
{
    carrier->offered_size += size;
    carrier->offered_places += range_size(place);
    if (carrier->needs_sync || carrier->offered_size > GROUP_LIMIT)
        carrier_require_sync(carrier);
    else
        records_add(&carrier->offered,
                    (struct record){RECORD_CARRY, .carry = {place, {(char *)pattern, size, size}}});
}

bool carrier_has_bytes(const struct carrier *carrier)
{
    return carrier->needs_sync || carrier->offered.count > 0;
}

bool carrier_encode(const struct carrier *carrier, uint64_t room_changes, struct buffer *operations)
{
    /* A power cut must not take away the length or the disk that the bytes need. */
    if (carrier->needs_sync || room_changes != carrier->room_changes ||
        carrier->unsynced_records + carrier->offered.count > UNSYNCED_RECORD_LIMIT ||
        carrier->unsynced_places + carrier->offered_places > UNSYNCED_SIZE_LIMIT)
        return false;
    vec_foreach (record, &carrier->offered)
        record_encode(operations, record);
    return true;
}

void carrier_note_carried(struct carrier *carrier)
{
    carrier->unsynced_records += carrier->offered.count;
    carrier->unsynced_places += carrier->offered_places;
    carrier->offered_size = carrier->offered_places = 0;
    records_free(&carrier->offered);
}

void carrier_note_synced(struct carrier *carrier, uint64_t room_changes, struct buffer *operations)
{
    if (carrier_has_unsynced(carrier) && operations != NULL)
        record_encode(operations, &(struct record){.kind = RECORD_SYNCED});
    records_free(&carrier->offered);
    *carrier = (struct carrier){.room_changes = room_changes};
}

bool carrier_has_unsynced(const struct carrier *carrier)
{
    return carrier->unsynced_records > 0;
}
