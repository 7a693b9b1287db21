#include "daemon/h5/backport.h"

#include "daemon/format/index.h"

#define ATTRIBUTE_VERSION 3
#define ATTRIBUTE_HEAD_SIZE 9U
#define OLD_LAYOUT_VERSION 4
#define OLD_TYPE_VERSION 3
/* Later versions of the type message added references and complex numbers, and changed no other. */
#define CLASS_RECORD 6
#define CLASS_ENUM 8
#define CLASS_ARRAY 10

static unsigned byte_at(const struct message *message, size_t at)
{
    if (message == NULL || message->shared)
        return 0;
    struct fields body = message->body;
    take_skip(&body, at);
    return take_byte(&body);
}

/* Where a message's type starts, or SIZE_MAX if it holds none. */
static size_t find_type(const struct message *message)
{
    if (message->type == MESSAGE_TYPE)
        return 0;
    if (message->type != MESSAGE_ATTRIBUTE || byte_at(message, 0) != ATTRIBUTE_VERSION ||
        byte_at(message, 1) != 0)
        return SIZE_MAX;
    return ATTRIBUTE_HEAD_SIZE + byte_at(message, 2) +
           256 * byte_at(message, 3); /* after the name */
}

static void backport_types(struct draft *draft, uint64_t address)
{
    struct object object;
    bool sound = object_read(draft, address, &object);
    for (size_t i = 0; sound && i < object.messages.count; i++) {
        const struct message *message = &object.messages.items[i];
        size_t at = find_type(message);
        unsigned lead = at != SIZE_MAX ? byte_at(message, at) : 0;
        unsigned class = lead & 15;
        if (lead >> 4 > OLD_TYPE_VERSION &&
            (class == CLASS_RECORD || class == CLASS_ENUM || class == CLASS_ARRAY))
            object_set_number(draft, &object, message, at, OLD_TYPE_VERSION << 4 | class, 1);
    }
    object_clear(&object);
}

static void backport_layout(struct draft *draft, const struct superblock *superblock,
                            uint64_t address)
{
    struct object object;
    if (!object_read(draft, address, &object) ||
        byte_at(object_find(&object, MESSAGE_LAYOUT), 0) <= OLD_LAYOUT_VERSION) {
        object_clear(&object);
        return;
    }
    struct array array;
    if (array_read(object, &array) == ARRAY_READ && array.storage == STORAGE_TILED &&
        !array.plain_edges) {
        struct index index;
        index_read(draft, &array, superblock->node_capacity, &index);
        if (index.bad_nodes + index.cut_tiles + index.outside_tiles == 0)
            index_rebuild(&index);
        index_free(&index);
    }
    array_free(&array);
}

int h5_reader_backport(struct h5_reader *reader, struct h5_objects *objects, struct error *err)
{
    struct draft *draft = h5_reader_draft(reader);
    if (draft_base(draft) > 0 || draft_address_size(draft) > sizeof(uint64_t))
        return 0;
    bool changed = false;
    vec_foreach (object, objects) {
        if (object->later_format) {
            backport_types(draft, object->address);
            backport_layout(draft, h5_reader_superblock(reader), object->address);
            draft_progress(draft);
            changed = true;
        }
    }
    if (!changed)
        return 0;
    if (h5_reader_reload(reader, err) != 0)
        return -1;
    h5_objects_free(objects);
    h5_reader_list(reader, objects);
    return 0;
}
