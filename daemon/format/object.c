#include "daemon/format/object.h"

#define OLD_MESSAGE_HEAD_SIZE 8
#define LARGEST_PREFIX_SIZE 34
#define HEADER_SIZE_LIMIT (64 * MIB)
#define MESSAGE_IS_SHARED 2

enum header_flag {
    HEADER_SIZE_WIDTH = 3,
    HEADER_ORDERS_ATTRIBUTES = 4,
    HEADER_HAS_THRESHOLDS = 16,
    HEADER_HAS_TIMES = 32,
};

static unsigned type_size(const struct object *object)
{
    return object->version == 1 ? 2 : 1;
}

/* Reads the messages that follow the first `skip` bytes of a block. */
static bool read_block(struct draft *draft, struct object *object, uint64_t address, uint64_t size,
                       size_t skip)
{
    struct range block = {address, address + size};
    object->cut = !draft_holds(draft, address, size);
    if (object->cut || ranges_touch(&object->space, block))
        return false;
    struct fields fields =
        (object->version == 1 ? fields_load : fields_load_checked)(draft, address, size);
    vec_push(&object->blocks, fields);
    ranges_add(&object->space, block);
    take_skip(&fields, skip);
    struct gap gap = {.block = block};
    while (!fields.bad && fields.size - fields.at >= object->message_head_size) {
        struct fields head = take_part(&fields, object->message_head_size);
        struct message message = {.address = address + fields.at, .block = block};
        message.type = (unsigned)take_number(&head, type_size(object));
        message.body = take_part(&fields, take_number(&head, 2));
        message.shared = take_byte(&head) & MESSAGE_IS_SHARED;
        if (!fields.bad && message.type != 0)
            vec_push(&object->messages, message);
        gap.size_at = message.address - object->message_head_size + type_size(object);
        gap.closed_size = address + fields.size - message.address;
    }
    if (!fields.bad && fields.at < fields.size && gap.size_at != 0 && gap.closed_size <= UINT16_MAX)
        vec_push(&object->gaps, gap);
    if (fields.bad)
        draft_note_damage(draft, address, size);
    return !fields.bad;
}

static bool read_first_block(struct draft *draft, struct object *object)
{
    uint8_t bytes[LARGEST_PREFIX_SIZE];
    draft_read(draft, object->address, bytes, sizeof bytes);
    struct fields prefix = {.draft = draft, .bytes = bytes, .size = sizeof bytes};
    uint64_t size;
    if (take_signature(&prefix, "OHDR\x02")) {
        unsigned flags = take_byte(&prefix);
        object->version = 2;
        object->message_head_size = flags & HEADER_ORDERS_ATTRIBUTES ? 6 : 4;
        take_skip(&prefix, flags & HEADER_HAS_TIMES ? 16 : 0);
        take_skip(&prefix, flags & HEADER_HAS_THRESHOLDS ? 4 : 0);
        size = take_number(&prefix, 1U << (flags & HEADER_SIZE_WIDTH)) + CHECKSUM_SIZE;
    } else if (take_number(&prefix, 2) == 1) {
        object->version = 1;
        object->message_head_size = OLD_MESSAGE_HEAD_SIZE;
        take_skip(&prefix, 6);
        size = take_number(&prefix, 4);
        take_skip(&prefix, 4);
    } else {
        draft_note_damage(draft, object->address, sizeof bytes);
        return false;
    }
    return read_block(draft, object, object->address, prefix.at + size, prefix.at);
}

bool object_read(struct draft *draft, uint64_t address, struct object *object)
{
    *object = (struct object){.address = address};
    if (!read_first_block(draft, object))
        return false;
    uint64_t total = 0;
    for (size_t i = 0; i < object->messages.count; i++) {
        if (object->messages.items[i].type != MESSAGE_CONTINUATION)
            continue;
        struct fields body = object->messages.items[i].body;
        uint64_t next = take_address(&body);
        uint64_t size = take_length(&body);
        total += MIN(size, HEADER_SIZE_LIMIT);
        bool fits = !body.bad && total < HEADER_SIZE_LIMIT;
        size_t count = object->messages.count;
        if (fits &&
            read_block(draft, object, next, size, object->version == 1 ? 0 : strlen("OCHK")))
            continue;
        if (!fits || !(object->cut || object_is_absent(draft, next))) {
            object->lost.count = 0;
            return false;
        }
        object->messages.count = count;
        vec_push(&object->lost, i);
    }
    return object->lost.count == 0;
}

bool object_is_absent(struct draft *draft, uint64_t address)
{
    char bytes[OLD_MESSAGE_HEAD_SIZE] = {0};
    if (draft_holds(draft, address, sizeof bytes))
        draft_read(draft, address, bytes, sizeof bytes);
    return memcmp(bytes, (char[sizeof bytes]){0}, sizeof bytes) == 0;
}

uint64_t object_link_count(const struct object *object)
{
    const struct message *message = object_find(object, MESSAGE_LINK_COUNT);
    if (object->version == 2 && message == NULL)
        return 1;
    struct fields fields = object->version == 1 ? object->blocks.items[0] : message->body;
    fields.at = object->version == 1 ? 4 : 1;
    return fields.at <= fields.size ? take_number(&fields, 4) : 0;
}

bool object_read_changed(struct draft *draft, uint64_t address, struct object *object)
{
    draft_trust_changes(draft, true);
    bool sound = object_read(draft, address, object);
    draft_trust_changes(draft, false);
    return sound;
}

void object_clear(struct object *object)
{
    vec_foreach (block, &object->blocks)
        fields_free(block);
    vec_free(&object->blocks);
    vec_free(&object->gaps);
    vec_free(&object->messages);
    vec_free(&object->lost);
    vec_free(&object->space);
}

const struct message *object_find(const struct object *object, enum message_type type)
{
    vec_foreach (message, &object->messages)
        if (message->type == type)
            return message;
    return NULL;
}

static void seal(struct draft *draft, const struct object *object, const struct message *message)
{
    if (object->version == 2)
        draft_set_checksum(draft, message->block.start, range_size(message->block));
}

void object_set_number(struct draft *draft, const struct object *object,
                       const struct message *message, size_t at, uint64_t value, unsigned size)
{
    draft_set_number(draft, message->address + at, value, size);
    seal(draft, object, message);
}

static void set_type(struct draft *draft, const struct object *object,
                     const struct message *message, unsigned type)
{
    uint64_t head = message->address - object->message_head_size;
    draft_set_number(draft, head, type, type_size(object));
    draft_set_number(draft, head + type_size(object) + 2, 0, 1); /* its flags */
    seal(draft, object, message);
}

void object_remove(struct draft *draft, const struct object *object, const struct message *message)
{
    /* HDF5 2 refuses a block that has both an empty message and a gap. */
    vec_foreach (gap, &object->gaps)
        if (gap->block.start == message->block.start)
            draft_set_number(draft, gap->size_at, gap->closed_size, 2);
    set_type(draft, object, message, 0);
}

static void put_message(struct buffer *block, const struct object *object,
                        const struct new_message *message)
{
    const struct buffer *body = &message->body;
    size_t size = object->version == 1 ? divide_up(body->count, 8) * 8 : body->count;
    put_number(block, message->type, type_size(object));
    put_number(block, size, 2);
    put_zeros(block, 1);
    put_number(block, object->version == 1 ? 0 : message->order,
               object->message_head_size - type_size(object) - 3);
    buffer_add(block, body->items, body->count);
    put_zeros(block, size - body->count);
}

void object_replace(struct draft *draft, const struct object *object, const struct message *message,
                    const struct new_message *replacements, size_t count)
{
    struct buffer block = {0};
    if (object->version == 2)
        buffer_add(&block, "OCHK", 4);
    for (size_t i = 0; i < count; i++)
        put_message(&block, object, &replacements[i]);
    if (object->version == 2) {
        put_checksum(&block);
    } else {
        struct fields first = object->blocks.items[0];
        take_skip(&first, 2);
        draft_set_number(draft, object->address + 2, take_number(&first, 2) + count, 2);
    }
    set_type(draft, object, message, MESSAGE_CONTINUATION);
    object_set_number(draft, object, message, 0, draft_append(draft, &block),
                      draft_address_size(draft));
    object_set_number(draft, object, message, draft_address_size(draft), block.count,
                      draft_length_size(draft));
    vec_free(&block);
}

uint64_t object_create(struct draft *draft, uint64_t links, const struct new_message *messages,
                       size_t count)
{
    const struct object form = {.version = 1, .message_head_size = OLD_MESSAGE_HEAD_SIZE};
    struct buffer block = {0}, header = {0};
    for (size_t i = 0; i < count; i++)
        put_message(&block, &form, &messages[i]);
    put_number(&header, form.version, 2);
    put_number(&header, count, 2);
    put_number(&header, links, 4);
    put_number(&header, block.count, 8);
    buffer_add(&header, block.items, block.count);
    uint64_t address = draft_append(draft, &header);
    vec_free(&block);
    vec_free(&header);
    return address;
}
