#include "daemon/adopt/backport.h"

#include "daemon/adopt/child.h"
#include "daemon/format/index.h"
#include "daemon/format/superblock.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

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

static int read_draft(void *context, void *bytes, size_t size, uint64_t address)
{
    struct draft *draft = context;
    draft_read(draft, address, bytes, size);
    errno = draft_read_error(draft);
    return draft_read_error(draft) == 0 ? 0 : -1;
}

static int reopen(const char *path, const struct h5_objects *objects, struct backport *backport,
                  struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t length = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (length < 0)
        return error_set(err, ERROR_UNAVAILABLE, "%s", strerror(errno));
    struct superblock superblock;
    struct draft *draft = backport->draft = draft_open(fd, (uint64_t)length, child_progress);
    if (superblock_read(draft, &superblock) != SUPERBLOCK_READ || draft_base(draft) != 0)
        return 0;
    vec_foreach (object, objects) {
        if (object->later_format) {
            backport_types(draft, object->address);
            backport_layout(draft, &superblock, object->address);
        }
        child_progress();
    }
    superblock_mark_closed(draft, &superblock);
    h5_reader_close(backport->reader);
    return h5_reader_open(
        &(struct h5_reader_source){read_draft, draft, draft_end(draft), child_progress},
        &backport->reader, err);
}

int backport_open(const char *path, struct backport *backport, struct error *err)
{
    if (h5_reader_open_path(path, child_progress, &backport->reader, err) != 0)
        return -1;
    struct h5_objects objects = {0};
    h5_reader_list(backport->reader, &objects);
    bool needed = false;
    vec_foreach (object, &objects)
        needed |= object->later_format;
    int result = needed ? reopen(path, &objects, backport, err) : 0;
    h5_objects_free(&objects);
    return result;
}
