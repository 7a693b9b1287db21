/* Object headers, in versions 1 and 2: the lists of messages that describe groups and datasets. */
#ifndef FORMAT_OBJECT_H
#define FORMAT_OBJECT_H

#include "base/ranges.h"
#include "daemon/format/fields.h"

enum message_type {
    MESSAGE_SHAPE = 0x01,
    MESSAGE_LINK_INFO = 0x02,
    MESSAGE_TYPE = 0x03,
    MESSAGE_OLD_FILL = 0x04,
    MESSAGE_FILL = 0x05,
    MESSAGE_LINK = 0x06,
    MESSAGE_EXTERNAL_FILES = 0x07,
    MESSAGE_LAYOUT = 0x08,
    MESSAGE_GROUP_INFO = 0x0a,
    MESSAGE_FILTERS = 0x0b,
    MESSAGE_ATTRIBUTE = 0x0c,
    MESSAGE_CONTINUATION = 0x10,
    MESSAGE_SYMBOL_TABLE = 0x11,
    MESSAGE_NODE_CAPACITIES = 0x13,
    MESSAGE_DRIVER = 0x14,
    MESSAGE_ATTRIBUTE_INFO = 0x15,
    MESSAGE_LINK_COUNT = 0x16,
    MESSAGE_FILE_SPACE = 0x17,
};

struct message {
    unsigned type;
    bool shared;        /* the body only says where the real one lies */
    uint64_t address;   /* of the body */
    struct range block; /* the part of the header that holds it */
    struct fields body; /* copy it to read it */
};

struct new_message {
    unsigned type;
    unsigned order; /* of an attribute's creation */
    struct buffer body;
};

/* The last message of a block, where too few bytes for another follow it. */
struct gap {
    struct range block;
    uint64_t size_at;     /* the address of the message's size */
    uint64_t closed_size; /* that takes those bytes in */
};

struct object {
    uint64_t address;
    unsigned version;
    unsigned message_head_size;
    bool cut;            /* the last block that was tried runs past the end of the file */
    struct ranges space; /* that its blocks take */
    VEC(struct message) messages;
    VEC(struct fields) blocks;
    VEC(struct gap) gaps;
    VEC(size_t) lost; /* which messages name a block that is zeros, or is not on the disk */
};

/* False if any part is absent or damaged. If the object then has `lost` blocks, the others are
 * sound. Call object_clear either way. */
bool object_read(struct draft *draft, uint64_t address, struct object *object);
/* The same for a header that may have blocks in the changes. */
bool object_read_changed(struct draft *draft, uint64_t address, struct object *object);
void object_clear(struct object *object);
/* Whether a header or a block of one never reached this place, or was wiped. */
bool object_is_absent(struct draft *draft, uint64_t address);
/* How many hard links it says that it has. */
uint64_t object_link_count(const struct object *object);
/* NULL if there is none. */
const struct message *object_find(const struct object *object, enum message_type type);

/* Changes a number at offset `at` of a message's body. */
void object_set_number(struct draft *draft, const struct object *object,
                       const struct message *message, size_t at, uint64_t value, unsigned size);
void object_remove(struct draft *draft, const struct object *object, const struct message *message);
/* Puts messages of any size in place of one, in a new block at the end of the file. The old body
 * must have room for an address and a length. */
void object_replace(struct draft *draft, const struct object *object, const struct message *message,
                    const struct new_message *replacements, size_t count);
/* Appends a header of version 1 that has `links` links to it, and returns its address. */
uint64_t object_create(struct draft *draft, uint64_t links, const struct new_message *messages,
                       size_t count);

#endif
