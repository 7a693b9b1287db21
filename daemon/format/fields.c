#include "daemon/format/fields.h"

#include "base/endian.h"

struct fields fields_load(struct draft *draft, uint64_t address, uint64_t size)
{
    struct fields fields = {.draft = draft, .bad = true};
    if (size == 0 || size > STRUCTURE_SIZE_LIMIT || !draft_holds(draft, address, size))
        return fields;
    fields = (struct fields){.draft = draft, .bytes = memory_resize(NULL, size), .size = size};
    draft_read(draft, address, fields.bytes, size);
    return fields;
}

struct fields fields_load_checked(struct draft *draft, uint64_t address, uint64_t size)
{
    struct fields fields = fields_load(draft, address, size);
    if (fields.bad || size < CHECKSUM_SIZE || !checksum_follows(fields.bytes, size - CHECKSUM_SIZE))
        fields.bad = true;
    else
        fields.size -= CHECKSUM_SIZE;
    return fields;
}

void fields_free(struct fields *fields)
{
    free(fields->bytes);
    fields->bytes = NULL;
}

struct fields take_part(struct fields *fields, uint64_t size)
{
    if (fields->bad || size > fields->size - fields->at) {
        fields->bad = true;
        return (struct fields){.draft = fields->draft, .bad = true};
    }
    fields->at += size;
    return (struct fields){
        .draft = fields->draft, .bytes = fields->bytes + fields->at - size, .size = size};
}

void take_skip(struct fields *fields, uint64_t size)
{
    take_part(fields, size);
}

bool take_signature(struct fields *fields, const char *signature)
{
    size_t size = strlen(signature);
    if (fields->bad || size > fields->size - fields->at ||
        memcmp(fields->bytes + fields->at, signature, size) != 0)
        return false;
    fields->at += size;
    return true;
}

uint64_t take_number(struct fields *fields, unsigned size)
{
    fields->bad |= size > 8;
    struct fields part = take_part(fields, size);
    uint8_t wide[8] = {0};
    if (!part.bad)
        memcpy(wide, part.bytes, size);
    return load64(wide);
}

unsigned take_byte(struct fields *fields)
{
    return (unsigned)take_number(fields, 1);
}

static uint64_t take_widened(struct fields *fields, unsigned size)
{
    uint64_t value = take_number(fields, size);
    return size < 8 && value + 1 == UINT64_C(1) << 8 * size ? UINT64_MAX : value;
}

uint64_t take_address(struct fields *fields)
{
    return take_widened(fields, draft_address_size(fields->draft));
}

uint64_t take_length(struct fields *fields)
{
    return take_widened(fields, draft_length_size(fields->draft));
}

void put_number(struct buffer *out, uint64_t value, unsigned size)
{
    uint8_t wide[8];
    store64(wide, value);
    buffer_add(out, wide, size);
}

void put_zeros(struct buffer *out, size_t size)
{
    for (; size > 0; size -= MIN(size, 8))
        put_number(out, 0, (unsigned)MIN(size, 8));
}

void put_checksum(struct buffer *out)
{
    put_number(out, checksum_of((const uint8_t *)out->items, out->count), CHECKSUM_SIZE);
}

void draft_set_number(struct draft *draft, uint64_t address, uint64_t value, unsigned size)
{
    uint8_t wide[8];
    store64(wide, value);
    draft_write(draft, address, wide, size);
}

void draft_set_checksum(struct draft *draft, uint64_t address, uint64_t size)
{
    size -= CHECKSUM_SIZE;
    uint8_t *bytes = memory_zeroed(size + 1);
    draft_read(draft, address, bytes, size);
    draft_set_number(draft, address + size, checksum_of(bytes, size), CHECKSUM_SIZE);
    free(bytes);
}
