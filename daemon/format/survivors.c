#include "daemon/format/survivors.h"

#include "base/endian.h"
#include "daemon/format/fields.h"

#define LAST_MESSAGE_TYPE 0x18
#define LARGEST_FIRST_BLOCK 0xffff
#define SMALL_STRUCTURE 1100
#define LARGEST_MEASURED (9 * KIB)

static const struct {
    const char *signature;
    unsigned size; /* with its version and its type, where those are fixed */
    enum survivor_kind kind;
} signatures[] = {
    {"\x89HDF\r\n\x1a\n", 8, SURVIVOR_FILE},
    {"OHDR\2", 5, SURVIVOR_HEADER},
    {"TREE\1", 5, SURVIVOR_TILE_NODE},
    {"SNOD\1\0", 6, SURVIVOR_SYMBOL_NODE},
    {"GCOL\1\0\0\0", 8, SURVIVOR_GLOBAL_HEAP},
    {"FHDB\0", 5, SURVIVOR_HEAP_BLOCK},
    {"BTLF\0\5", 6, SURVIVOR_NAME_NODE},
    {"BTIN\0\5", 6, SURVIVOR_NAME_NODE},
    {"EAIB\0", 5, SURVIVOR_INDEX_BLOCK},
    {"FADB\0", 5, SURVIVOR_INDEX_BLOCK},
    {"EASB\0", 5, SURVIVOR_SECONDARY_BLOCK},
    {"EADB\0", 5, SURVIVOR_DATA_BLOCK},
    {"EAHD\0", 5, SURVIVOR_OTHER},
    {"FAHD\0", 5, SURVIVOR_OTHER},
    {"BTHD\0", 5, SURVIVOR_OTHER},
    {"BTIN\0", 5, SURVIVOR_OTHER},
    {"BTLF\0", 5, SURVIVOR_OTHER},
    {"FRHP\0", 5, SURVIVOR_OTHER},
    {"FHIB\0", 5, SURVIVOR_OTHER},
    {"FSHD\0", 5, SURVIVOR_OTHER},
    {"FSSE\0", 5, SURVIVOR_OTHER},
    {"OCHK", 4, SURVIVOR_OTHER},
};

/* A version 1 object header has no signature, but its prefix and first message are regular. */
static bool starts_old_header(const uint8_t *bytes)
{
    uint32_t messages = load32(bytes) >> 16, links = load32(bytes + 4), size = load32(bytes + 8);
    uint32_t type = load32(bytes + 16) & 0xffff, first_size = load32(bytes + 16) >> 16;
    return bytes[0] == 1 && bytes[1] == 0 && messages > 0 && links > 0 && size % 8 == 0 &&
           size <= LARGEST_FIRST_BLOCK && load32(bytes + 12) == 0 && type <= LAST_MESSAGE_TYPE &&
           first_size > 0 && first_size % 8 == 0 && first_size < size &&
           load32(bytes + 20) >> 8 == 0;
}

static uint64_t take_file_size(struct fields *head)
{
    unsigned version = take_byte(head);
    take_skip(head, version < 2 ? 15 + 4 * version : 3);
    uint64_t base = take_address(head);
    take_address(head);
    uint64_t size = take_address(head) - base;
    return size < ADDRESS_LIMIT ? size : 0;
}

static void take_details(struct fields *head, struct survivor *survivor)
{
    switch (survivor->kind) {
    case SURVIVOR_FILE:
        survivor->number = take_file_size(head);
        break;
    case SURVIVOR_GLOBAL_HEAP:
        survivor->number = take_length(head);
        break;
    case SURVIVOR_SYMBOL_NODE: /* its first member */
        take_skip(head, 2 + draft_length_size(head->draft));
        survivor->names = take_address(head);
        break;
    case SURVIVOR_TILE_NODE: { /* one of its siblings */
        unsigned level = take_byte(head);
        take_skip(head, 2);
        uint64_t left = take_address(head), right = take_address(head);
        survivor->names = MIN(left, right);
        if (level == 0 && survivor->names != ADDRESS_NONE)
            survivor->kind = SURVIVOR_TILE_LEAF;
        break;
    }
    case SURVIVOR_INDEX_BLOCK:
    case SURVIVOR_SECONDARY_BLOCK:
    case SURVIVOR_DATA_BLOCK:
    case SURVIVOR_HEAP_BLOCK:
        take_skip(head, survivor->kind != SURVIVOR_HEAP_BLOCK);
        survivor->names = take_address(head);
        survivor->number = take_number(head, 4);
        break;
    default:
        break;
    }
}

static void recognize(const struct draft *draft, const uint8_t *bytes, uint64_t address,
                      struct survivor_list *list)
{
    struct survivor survivor = {address, ADDRESS_NONE, 0, SURVIVOR_HEADER};
    if (bytes[0] == 1) {
        if (starts_old_header(bytes))
            vec_push(list, survivor);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (load32(bytes) != load32(signatures[i].signature) ||
            memcmp(bytes, signatures[i].signature, signatures[i].size) != 0)
            continue;
        struct fields head = {draft, (uint8_t *)bytes, SURVIVOR_HEAD_SIZE, signatures[i].size, 0};
        survivor.kind = signatures[i].kind;
        take_details(&head, &survivor);
        vec_push(list, survivor);
        return;
    }
}

typedef uint8_t lanes __attribute__((vector_size(16)));

static lanes lanes_at(const uint8_t *bytes)
{
    lanes loaded;
    memcpy(&loaded, bytes, sizeof loaded);
    return loaded;
}

static bool any_lane(lanes marks)
{
    uint64_t halves[2];
    memcpy(halves, &marks, sizeof halves);
    return (halves[0] | halves[1]) != 0;
}

/* These test sixteen places at once, which is what keeps a scan at the disk's speed. A signature
 * is capitals and then a small number. */
static lanes find_signatures(const uint8_t *at)
{
    lanes capitals =
        (lanes_at(at + 1) ^ 0x40) | (lanes_at(at + 2) ^ 0x40) | (lanes_at(at + 3) ^ 0x40);
    return (lanes)(((capitals | lanes_at(at + 4)) & 0xe0) == 0);
}

static lanes find_old_headers(const uint8_t *at)
{
    lanes no_messages = (lanes)((lanes_at(at + 2) | lanes_at(at + 3)) == 0);
    return (lanes)(((lanes_at(at) ^ 1) | lanes_at(at + 1) | lanes_at(at + 7) | lanes_at(at + 12) |
                    (lanes_at(at + 8) & 7) | no_messages) == 0);
}

/* A version 1 header has zeros in its bytes 12 to 15, so one of these pairs is zero wherever it
 * starts. Most data has few such pairs, and is spared the longer test. */
static lanes find_zero_pairs(const uint8_t *at)
{
    typedef uint16_t pairs __attribute__((vector_size(sizeof(lanes))));
    return (lanes)((pairs)lanes_at(at + 13) == 0);
}

#define STRIDE (4 * sizeof(lanes))
#define PREFETCH_DISTANCE 2048 /* the disk has put the bytes in memory, and in no cache */
#define IN_STRIDE(find, at) any_lane(find(at) | find((at) + 16) | find((at) + 32) | find((at) + 48))

void survivors_search(const struct draft *draft, const uint8_t *bytes, size_t size,
                      uint64_t address, struct survivor_list *list)
{
    for (size_t start = 0; start < size; start += STRIDE) {
        const uint8_t *stride = bytes + start;
        __builtin_prefetch(bytes + MIN(start + PREFETCH_DISTANCE, size));
        if (!IN_STRIDE(find_signatures, stride) &&
            !(IN_STRIDE(find_zero_pairs, stride) && IN_STRIDE(find_old_headers, stride)))
            continue;
        for (size_t at = start; at < start + STRIDE; at += sizeof(lanes)) {
            lanes leads = find_signatures(bytes + at) | find_old_headers(bytes + at);
            for (size_t i = 0; any_lane(leads) && i < sizeof(lanes) && at + i < size; i++)
                if (leads[i] != 0)
                    recognize(draft, bytes + at + i, address + at + i, list);
        }
    }
}

static int compare_numbers(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_addresses(const void *left, const void *right)
{
    const struct survivor *a = left, *b = right;
    return compare_numbers(a->address, b->address);
}

static int compare_owners(const void *left, const void *right)
{
    const struct survivor *a = left, *b = right;
    if (a->names != b->names)
        return compare_numbers(a->names, b->names);
    return a->kind != b->kind ? compare_numbers(a->kind, b->kind) : compare_addresses(a, b);
}

static bool is_block(enum survivor_kind kind)
{
    return kind == SURVIVOR_HEAP_BLOCK || kind == SURVIVOR_INDEX_BLOCK ||
           kind == SURVIVOR_SECONDARY_BLOCK || kind == SURVIVOR_DATA_BLOCK;
}

void survivors_arrange(struct survivors *survivors, uint64_t shift, const struct ranges *excluded)
{
    struct survivor_list *all = &survivors->all, *blocks = &survivors->blocks;
    if (all->count > 0)
        qsort(all->items, all->count, sizeof *all->items, compare_addresses);
    size_t kept = 0;
    uint64_t from = shift;
    blocks->count = 0;
    vec_foreach (survivor, all) {
        if (survivor->address < from || ranges_contain(excluded, survivor->address - shift))
            continue;
        if (survivor->kind == SURVIVOR_FILE)
            from = survivor->address + survivor->number;
        survivor->address -= shift;
        all->items[kept++] = *survivor;
        if (is_block(survivor->kind))
            vec_push(blocks, *survivor);
    }
    all->count = kept;
    if (blocks->count > 0)
        qsort(blocks->items, blocks->count, sizeof *blocks->items, compare_owners);
}

void survivors_free(struct survivors *survivors)
{
    vec_free(&survivors->all);
    vec_free(&survivors->blocks);
}

/* The position of the first that does not come before `key`, in a list that `compare` has sorted.
 */
static size_t seek(const struct survivor_list *list, struct survivor key,
                   int (*compare)(const void *, const void *))
{
    size_t first = 0;
    for (size_t high = list->count; first < high;) {
        size_t middle = first + (high - first) / 2;
        if (compare(&list->items[middle], &key) < 0)
            first = middle + 1;
        else
            high = middle;
    }
    return first;
}

/* The first that starts within `space`, or NULL. */
static const struct survivor *find_within(const struct survivors *survivors, struct range space)
{
    const struct survivor_list *all = &survivors->all;
    size_t first = seek(all, (struct survivor){.address = space.start}, compare_addresses);
    return first < all->count && all->items[first].address < space.stop ? &all->items[first] : NULL;
}

const struct survivor *survivors_at(const struct survivors *survivors, uint64_t address)
{
    return find_within(survivors, (struct range){address, address + 1});
}

bool survivors_touch(const struct survivors *survivors, struct range space)
{
    return find_within(survivors, space) != NULL;
}

struct survivor_list survivors_owned_by(const struct survivors *survivors, uint64_t owner)
{
    if (survivors == NULL || survivors->blocks.count == 0)
        return (struct survivor_list){0};
    const struct survivor_list *blocks = &survivors->blocks;
    size_t first = seek(blocks, (struct survivor){.names = owner}, compare_owners);
    size_t stop = first;
    while (stop < blocks->count && blocks->items[stop].names == owner)
        stop++;
    return (struct survivor_list){blocks->items + first, stop - first, 0};
}

/* Only data blocks of arrays are large, and those have a head and a power of two of addresses. */
uint64_t survivor_measure(struct draft *draft, const struct survivor *survivor)
{
    if (survivor->kind == SURVIVOR_GLOBAL_HEAP)
        return draft_holds(draft, survivor->address, survivor->number) ? survivor->number : 0;
    if (survivor->kind < SURVIVOR_HEAP_BLOCK)
        return 0;
    uint8_t bytes[LARGEST_MEASURED];
    draft_progress(draft);
    draft_read(draft, survivor->address, bytes, sizeof bytes);
    size_t head = 10 + draft_address_size(draft);
    for (size_t size = 8; size < SMALL_STRUCTURE; size++)
        if (load32(bytes + size) != 0 && checksum_follows(bytes, size))
            return size + CHECKSUM_SIZE;
    for (size_t size = 2 * KIB; size + SURVIVOR_HEAD_SIZE < sizeof bytes; size *= 2)
        if (checksum_follows(bytes, head + size))
            return head + size + CHECKSUM_SIZE;
    return 0;
}
