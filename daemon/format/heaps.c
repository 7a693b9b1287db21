#include "daemon/format/heaps.h"

#define HEAPS_CACHED 1021
#define CACHED_BYTES_LIMIT (16 * MIB)
#define WINDOW_SIZE (64 * KIB)
#define LARGEST_HEAD_SIZE 16
#define FREE_SPACE 0 /* the number of the object that stands for it */

struct collection {
    uint64_t address;
    VEC(struct range) objects; /* by number, and zeroed where there is none */
};

struct heaps {
    struct draft *draft;
    uint64_t allowance;
    struct ranges space;
    struct collection *cache[HEAPS_CACHED];
    uint64_t cached_bytes;
};

/* Moves through a collection from its start to its end, reading each byte. */
struct window {
    struct draft *draft;
    struct range space;
    uint64_t start, stop;
    uint8_t bytes[WINDOW_SIZE];
};

static void window_reach(struct window *window, uint64_t address, uint64_t size)
{
    while (window->stop < address + size) {
        window->start = MIN(window->stop, address);
        window->stop = MIN(window->start + WINDOW_SIZE, window->space.stop);
        int failure = draft_read_data(window->draft, window->start, window->bytes,
                                      window->stop - window->start);
        draft_note_read_error(window->draft, failure);
    }
}

/* A collection and each of its objects start with this much, padded to 8 bytes. */
static uint64_t head_size(const struct draft *draft)
{
    return divide_up(8 + draft_length_size(draft), 8) * 8;
}

/* Returns where the objects stop making sense, or ADDRESS_NONE if they fill the space. */
static uint64_t read_objects(struct window *window, struct collection *collection)
{
    uint64_t head = head_size(window->draft), stop = window->space.stop;
    for (uint64_t at = window->space.start + head; stop - at >= head;) {
        window_reach(window, at, head);
        struct fields fields = {
            .draft = window->draft, .bytes = window->bytes + (at - window->start), .size = head};
        uint64_t number = take_number(&fields, 2);
        take_skip(&fields, 6);
        uint64_t size = take_length(&fields);
        uint64_t taken = number == FREE_SPACE ? size : head + divide_up(size, 8) * 8;
        if (size > stop - at || taken > stop - at || taken < head)
            return at;
        while (collection->objects.count <= number)
            vec_push(&collection->objects, (struct range){0});
        if (number != FREE_SPACE)
            collection->objects.items[number] = (struct range){at + head, at + head + size};
        at += taken;
    }
    window_reach(window, stop, 0);
    return ADDRESS_NONE;
}

/* libhdf5 reads no object of a damaged collection, so that is given as an empty one. NULL if it is
 * larger than the allowance. */
static struct collection *read_collection(struct heaps *heaps, uint64_t address)
{
    struct draft *draft = heaps->draft;
    struct fields head = fields_load(draft, address, head_size(draft));
    bool found = take_signature(&head, "GCOL\x01");
    take_skip(&head, 3);
    uint64_t size = take_length(&head);
    fields_free(&head);
    found = found && size >= head_size(draft) && draft_holds(draft, address, size);
    if (found && size > heaps->allowance)
        return NULL;

    struct collection *collection = memory_zeroed(sizeof *collection);
    collection->address = address;
    uint64_t damage = address;
    if (found) {
        heaps->allowance -= size;
        struct window window = {draft, {address, address + size}, address, address, {0}};
        ranges_add(&heaps->space, window.space);
        damage = read_objects(&window, collection);
    }
    if (damage != ADDRESS_NONE) {
        vec_free(&collection->objects);
        draft_note_damage(draft, damage, LARGEST_HEAD_SIZE);
    }
    return collection;
}

static uint64_t cached_size(const struct collection *collection)
{
    return collection->objects.capacity * sizeof(struct range);
}

static void evict(struct heaps *heaps, size_t slot)
{
    struct collection *collection = heaps->cache[slot];
    if (collection == NULL)
        return;
    heaps->cached_bytes -= cached_size(collection);
    vec_free(&collection->objects);
    free(collection);
    heaps->cache[slot] = NULL;
}

static void evict_all(struct heaps *heaps)
{
    for (size_t slot = 0; slot < HEAPS_CACHED; slot++)
        evict(heaps, slot);
}

static enum value_state find_object(struct heaps *heaps, uint64_t address, uint64_t number,
                                    struct range *object)
{
    size_t slot = address % HEAPS_CACHED;
    struct collection *collection = heaps->cache[slot];
    if (collection == NULL || collection->address != address) {
        if (heaps->allowance == 0)
            return VALUE_UNREAD;
        collection = read_collection(heaps, address);
        if (collection == NULL) {
            heaps->allowance = 0;
            return VALUE_UNREAD;
        }
        if (heaps->cached_bytes > CACHED_BYTES_LIMIT)
            evict_all(heaps);
        evict(heaps, slot);
        heaps->cache[slot] = collection;
        heaps->cached_bytes += cached_size(collection);
    }
    if (number >= collection->objects.count || collection->objects.items[number].start == 0)
        return VALUE_DAMAGED;
    *object = collection->objects.items[number];
    return VALUE_SOUND;
}

static enum value_state check_each(struct heaps *heaps, const struct datatype *type,
                                   const uint8_t *elements, uint64_t count)
{
    enum value_state worst = VALUE_SOUND;
    for (uint64_t i = 0; i < count && worst == VALUE_SOUND; i++)
        worst = heaps_check(heaps, type, elements + i * type->size);
    return worst;
}

/* Follows the elements of a sequence, which themselves point into heaps. */
static enum value_state check_inner(struct heaps *heaps, const struct datatype *type,
                                    struct range object)
{
    uint64_t size = range_size(object);
    if (size > heaps->allowance)
        return VALUE_UNREAD;
    heaps->allowance -= size;
    uint8_t *elements = memory_resize(NULL, size + 1);
    draft_read(heaps->draft, object.start, elements, size);
    enum value_state state = check_each(heaps, type, elements, size / type->size);
    free(elements);
    return state;
}

static enum value_state check_pointer(struct heaps *heaps, const struct datatype *type,
                                      const uint8_t *element)
{
    struct fields fields = {.draft = heaps->draft, .bytes = (uint8_t *)element, .size = type->size};
    uint64_t length = type->kind == DATATYPE_SEQUENCE ? take_number(&fields, 4) : 0;
    uint64_t address = take_address(&fields), number = take_number(&fields, 4);
    if (address == 0 || (address == ADDRESS_NONE && length == 0))
        return VALUE_SOUND; /* it was never given a value */
    struct range object;
    enum value_state state = find_object(heaps, address, number, &object);
    if (state != VALUE_SOUND || type->kind == DATATYPE_REGION)
        return state;
    const struct datatype *inner = &type->parts.items[0];
    if (range_size(object) != length * inner->size)
        return VALUE_DAMAGED;
    return inner->kind == DATATYPE_PLAIN ? VALUE_SOUND : check_inner(heaps, inner, object);
}

enum value_state heaps_check(struct heaps *heaps, const struct datatype *type,
                             const uint8_t *element)
{
    if (type->kind == DATATYPE_SEQUENCE || type->kind == DATATYPE_REGION)
        return check_pointer(heaps, type, element);
    enum value_state worst = VALUE_SOUND;
    vec_foreach (part, &type->parts) {
        enum value_state state = check_each(heaps, part, element + part->offset, part->count);
        worst = MAX(worst, state);
    }
    return worst;
}

void heaps_free(struct heaps *heaps)
{
    evict_all(heaps);
    vec_free(&heaps->space);
    free(heaps);
}

struct heaps *heaps_new(struct draft *draft)
{
    return memory_copy(&(struct heaps){.draft = draft}, sizeof(struct heaps));
}

void heaps_set_allowance(struct heaps *heaps, uint64_t bytes)
{
    heaps->allowance = bytes;
}

uint64_t heaps_allowance(const struct heaps *heaps)
{
    return heaps->allowance;
}

const struct ranges *heaps_space(const struct heaps *heaps)
{
    return &heaps->space;
}
