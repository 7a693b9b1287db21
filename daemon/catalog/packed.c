#include "daemon/catalog/packed.h"

#include "base/endian.h"

/* Slots and tiles pack alike. */
struct entry {
    uint64_t index, position, size, detail, flags, hash;
};

static uint8_t *put_number(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static uint64_t get_number(struct packing *packing)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && packing->read < packing->bytes.count; shift += 7) {
        uint8_t byte = (uint8_t)packing->bytes.items[packing->read++];
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    packing->damaged = true;
    return 0;
}

static void pack(struct packing *packing, struct entry entry)
{
    uint8_t bytes[64];
    bool back = entry.position < packing->next_position;
    uint64_t distance =
        back ? packing->next_position - entry.position : entry.position - packing->next_position;
    uint8_t *at = put_number(bytes, entry.index - packing->next_index);
    at = put_number(at, distance << 1 | back);
    at = put_number(at, entry.size);
    at = put_number(at, entry.detail << 2 | entry.flags);
    store64(at, entry.hash);
    buffer_add(&packing->bytes, bytes, (size_t)(at - bytes) + sizeof entry.hash);
    packing->next_index = entry.index + 1;
    packing->next_position = entry.position + entry.size;
}

static bool unpack(struct packing *packing, struct entry *entry, uint64_t detail_limit)
{
    if (packing->read == packing->bytes.count)
        return false;
    entry->index = packing->next_index + get_number(packing);
    uint64_t distance = get_number(packing);
    entry->position = (distance & 1) != 0 ? packing->next_position - (distance >> 1)
                                          : packing->next_position + (distance >> 1);
    entry->size = get_number(packing);
    uint64_t rest = get_number(packing);
    entry->detail = rest >> 2;
    entry->flags = rest & 3;
    if (packing->bytes.count - packing->read < sizeof entry->hash || entry->detail > detail_limit ||
        (entry->index | entry->position | entry->size) >= NUMBER_LIMIT)
        packing->damaged = true;
    if (packing->damaged)
        return false;
    entry->hash = load64(packing->bytes.items + packing->read);
    packing->read += sizeof entry->hash;
    packing->next_index = entry->index + 1;
    packing->next_position = entry->position + entry->size;
    return true;
}

void pack_slot(struct packing *packing, uint64_t chunk, const struct slot *slot)
{
    pack(packing,
         (struct entry){chunk, slot->start, slot->rows, slot->shelf, slot->flags, slot->digest});
}

void pack_tile(struct packing *packing, uint64_t number, const struct tile *tile)
{
    uint64_t flags = tile->flags & (TILE_UNCHECKED | TILE_SEALED);
    pack(packing, (struct entry){number, tile->address, tile->size, tile->mask, flags, tile->hash});
}

bool unpack_slot(struct packing *packing, uint64_t *chunk, struct slot *slot)
{
    struct entry entry;
    if (!unpack(packing, &entry, UINT32_MAX))
        return false;
    *chunk = entry.index;
    *slot = (struct slot){(uint32_t)entry.flags, (uint32_t)entry.detail, entry.position, entry.size,
                          entry.hash};
    return true;
}

bool unpack_tile(struct packing *packing, uint64_t *number, struct tile *tile)
{
    struct entry entry;
    if (!unpack(packing, &entry, UINT16_MAX))
        return false;
    *number = entry.index;
    *tile = (struct tile){entry.position,         entry.hash,           0, (uint32_t)entry.size,
                          (uint16_t)entry.detail, (uint16_t)entry.flags};
    packing->damaged = entry.size > UINT32_MAX;
    return !packing->damaged;
}
