/* A long list becomes a symbol table, in which libhdf5 finds a name quickly. A short one, or one
 * with links that a symbol table cannot hold, becomes link messages. */
#include "daemon/format/group_write.h"

#define SHORT_LIST 8
#define LONGEST_LINK 0xff00 /* a message's size has 16 bits */

/* A node, and the offset of the last name under it. */
struct child {
    uint64_t address, key;
};

struct children {
    struct child *items;
    size_t count, capacity;
};

static uint64_t append_and_free(struct draft *draft, struct buffer *bytes)
{
    uint64_t address = draft_append(draft, bytes);
    vec_free(bytes);
    return address;
}

/* Returns its offset in the heap's data. */
static size_t add_text(struct buffer *heap, const char *text, size_t size)
{
    size_t offset = heap->count;
    buffer_add(heap, text, size);
    put_zeros(heap, 8 - heap->count % 8);
    return offset;
}

/* Returns the nodes, and adds their names to the heap's data. */
static struct children write_symbols(struct draft *draft, unsigned capacity,
                                     const struct links *links, struct buffer *names)
{
    unsigned entry_size = draft_length_size(draft) + draft_address_size(draft) + 24;
    struct children nodes = {0};
    for (size_t first = 0; first < links->count; first += capacity) {
        size_t count = MIN(capacity, links->count - first), key = 0;
        struct buffer node = {0};
        buffer_add(&node, "SNOD\1", 6);
        put_number(&node, count, 2);
        for (const struct link *link = &links->items[first]; count-- > 0; link++) {
            key = add_text(names, link->name, strlen(link->name));
            bool soft = link->type == LINK_SOFT;
            put_number(&node, key, draft_length_size(draft));
            put_number(&node, soft ? ADDRESS_NONE : link->address, draft_address_size(draft));
            put_number(&node, soft ? CACHES_SOFT_LINK : 0, 8);
            put_number(&node, soft ? add_text(names, link->value.items, link->value.count) : 0, 8);
            put_zeros(&node, 8);
        }
        put_zeros(&node, 8 + (size_t)capacity * entry_size - node.count);
        vec_push(&nodes, (struct child){append_and_free(draft, &node), key});
    }
    return nodes;
}

/* Writes the nodes above `children`, and then those above them. Returns the root. */
static uint64_t write_tree(struct draft *draft, unsigned capacity, struct children children,
                           unsigned level)
{
    unsigned address_size = draft_address_size(draft), key_size = draft_length_size(draft);
    uint64_t size = 8 + 2 * address_size + key_size + capacity * (address_size + key_size);
    struct children nodes = {0};
    for (size_t first = 0; first < children.count; first += capacity) {
        size_t stop = MIN(first + capacity, children.count);
        uint64_t address = draft_end(draft);
        struct buffer node = {0};
        buffer_add(&node, (uint8_t[]){'T', 'R', 'E', 'E', 0, (uint8_t)level}, 6);
        put_number(&node, stop - first, 2);
        put_number(&node, first > 0 ? address - size : ADDRESS_NONE, address_size);
        put_number(&node, stop < children.count ? address + size : ADDRESS_NONE, address_size);
        put_number(&node, first > 0 ? children.items[first - 1].key : 0, key_size);
        for (size_t i = first; i < stop; i++) {
            put_number(&node, children.items[i].address, address_size);
            put_number(&node, children.items[i].key, key_size);
        }
        put_zeros(&node, size - node.count);
        draft_write(draft, address, node.items, node.count);
        vec_free(&node);
        vec_push(&nodes, (struct child){address, children.items[stop - 1].key});
    }
    vec_free(&children);
    if (nodes.count > 1)
        return write_tree(draft, capacity, nodes, level + 1);
    uint64_t root = nodes.count == 1 ? nodes.items[0].address : ADDRESS_NONE;
    vec_free(&nodes);
    return root;
}

static struct new_message write_table(struct draft *draft, const struct superblock *superblock,
                                      const struct links *links)
{
    struct buffer names = {0}, heap = {0}, body = {0};
    put_zeros(&names, 8);
    struct children nodes = write_symbols(draft, superblock->symbol_capacity, links, &names);
    buffer_add(&heap, "HEAP\0\0\0", 8);
    put_number(&heap, names.count, draft_length_size(draft));
    put_number(&heap, NO_FREE_BLOCK, draft_length_size(draft));
    put_number(&heap, append_and_free(draft, &names), draft_address_size(draft));
    put_zeros(&heap, 32 - heap.count);
    put_number(&body, write_tree(draft, superblock->group_capacity, nodes, 0),
               draft_address_size(draft));
    put_number(&body, append_and_free(draft, &heap), draft_address_size(draft));
    return (struct new_message){MESSAGE_SYMBOL_TABLE, 0, body};
}

static struct new_message encode_link(const struct draft *draft, const struct link *link)
{
    struct buffer body = {0};
    /* It has a type, and two bytes for the size of its name. */
    buffer_add(&body, (uint8_t[]){1, 9, (uint8_t)link->type}, 3);
    put_number(&body, strlen(link->name), 2);
    buffer_add(&body, link->name, strlen(link->name));
    if (link->type == LINK_HARD)
        put_number(&body, link->address, draft_address_size(draft));
    else
        put_number(&body, link->value.count, 2);
    if (link->value.count > 0)
        buffer_add(&body, link->value.items, link->value.count);
    return (struct new_message){MESSAGE_LINK, 0, body};
}

/* A link info message that names no heap, and a group info message with the defaults. */
static struct new_message encode_info(const struct draft *draft, unsigned type)
{
    struct buffer body = {0};
    put_zeros(&body, 2);
    for (int i = 0; i < 2 && type == MESSAGE_LINK_INFO; i++)
        put_number(&body, ADDRESS_NONE, draft_address_size(draft));
    return (struct new_message){type, 0, body};
}

static bool suits_table(const struct links *links)
{
    bool suits = links->count > SHORT_LIST;
    vec_foreach (link, links)
        suits |= strlen(link->name) > LONGEST_LINK;
    vec_foreach (link, links)
        suits &= link->type == LINK_HARD || link->type == LINK_SOFT;
    return suits;
}

uint64_t group_create(struct draft *draft, uint64_t links)
{
    struct new_message info = encode_info(draft, MESSAGE_LINK_INFO);
    uint64_t address = object_create(draft, links, &info, 1);
    vec_free(&info.body);
    return address;
}

void group_write(struct draft *draft, const struct superblock *superblock, uint64_t address,
                 const struct links *links)
{
    VEC(struct new_message) messages = {0};
    if (suits_table(links)) {
        vec_push(&messages, write_table(draft, superblock, links));
    } else {
        vec_push(&messages, encode_info(draft, MESSAGE_LINK_INFO));
        vec_push(&messages, encode_info(draft, MESSAGE_GROUP_INFO));
        vec_foreach (link, links)
            if (strlen(link->name) + link->value.count <= LONGEST_LINK)
                vec_push(&messages, encode_link(draft, link));
    }
    struct object header;
    object_read_changed(draft, address, &header);
    const struct message *old = object_find(&header, MESSAGE_LINK_INFO);
    old = old != NULL ? old : object_find(&header, MESSAGE_SYMBOL_TABLE);
    vec_foreach (message, &header.messages)
        if (message->type == MESSAGE_LINK || message->type == MESSAGE_GROUP_INFO)
            object_remove(draft, &header, message);
    if (old != NULL)
        object_replace(draft, &header, old, messages.items, messages.count);
    object_clear(&header);
    vec_foreach (message, &messages)
        vec_free(&message->body);
    vec_free(&messages);
}
