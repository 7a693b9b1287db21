#include "daemon/format/attribute.h"

#include "base/text.h"
#include "daemon/format/array.h"

#define TRACKS_ORDER 1

/* Signed, little-endian, of 8 bytes and 64 bits; padded. */
static const uint8_t int64_type[16] = {0x10, 8, 0, 0, 8, 0, 0, 0, 0, 0, 64};

enum attribute_flag {
    TYPE_IS_SHARED = 1,
    SHAPE_IS_SHARED = 2,
};

struct attribute {
    unsigned flags;
    struct fields name, type, shape, value;
};

/* False if the message is not an attribute that we can read. */
static bool parse(const struct message *message, struct attribute *attribute)
{
    if (message->type != MESSAGE_ATTRIBUTE || message->shared)
        return false;
    struct fields body = message->body;
    unsigned version = take_byte(&body), flags = take_byte(&body);
    uint64_t sizes[3], unit = version == 1 ? 8 : 1;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        sizes[i] = divide_up(take_number(&body, 2), unit) * unit;
    take_skip(&body, version >= 3);
    attribute->flags = version == 1 ? 0 : flags;
    attribute->name = take_part(&body, sizes[0]);
    attribute->type = take_part(&body, sizes[1]);
    attribute->shape = take_part(&body, sizes[2]);
    attribute->value = take_part(&body, body.size - body.at);
    return !body.bad;
}

static const struct message *find(const struct object *object, const char *name,
                                  struct fields *value)
{
    vec_foreach (message, &object->messages) {
        struct attribute attribute;
        if (parse(message, &attribute) && take_signature(&attribute.name, name) &&
            take_byte(&attribute.name) == 0) {
            *value = attribute.value;
            return message;
        }
    }
    return NULL;
}

static bool is_damaged(struct draft *draft, struct heaps *heaps, struct attribute attribute)
{
    struct shape shape;
    if (attribute.flags & SHAPE_IS_SHARED || !shape_read(attribute.shape, &shape))
        return false;
    struct datatype type;
    bool damaged = false;
    if (datatype_read(draft, attribute.type, attribute.flags & TYPE_IS_SHARED, &type) &&
        type.kind != DATATYPE_PLAIN) {
        for (uint64_t i = 0; i < shape.elements && !damaged; i++) {
            struct fields element = take_part(&attribute.value, type.size);
            damaged = element.bad || heaps_check(heaps, &type, element.bytes) == VALUE_DAMAGED;
        }
    }
    datatype_free(&type);
    return damaged;
}

char *attribute_find_damaged(struct draft *draft, struct heaps *heaps, const struct object *object)
{
    vec_foreach (message, &object->messages) {
        struct attribute attribute;
        if (parse(message, &attribute) && is_damaged(draft, heaps, attribute))
            return text_format("%.*s", (int)attribute.name.size,
                               (const char *)attribute.name.bytes);
    }
    return NULL;
}

struct buffer attribute_get(const struct object *object, const char *name)
{
    struct buffer bytes = {0};
    struct fields value;
    if (find(object, name, &value) != NULL && value.size > 0)
        buffer_add(&bytes, value.bytes, value.size);
    return bytes;
}

static struct buffer encode(const struct draft *draft, const char *name,
                            const struct buffer *numbers)
{
    struct buffer body = {0};
    put_number(&body, 1, 2);
    put_number(&body, strlen(name) + 1, 2);
    put_number(&body, 12, 2);
    put_number(&body, 8 + draft_length_size(draft), 2);
    buffer_add(&body, name, strlen(name));
    put_zeros(&body, 8 - strlen(name) % 8);
    buffer_add(&body, int64_type, sizeof int64_type);
    buffer_add(&body, (uint8_t[8]){1, 1}, 8); /* a shape of version 1, with one axis */
    put_number(&body, numbers->count / 8, 8);
    buffer_add(&body, numbers->items, numbers->count);
    return body;
}

static unsigned take_creation_order(struct draft *draft, const struct object *object)
{
    const struct message *info = object_find(object, MESSAGE_ATTRIBUTE_INFO);
    if (info == NULL)
        return 0;
    struct fields body = info->body;
    bool tracked = take_number(&body, 2) >> 8 & TRACKS_ORDER;
    unsigned order = (unsigned)take_number(&body, 2);
    if (!tracked || body.bad)
        return 0;
    object_set_number(draft, object, info, 2, order + 1, 2);
    return order;
}

void attribute_set(struct draft *draft, uint64_t address, const char *name,
                   const struct buffer *numbers)
{
    struct object object;
    const struct message *layout =
        object_read_changed(draft, address, &object) ? object_find(&object, MESSAGE_LAYOUT) : NULL;
    if (layout != NULL) {
        const struct message *old = find(&object, name, &(struct fields){0});
        if (old != NULL)
            object_remove(draft, &object, old);
        struct new_message messages[] = {
            {MESSAGE_LAYOUT, 0, {.items = (char *)layout->body.bytes, .count = layout->body.size}},
            {MESSAGE_ATTRIBUTE, take_creation_order(draft, &object), encode(draft, name, numbers)},
        };
        object_replace(draft, &object, layout, messages, COUNT_OF(messages));
        vec_free(&messages[1].body);
    }
    object_clear(&object);
}
