#include "daemon/format/superblock.h"

#include "daemon/format/fields.h"
#include "daemon/format/group.h"
#include "daemon/format/object.h"

#define SIGNATURE_SIZE 8
#define LARGEST_SIZE 100
#define OLD_ADDRESS_SIZE_AT 13
#define OLD_BASE_AT 24
#define DEFAULT_NODE_CAPACITY 64
#define DEFAULT_GROUP_CAPACITY 32
#define DEFAULT_SYMBOL_CAPACITY 8
#define STRATEGY_PAGED 1

/* A user block before it is 512 bytes, or that times a power of two. */
static bool find_signature(struct draft *draft)
{
    for (uint64_t at = 0; draft_holds(draft, at, SIGNATURE_SIZE); at = MAX(512, at * 2)) {
        char bytes[SIGNATURE_SIZE];
        draft_read(draft, at, bytes, sizeof bytes);
        if (memcmp(bytes, HDF5_SIGNATURE, sizeof bytes) == 0) {
            if (at > 0) /* a second search starts from the base that the first found */
                draft_set_base(draft, at);
            return true;
        }
    }
    return false;
}

static bool take_field_sizes(struct fields *fields, struct draft *draft)
{
    unsigned address = take_byte(fields);
    unsigned length = take_byte(fields);
    draft_set_field_sizes(draft, address, length);
    return (address == 2 || address == 4 || address == 8) &&
           (length == 2 || length == 4 || length == 8);
}

/* Returns the address between the base and the end. */
static uint64_t take_bounds(struct fields *fields, struct superblock *superblock)
{
    superblock->stored_base = take_address(fields);
    uint64_t between = take_address(fields);
    superblock->end_at = fields->at;
    superblock->end = take_address(fields) - superblock->stored_base;
    return between;
}

static enum superblock_state read_old(struct fields *fields, struct draft *draft,
                                      struct superblock *superblock)
{
    take_skip(fields, 4);
    if (!take_field_sizes(fields, draft))
        return SUPERBLOCK_GARBLED;
    take_skip(fields, 1);
    superblock->symbol_capacity = 2 * (unsigned)take_number(fields, 2);
    superblock->group_capacity = 2 * (unsigned)take_number(fields, 2);
    superblock->flags_at = fields->at;
    superblock->flags = take_byte(fields);
    take_skip(fields, 3);
    if (superblock->version == 1)
        superblock->node_capacity = 2 * (take_number(fields, 4) & 0xffff);
    take_bounds(fields, superblock);
    uint64_t driver = take_address(fields);
    take_length(fields);
    superblock->root_at = fields->at;
    superblock->root = take_address(fields);
    bool cached = take_number(fields, 8) == CACHES_TABLE;
    struct fields scratch = take_part(fields, 16);
    superblock->root_tree = cached ? take_address(&scratch) : 0;
    superblock->root_heap = cached ? take_address(&scratch) : 0;
    if (driver == 0) /* no driver has its block there, so these are zeros */
        return SUPERBLOCK_GARBLED;
    return driver == ADDRESS_NONE ? SUPERBLOCK_READ : SUPERBLOCK_SPLIT;
}

static enum superblock_state read_extension(struct draft *draft, uint64_t address,
                                            struct superblock *superblock)
{
    struct object object;
    object_read(draft, address, &object);
    superblock->extension = address;
    const struct message *capacities = object_find(&object, MESSAGE_NODE_CAPACITIES);
    if (capacities != NULL) {
        struct fields body = capacities->body;
        take_skip(&body, 1);
        superblock->node_capacity = 2 * (unsigned)take_number(&body, 2);
        superblock->group_capacity = 2 * (unsigned)take_number(&body, 2);
        superblock->symbol_capacity = 2 * (unsigned)take_number(&body, 2);
    }
    const struct message *space = object_find(&object, MESSAGE_FILE_SPACE);
    if (space != NULL) {
        struct fields body = space->body;
        bool paged = take_byte(&body) == 1 && take_byte(&body) == STRATEGY_PAGED;
        take_skip(&body, 1 + draft_length_size(draft));
        uint64_t page_size = take_length(&body);
        superblock->page_size = paged && page_size <= GIB ? page_size : 0;
    }
    bool split = object_find(&object, MESSAGE_DRIVER) != NULL;
    object_clear(&object);
    return split ? SUPERBLOCK_SPLIT : SUPERBLOCK_READ;
}

static enum superblock_state read_new(struct fields *fields, struct draft *draft,
                                      struct superblock *superblock)
{
    if (!take_field_sizes(fields, draft))
        return SUPERBLOCK_GARBLED;
    superblock->flags_at = fields->at;
    superblock->flags = take_byte(fields);
    uint64_t extension = take_bounds(fields, superblock);
    superblock->root_at = fields->at;
    superblock->root = take_address(fields);
    take_skip(fields, CHECKSUM_SIZE);
    if (fields->bad)
        return SUPERBLOCK_CUT;
    superblock->bad_checksum = !checksum_follows(fields->bytes, fields->at - CHECKSUM_SIZE);
    return read_extension(draft, extension, superblock);
}

enum superblock_state superblock_read(struct draft *draft, struct superblock *superblock)
{
    *superblock = (struct superblock){.node_capacity = DEFAULT_NODE_CAPACITY,
                                      .group_capacity = DEFAULT_GROUP_CAPACITY,
                                      .symbol_capacity = DEFAULT_SYMBOL_CAPACITY};
    if (!find_signature(draft))
        return SUPERBLOCK_ABSENT;
    struct fields fields = fields_load(draft, 0, MIN(draft_stored_end(draft), LARGEST_SIZE));
    take_skip(&fields, SIGNATURE_SIZE);
    superblock->version = take_byte(&fields);
    enum superblock_state state = SUPERBLOCK_GARBLED;
    if (superblock->version < 2)
        state = read_old(&fields, draft, superblock);
    else if (superblock->version <= 3)
        state = read_new(&fields, draft, superblock);
    superblock->size = fields.at;
    /* Early libraries set both flags when they made a file, and never cleared them. */
    superblock->ancient_flags =
        superblock->version < 2 && superblock->flags == (FLAG_WRITER | FLAG_CONSISTENT);
    superblock->flags &= superblock->ancient_flags ? 0 : FLAG_WRITER | FLAG_SWMR_WRITER;
    fields_free(&fields);
    if (fields.bad)
        return SUPERBLOCK_CUT;
    if (state == SUPERBLOCK_READ &&
        (superblock->end >= ADDRESS_LIMIT || superblock->node_capacity == 0 ||
         superblock->group_capacity == 0 || superblock->symbol_capacity == 0))
        return SUPERBLOCK_GARBLED;
    return state;
}

unsigned superblock_infer_version(struct draft *draft)
{
    unsigned char bytes[LARGEST_SIZE];
    draft_read(draft, 0, bytes, sizeof bytes);
    /* After its version, a new superblock has the size of an address, and an old one has 0. */
    size_t address_size = bytes[SIGNATURE_SIZE + 1];
    if (address_size > 0) {
        bytes[SIGNATURE_SIZE] = 2;
        return checksum_follows(bytes, SIGNATURE_SIZE + 4 + 4 * MIN(address_size, 8)) ? 2 : 3;
    }
    /* The base address is followed by one that is always undefined. Version 1 has both later. */
    address_size = MIN(bytes[OLD_ADDRESS_SIZE_AT], 8);
    return bytes[OLD_BASE_AT + address_size] == 0xff ? 0 : 1;
}

void superblock_put_version(struct draft *draft, unsigned version)
{
    draft_set_number(draft, SIGNATURE_SIZE, version, 1);
}

void superblock_create(struct draft *draft, struct superblock *superblock)
{
    struct buffer bytes = {0};
    buffer_add(&bytes, HDF5_SIGNATURE "\2\10\10", SIGNATURE_SIZE + 4);
    put_number(&bytes, draft_base(draft), 8);
    put_number(&bytes, ADDRESS_NONE, 8);
    put_number(&bytes, draft_base(draft) + draft_stored_end(draft), 8);
    put_number(&bytes, ADDRESS_NONE, 8);
    put_checksum(&bytes);
    draft_write(draft, 0, bytes.items, bytes.count);
    vec_free(&bytes);
    superblock_read(draft, superblock);
}

void superblock_set_root(struct draft *draft, struct superblock *superblock, uint64_t root)
{
    superblock->root = root;
    draft_set_number(draft, superblock->root_at, root, draft_address_size(draft));
    if (superblock->version < 2) /* its copy of the symbol table no longer holds */
        draft_set_number(draft, superblock->root_at + draft_address_size(draft), 0, 4);
}

void superblock_forget_free_space(struct draft *draft, const struct superblock *superblock)
{
    if (superblock->version < 2 || superblock->extension == ADDRESS_NONE)
        return;
    struct object object;
    bool whole = object_read(draft, superblock->extension, &object);
    const struct message *space = whole ? object_find(&object, MESSAGE_FILE_SPACE) : NULL;
    if (space != NULL)
        object_remove(draft, &object, space);
    object_clear(&object);
}

void superblock_mark_closed(struct draft *draft, const struct superblock *superblock)
{
    draft_extend(draft, superblock->end);
    if (superblock->page_size > 0)
        draft_extend(draft,
                     divide_up(draft_end(draft), superblock->page_size) * superblock->page_size);
    draft_set_number(draft, superblock->flags_at, 0, 1);
    draft_set_number(draft, superblock->end_at, superblock->stored_base + draft_end(draft),
                     draft_address_size(draft));
    if (superblock->version >= 2)
        draft_set_checksum(draft, 0, superblock->size);
}
