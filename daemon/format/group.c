#include "daemon/format/group.h"

#include "base/endian.h"

#define LEVEL_LIMIT 16
#define SCRATCH_SIZE 16
#define SMALLEST_HEAP_BLOCK 512
#define LARGEST_HEAP_BLOCK (64 * KIB)
#define NAME_NODE_SIZE 512
/* A name's hash, and a heap ID: a zero, the link's offset and its size. */
#define NAME_RECORD_SIZE 11

enum link_flag {
    LINK_NAME_WIDTH = 3,
    LINK_HAS_ORDER = 4,
    LINK_HAS_TYPE = 8,
    LINK_HAS_CHARSET = 16,
    LINK_FLAGS = 31,
};

static bool is_name(const uint8_t *bytes, size_t size)
{
    return size > 0 && memchr(bytes, '/', size) == NULL && memchr(bytes, 0, size) == NULL;
}

/* Texts in a local heap start at multiples of 8, and are padded with zeros. */
static char *text_at(const struct fields *heap, uint64_t offset)
{
    if (heap->bad || offset == 0 || offset % 8 != 0 || offset >= heap->size ||
        heap->bytes[offset - 1] != 0)
        return NULL;
    const char *text = (const char *)heap->bytes + offset;
    size_t size = strnlen(text, heap->size - offset);
    return size > 0 && size < heap->size - offset ? memory_string(text) : NULL;
}

/* What lies in free blocks must not pass for names. */
static bool clear_free_blocks(struct fields *heap, uint64_t offset)
{
    while (offset != NO_FREE_BLOCK && offset != ADDRESS_NONE) {
        struct fields block = *heap;
        take_skip(&block, offset);
        uint64_t next = take_length(&block), size = take_length(&block);
        if (block.bad || size < block.at - offset || size > heap->size - offset)
            return false;
        memset(heap->bytes + offset, 0, size);
        offset = next;
    }
    return true;
}

static void read_names(struct draft *draft, uint64_t address, struct group *group)
{
    uint64_t head_size = 8 + 2 * draft_length_size(draft) + draft_address_size(draft);
    struct fields head = fields_load(draft, address, head_size);
    bool found = take_signature(&head, "HEAP");
    head.bad |= !found;
    take_skip(&head, 4);
    uint64_t size = take_length(&head), first_free = take_length(&head);
    uint64_t data = take_address(&head);
    fields_free(&head);
    struct fields *names = &group->names;
    *names = fields_load(draft, data, size);
    /* A heap that has moved may have left its place to anything. */
    if (head.bad || names->bad || size < 8 || load64(names->bytes) != 0 ||
        !clear_free_blocks(names, first_free)) {
        names->bad = group->damaged = true;
        draft_note_damage(draft, head.bad ? address : data, head.bad ? head_size : size);
        return;
    }
    for (uint64_t offset = 8; offset < size; offset += 8)
        group->name_count += names->bytes[offset - 1] == 0 && names->bytes[offset] != 0;
    ranges_add(&group->space, (struct range){address, address + head_size});
    ranges_add(&group->space, (struct range){data, data + size});
}

static struct link take_entry(struct fields *node, const struct fields *names)
{
    struct link link = {.name_offset = take_length(node)};
    link.address = take_address(node);
    uint64_t cache = take_number(node, 8);
    struct fields scratch = take_part(node, SCRATCH_SIZE);
    link.name = text_at(names, link.name_offset);
    if (link.name != NULL && strchr(link.name, '/') != NULL) {
        free(link.name);
        link.name = NULL;
    }
    if (cache == CACHES_TABLE) {
        link.cached.tree = take_address(&scratch);
        link.cached.heap = take_address(&scratch);
    } else if (cache == CACHES_SOFT_LINK) {
        char *target = text_at(names, take_number(&scratch, 4));
        link.type = LINK_SOFT;
        if (target != NULL)
            buffer_add(&link.value, target, MIN(strlen(target), UINT16_MAX));
        free(target);
    }
    node->bad |= cache > CACHES_SOFT_LINK || link.address == 0 ||
                 (link.type == LINK_SOFT && link.value.count == 0 && !names->bad);
    return link;
}

/* Loads the part of a node that its count says is in use, and takes its head. */
static struct fields load_node(struct draft *draft, uint64_t address, const char *signature,
                               uint64_t fixed_size, uint64_t entry_size, struct ranges *space)
{
    uint8_t head[8];
    draft_progress(draft);
    draft_read(draft, address, head, sizeof head);
    uint64_t size = sizeof head + fixed_size + (load32(head + 4) >> 16) * entry_size;
    struct fields node = {.draft = draft, .bad = true};
    if (memcmp(head, signature, 5) == 0 && draft_holds(draft, address, size) &&
        !ranges_touch(space, (struct range){address, address + size})) {
        node = fields_load(draft, address, size);
        ranges_add(space, (struct range){address, address + size});
    } else {
        draft_note_damage(draft, address, sizeof head);
    }
    take_skip(&node, 5);
    return node;
}

bool group_read_node(struct draft *draft, const struct group *group, uint64_t address,
                     struct links *links, struct ranges *space)
{
    uint64_t entry_size = draft_length_size(draft) + draft_address_size(draft) + 8 + SCRATCH_SIZE;
    struct fields node = load_node(draft, address, "SNOD\1", 0, entry_size, space);
    take_skip(&node, 1);
    size_t first = links->count;
    const char *previous = "";
    for (uint64_t count = take_number(&node, 2); count > 0 && !node.bad; count--) {
        struct link link = take_entry(&node, &group->names);
        if (link.name != NULL) {
            node.bad |= strcmp(previous, link.name) >= 0;
            previous = link.name;
        }
        vec_push(links, link);
    }
    while (node.bad && links->count > first)
        link_free(&links->items[--links->count]);
    fields_free(&node);
    return !node.bad;
}

/* The key after a child is the last name in it. Where it is not, the child has split since. */
static void visit(struct draft *draft, struct group *group, uint64_t address, unsigned above)
{
    unsigned address_size = draft_address_size(draft), key_size = draft_length_size(draft);
    struct fields node = load_node(draft, address, "TREE\0", 2 * address_size + key_size,
                                   address_size + key_size, &group->space);
    unsigned level = take_byte(&node);
    uint64_t count = take_number(&node, 2);
    take_skip(&node, 2 * address_size + key_size);
    node.bad |= level >= above;
    for (; count > 0 && !node.bad; count--) {
        uint64_t child = take_address(&node), key = take_length(&node);
        const struct links *links = &group->links;
        size_t before = links->count;
        if (level > 0)
            visit(draft, group, child, level);
        else if (!group_read_node(draft, group, child, &group->links, &group->space))
            group->damaged = true;
        group->lost_nodes |=
            links->count > before && links->items[links->count - 1].name_offset != key;
    }
    group->lost_nodes |= node.bad;
    fields_free(&node);
}

void group_read_table(struct draft *draft, struct symbol_table table, struct group *group)
{
    read_names(draft, table.heap, group);
    visit(draft, group, table.tree, LEVEL_LIMIT);
    const char *previous = "";
    vec_foreach (link, &group->links) {
        group->damaged |= link->name == NULL || strcmp(previous, link->name) >= 0;
        previous = link->name != NULL ? link->name : previous;
    }
    group->damaged |= group->lost_nodes;
}

/* Takes a link message. Call link_free if it succeeds. */
static bool take_link(struct fields *body, struct link *link)
{
    unsigned version = take_byte(body), flags = take_byte(body);
    if (version != 1 || flags > LINK_FLAGS)
        return false;
    *link = (struct link){.type = flags & LINK_HAS_TYPE ? take_byte(body) : LINK_HARD};
    take_skip(body, (flags & LINK_HAS_ORDER ? 8U : 0U) + (flags & LINK_HAS_CHARSET ? 1U : 0U));
    struct fields name = take_part(body, take_number(body, 1U << (flags & LINK_NAME_WIDTH)));
    struct fields value = {0};
    if (link->type == LINK_HARD)
        link->address = take_address(body);
    else
        value = take_part(body, take_number(body, 2));
    if (body->bad || !is_name(name.bytes, name.size))
        return false;
    link->name = memcpy(memory_zeroed(name.size + 1), name.bytes, name.size);
    if (value.size > 0)
        buffer_add(&link->value, value.bytes, value.size);
    return true;
}

struct map group_read_name_records(struct draft *draft, const struct survivors *survivors)
{
    static char present;
    struct map records = {0};
    vec_foreach (survivor, &survivors->all) {
        if (survivor->kind != SURVIVOR_NAME_NODE)
            continue;
        uint8_t node[NAME_NODE_SIZE];
        draft_progress(draft);
        draft_read(draft, survivor->address, node, sizeof node);
        /* What follows the last record matches no link, so the count is not needed. */
        for (size_t at = 6; at + NAME_RECORD_SIZE <= sizeof node; at += NAME_RECORD_SIZE)
            if (map_get(&records, node + at, NAME_RECORD_SIZE) == NULL)
                map_add(&records, node + at, NAME_RECORD_SIZE, &present);
    }
    return records;
}

/* The block's size is the one at which its checksum, which lies in its head, is right. */
static struct fields load_heap_block(struct draft *draft, uint64_t address)
{
    size_t checksum_at = 9 + draft_address_size(draft);
    for (uint64_t size = SMALLEST_HEAP_BLOCK; size <= LARGEST_HEAP_BLOCK; size *= 2) {
        struct fields block = fields_load(draft, address, size);
        if (block.bad)
            break;
        block.bytes = memory_resize(block.bytes, size + CHECKSUM_SIZE);
        store32(block.bytes + size, load32(block.bytes + checksum_at));
        store32(block.bytes + checksum_at, 0);
        block.at = checksum_at + CHECKSUM_SIZE;
        if (checksum_follows(block.bytes, size))
            return block;
        fields_free(&block);
    }
    return (struct fields){.draft = draft, .bad = true};
}

/* A link that was deleted stays in its block, so those that no index has go to `unvouched`. */
static void read_heap_block(struct draft *draft, const struct survivor *survivor,
                            const struct map *records, struct group *group, struct links *unvouched)
{
    draft_progress(draft);
    struct fields block = load_heap_block(draft, survivor->address);
    ranges_add(&group->space, (struct range){survivor->address, survivor->address + block.size});
    while (block.at < block.size) {
        struct fields message = block;
        struct link link;
        if (!take_link(&message, &link)) {
            block.at++;
            continue;
        }
        uint8_t record[NAME_RECORD_SIZE + 2] = {0};
        store32(record, checksum_of((const uint8_t *)link.name, strlen(link.name)));
        store32(record + 5, (uint32_t)(survivor->number + block.at));
        store32(record + 9, (uint32_t)(message.at - block.at));
        bool vouched = map_get(records, record, NAME_RECORD_SIZE) != NULL;
        struct links *list = vouched ? &group->links : unvouched;
        vec_push(list, link);
        block.at = vouched ? message.at : block.at + 1;
    }
    fields_free(&block);
}

/* How many records a version 2 B-tree has, or UINT64_MAX if its header is damaged. */
static uint64_t count_records(struct draft *draft, uint64_t address)
{
    uint64_t before = 18 + draft_address_size(draft);
    struct fields header =
        fields_load_checked(draft, address, before + draft_length_size(draft) + CHECKSUM_SIZE);
    take_skip(&header, before);
    uint64_t count = take_length(&header);
    fields_free(&header);
    return header.bad ? UINT64_MAX : count;
}

static void read_heap(struct fields info, struct draft *draft, const struct survivors *survivors,
                      const struct map *records, struct group *group)
{
    take_byte(&info);
    take_skip(&info, take_byte(&info) & 1 ? 8 : 0); /* the highest creation order */
    uint64_t heap = take_address(&info), index = take_address(&info);
    if (heap == ADDRESS_NONE)
        return;
    group->in_heap = true;
    struct survivor_list blocks = survivors_owned_by(survivors, heap);
    struct links unvouched = {0};
    vec_foreach (block, &blocks)
        if (block->kind == SURVIVOR_HEAP_BLOCK)
            read_heap_block(draft, block, records, group, &unvouched);
    uint64_t count = count_records(draft, index);
    group->damaged |= group->links.count != count;
    /* If they just make up the count, it was their index that was lost. */
    if (group->links.count + unvouched.count == count)
        while (unvouched.count > 0)
            vec_push(&group->links, unvouched.items[--unvouched.count]);
    links_free(&unvouched);
    /* A record of another group may have vouched for a deleted link, and nothing tells which. */
    if (group->links.count > count)
        links_free(&group->links);
}

bool object_is_group(const struct object *object)
{
    return object_find(object, MESSAGE_SYMBOL_TABLE) || object_find(object, MESSAGE_LINK_INFO);
}

void group_read(struct draft *draft, const struct object *header, const struct survivors *survivors,
                const struct map *records, struct group *group)
{
    const struct message *table = object_find(header, MESSAGE_SYMBOL_TABLE);
    const struct message *info = object_find(header, MESSAGE_LINK_INFO);
    if (info == NULL && table != NULL) {
        struct fields body = table->body;
        uint64_t tree = take_address(&body);
        group_read_table(draft, (struct symbol_table){tree, take_address(&body)}, group);
        return;
    }
    if (info != NULL)
        read_heap(info->body, draft, survivors, records, group);
    vec_foreach (message, &header->messages) {
        struct fields body = message->body;
        struct link link;
        if (message->type != MESSAGE_LINK)
            continue;
        if (take_link(&body, &link))
            vec_push(&group->links, link);
        else
            group->damaged = true;
    }
}

static int compare_names(const void *left, const void *right)
{
    const struct link *a = left, *b = right;
    return strcmp(a->name != NULL ? a->name : "", b->name != NULL ? b->name : "");
}

void links_sort(struct links *links)
{
    if (links->count > 0)
        qsort(links->items, links->count, sizeof *links->items, compare_names);
}

void link_free(struct link *link)
{
    free(link->name);
    vec_free(&link->value);
}

void links_free(struct links *links)
{
    vec_foreach (link, links)
        link_free(link);
    vec_free(links);
}

void group_free(struct group *group)
{
    links_free(&group->links);
    vec_free(&group->space);
    fields_free(&group->names);
}
