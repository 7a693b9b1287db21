#include "daemon/format/datatype.h"

#define DEPTH_LIMIT 32
#define LAST_VERSION 5
#define FIRST_PACKED_VERSION 3
#define OLD_MEMBER_AXES 4
#define SHARED_IN_HEADER 2

/* Numbered as in the file. */
enum type_class {
    CLASS_INTEGER,
    CLASS_FLOAT,
    CLASS_TIME,
    CLASS_STRING,
    CLASS_BITS,
    CLASS_OPAQUE,
    CLASS_RECORD,
    CLASS_REFERENCE,
    CLASS_ENUM,
    CLASS_SEQUENCE,
    CLASS_ARRAY,
    CLASS_COMPLEX,
};

enum reference_kind {
    REFERENCE_OBJECT,
    REFERENCE_REGION,
};

static struct datatype take_type(struct fields *body, unsigned depth);

static void skip_name(struct fields *body, unsigned version)
{
    uint64_t size = 1;
    while (take_byte(body) != 0)
        size++;
    if (version < FIRST_PACKED_VERSION)
        take_skip(body, divide_up(size, 8) * 8 - size);
}

/* Takes `stored` sizes of axes, and gives the product of the first `rank`. */
static uint64_t take_count(struct fields *body, unsigned rank, unsigned stored)
{
    uint64_t count = 1;
    for (unsigned axis = 0; axis < stored; axis++) {
        uint64_t size = take_number(body, 4);
        count *= axis < rank ? size : 1;
        body->bad |= count > UINT32_MAX;
    }
    return count;
}

static void take_nested(struct fields *body, unsigned depth, uint64_t offset, uint64_t count,
                        struct datatype *parent)
{
    struct datatype part = take_type(body, depth + 1);
    part.offset = offset;
    part.count = count;
    body->bad |= offset + count * part.size > parent->size;
    parent->mostly_padding |= part.mostly_padding;
    if (part.kind == DATATYPE_PLAIN)
        return;
    parent->kind = DATATYPE_NESTED;
    vec_push(&parent->parts, part);
}

static void take_member(struct fields *body, unsigned version, unsigned depth,
                        struct datatype *record)
{
    skip_name(body, version);
    uint64_t offset =
        take_number(body, version < FIRST_PACKED_VERSION ? 4 : bytes_to_hold(record->size));
    uint64_t count = 1;
    if (version == 1) {
        unsigned rank = take_byte(body);
        take_skip(body, 11);
        count = take_count(body, rank, OLD_MEMBER_AXES);
    }
    take_nested(body, depth, offset, count, record);
}

static void take_array(struct fields *body, unsigned version, unsigned depth, struct datatype *type)
{
    bool packed = version >= FIRST_PACKED_VERSION;
    unsigned rank = take_byte(body);
    take_skip(body, packed ? 0 : 3);
    uint64_t count = take_count(body, rank, rank);
    take_skip(body, packed ? 0 : 4 * rank);
    take_nested(body, depth, 0, count, type);
}

static void take_enum(struct fields *body, unsigned version, unsigned depth, unsigned count,
                      struct datatype *type)
{
    take_nested(body, depth, 0, 1, type);
    for (unsigned i = 0; i < count; i++)
        skip_name(body, version);
    take_skip(body, count * type->size);
}

static void take_bits(struct fields *body, struct datatype *type)
{
    uint64_t offset = take_number(body, 2), precision = take_number(body, 2);
    type->mostly_padding = type->size > 1 && 8 * type->size > 2 * (offset + precision);
}

/* Early libraries recorded the size that a sequence has in memory. Those types are not parsed. */
static void take_sequence(struct fields *body, unsigned depth, struct datatype *type)
{
    struct datatype element = take_type(body, depth + 1);
    type->kind = DATATYPE_SEQUENCE;
    type->mostly_padding = element.mostly_padding;
    vec_push(&type->parts, element);
    body->bad |= type->size != 8 + draft_address_size(body->draft);
}

static void take_reference(struct fields *body, unsigned kind, struct datatype *type)
{
    if (kind == REFERENCE_OBJECT)
        return;
    type->kind = DATATYPE_REGION;
    body->bad |= kind != REFERENCE_REGION || type->size != 4 + draft_address_size(body->draft);
}

static struct datatype take_type(struct fields *body, unsigned depth)
{
    unsigned lead = take_byte(body), version = lead >> 4;
    unsigned flags = (unsigned)take_number(body, 3);
    struct datatype type = {.size = take_number(body, 4)};
    body->bad |= version == 0 || version > LAST_VERSION || type.size == 0 || depth > DEPTH_LIMIT;
    if (body->bad)
        return type;
    switch (lead & 15) {
    case CLASS_INTEGER:
    case CLASS_BITS:
        take_bits(body, &type);
        break;
    case CLASS_FLOAT:
        take_bits(body, &type);
        take_skip(body, 8);
        break;
    case CLASS_TIME:
        take_skip(body, 2);
        break;
    case CLASS_STRING:
        break;
    case CLASS_OPAQUE:
        take_skip(body, flags & 0xff);
        break;
    case CLASS_RECORD:
        for (unsigned i = 0; i < (flags & 0xffff) && !body->bad; i++)
            take_member(body, version, depth, &type);
        break;
    case CLASS_REFERENCE:
        take_reference(body, flags & 15, &type);
        break;
    case CLASS_ENUM:
        take_enum(body, version, depth, flags & 0xffff, &type);
        break;
    case CLASS_SEQUENCE:
        take_sequence(body, depth, &type);
        break;
    case CLASS_ARRAY:
        take_array(body, version, depth, &type);
        break;
    case CLASS_COMPLEX:
        take_nested(body, depth, 0, 2, &type);
        break;
    default:
        body->bad = true;
    }
    return type;
}

/* The header of the named type that a shared message stands for, or ADDRESS_NONE. */
static uint64_t find_named_type(struct fields body)
{
    unsigned version = take_byte(&body), place = take_byte(&body);
    if (version == 1)
        take_skip(&body, 6 + draft_length_size(body.draft));
    uint64_t address = take_address(&body);
    return body.bad || (version > 2 && place != SHARED_IN_HEADER) ? ADDRESS_NONE : address;
}

bool datatype_read(struct draft *draft, struct fields body, bool shared, struct datatype *type)
{
    *type = (struct datatype){0};
    if (!shared) {
        *type = take_type(&body, 0);
        return !body.bad;
    }
    struct object named;
    const struct message *message = NULL;
    if (object_read(draft, find_named_type(body), &named))
        message = object_find(&named, MESSAGE_TYPE);
    bool parsed =
        message != NULL && !message->shared && datatype_read(draft, message->body, false, type);
    object_clear(&named);
    return parsed;
}

void datatype_free(struct datatype *type)
{
    vec_foreach (part, &type->parts)
        datatype_free(part);
    vec_free(&type->parts);
}
