/* The fixed and extensible arrays, which index datasets with no or one unlimited axis in the newest
 * format. Both keep an entry for each tile in data blocks. A large block is cut into pages, and a
 * bitmap says which of those were ever written.
 *
 * Each block names its array's header and its own offset. So a block that a scan has found can be
 * read when its parent is gone, with the parameters that libhdf5 gives every array. */
#include "daemon/format/index_kinds.h"

#define PAGE_BITS_LIMIT 20
#define ELEMENT_BITS_LIMIT 48
#define USUAL_PAGE_BITS 10
#define USUAL_ELEMENT_BITS 32
#define USUAL_OWN_ENTRIES 4
#define USUAL_OWN_TIERS 4
#define USUAL_FIRST_BITS 4

struct blocks {
    struct index *index;
    uint64_t entry_size;
    uint64_t page_entries;
    uint64_t visible; /* libhdf5 looks at no element from here on */

    /* Only in an extensible array. */
    unsigned offset_size;
    uint64_t first_block_entries;
    uint64_t next;         /* the first element of the next data block */
    struct ranges settled; /* the elements for which a parent has said where they are */
};

static struct blocks usual_blocks(const struct index *index)
{
    const struct array *array = index->array;
    struct blocks blocks = {.index = (struct index *)index,
                            .entry_size = draft_address_size(index->draft),
                            .page_entries = UINT64_C(1) << USUAL_PAGE_BITS,
                            .offset_size = USUAL_ELEMENT_BITS / 8,
                            .first_block_entries = UINT64_C(1) << USUAL_FIRST_BITS};
    if (array_is_filtered(array))
        blocks.entry_size += 4 + (array->layout_version < 5 ? bytes_to_hold(array->tile_size) + 1
                                                            : draft_length_size(index->draft));
    return blocks;
}

/* The index block of an array whose header is gone, unless several claim to be that. */
static uint64_t find_index_block(const struct index *index)
{
    struct survivor_list owned = survivors_owned_by(index->survivors, index->array->address);
    uint64_t address = ADDRESS_NONE, count = 0;
    vec_foreach (block, &owned) {
        if (block->kind == SURVIVOR_INDEX_BLOCK) {
            address = block->address;
            count++;
        }
    }
    return count == 1 ? address : ADDRESS_NONE;
}

static uint64_t fixed_count(const struct array *array)
{
    uint64_t count = 1;
    for (unsigned axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(count, divide_up(array->max_shape[axis], array->tile[axis]),
                                   &count))
            return 0;
    return count >> ELEMENT_BITS_LIMIT == 0 ? count : 0;
}

/* Loads a block that has `size` bytes between the address of its array's header and its checksum,
 * and takes what comes before them. */
static struct fields load_block(struct index *index, uint64_t address, const char *signature,
                                uint64_t size)
{
    struct fields block = index_load_node(
        index, address, 6 + draft_address_size(index->draft) + size + CHECKSUM_SIZE, true);
    bool found = take_signature(&block, signature);
    take_skip(&block, 2);
    block.bad |= !found || take_address(&block) != index->array->address;
    index->bad_nodes += block.bad;
    return block;
}

static void take_entries(struct blocks *blocks, struct fields *from, uint64_t first, uint64_t count)
{
    for (uint64_t i = first; i < first + count && !from->bad; i++) {
        struct fields entry = take_part(from, blocks->entry_size);
        struct found_tile tile = index_take_entry(blocks->index, &entry);
        tile.salvaged = i >= blocks->visible;
        if (entry.bad)
            blocks->index->bad_nodes++;
        else
            index_add_element(blocks->index, i, tile);
    }
}

/* Reads the pages at `address`, whose bits in `bitmap` start at `bit`. */
static void read_pages(struct blocks *blocks, uint64_t address, struct range elements,
                       const struct fields *bitmap, uint64_t bit)
{
    for (uint64_t first = elements.start; first < elements.stop && bit / 8 < bitmap->size; bit++) {
        uint64_t count = MIN(blocks->page_entries, elements.stop - first);
        uint64_t size = count * blocks->entry_size + CHECKSUM_SIZE;
        if (bitmap->bytes[bit / 8] & 0x80 >> bit % 8) {
            struct fields page = index_load_node(blocks->index, address, size, true);
            blocks->index->bad_nodes += page.bad;
            take_entries(blocks, &page, first, count);
            fields_free(&page);
        }
        address += size;
        first += count;
    }
}

static uint64_t page_count(const struct blocks *blocks, uint64_t entries)
{
    return entries > blocks->page_entries ? divide_up(entries, blocks->page_entries) : 0;
}

void fixed_array_read(struct index *index)
{
    const struct draft *draft = index->draft;
    struct fields header =
        index_load_node(index, index->array->address,
                        12 + draft_length_size(draft) + draft_address_size(draft), true);
    bool found = take_signature(&header, "FAHD");
    take_skip(&header, 2);
    struct blocks blocks = {.index = index, .entry_size = take_byte(&header)};
    unsigned page_bits = take_byte(&header);
    uint64_t count = blocks.visible = take_length(&header);
    uint64_t address = take_address(&header);
    fields_free(&header);
    if (!found || blocks.entry_size == 0 || page_bits > PAGE_BITS_LIMIT ||
        count >> ELEMENT_BITS_LIMIT != 0) {
        index->bad_nodes++;
        blocks = usual_blocks(index);
        page_bits = USUAL_PAGE_BITS;
        count = fixed_count(index->array);
        address = find_index_block(index);
    }
    if (address == ADDRESS_NONE)
        return;
    blocks.page_entries = UINT64_C(1) << page_bits;
    uint64_t bitmap_size = divide_up(page_count(&blocks, count), 8);
    struct fields block = load_block(index, address, "FADB",
                                     bitmap_size > 0 ? bitmap_size : count * blocks.entry_size);
    if (bitmap_size > 0 && block.bad && draft_holds(draft, address, bitmap_size)) {
        /* Nothing says which pages were written, but no tile lies there. */
        uint64_t pages = page_count(&blocks, count);
        ranges_add(&index->nodes,
                   (struct range){address, address + 10 + draft_address_size(draft) + bitmap_size +
                                               count * blocks.entry_size + pages * CHECKSUM_SIZE});
    } else if (bitmap_size > 0) {
        struct fields bitmap = take_part(&block, bitmap_size);
        read_pages(&blocks, address + block.size + CHECKSUM_SIZE, (struct range){0, count}, &bitmap,
                   0);
    } else {
        take_entries(&blocks, &block, 0, count);
    }
    fields_free(&block);
}

/* Data blocks come in tiers. From one tier to the next, their size and their count double in turn.
 */
static uint64_t tier_blocks(unsigned tier)
{
    return UINT64_C(1) << tier / 2;
}

static uint64_t tier_block_entries(const struct blocks *blocks, unsigned tier)
{
    return blocks->first_block_entries << (tier + 1) / 2;
}

/* Block `i` of a tier, whose first element is `first`. */
static void read_data_block(struct blocks *blocks, uint64_t address, uint64_t first, unsigned tier,
                            const struct fields *bitmap, uint64_t i)
{
    uint64_t entries = tier_block_entries(blocks, tier), pages = page_count(blocks, entries);
    struct fields block =
        load_block(blocks->index, address, "EADB",
                   blocks->offset_size + (pages > 0 ? 0 : entries * blocks->entry_size));
    take_skip(&block, blocks->offset_size);
    if (pages == 0)
        take_entries(blocks, &block, first, entries);
    else if (!block.bad)
        read_pages(blocks, address + block.size + CHECKSUM_SIZE,
                   (struct range){first, first + entries}, bitmap, i * pages);
    fields_free(&block);
}

/* Takes the addresses of a tier's data blocks, and reads those. */
static void take_tier(struct blocks *blocks, struct fields *addresses, unsigned tier,
                      const struct fields *bitmap)
{
    uint64_t entries = tier_block_entries(blocks, tier);
    for (uint64_t i = 0; i < tier_blocks(tier); i++) {
        uint64_t address = take_address(addresses), first = blocks->next + i * entries;
        if (addresses->bad)
            break;
        ranges_add(&blocks->settled, (struct range){first, first + entries});
        if (address != ADDRESS_NONE)
            read_data_block(blocks, address, first, tier, bitmap, i);
    }
}

static void read_secondary_block(struct blocks *blocks, uint64_t address, unsigned tier)
{
    uint64_t count = tier_blocks(tier);
    if (address == ADDRESS_NONE) {
        uint64_t stop = blocks->next + count * tier_block_entries(blocks, tier);
        ranges_add(&blocks->settled, (struct range){blocks->next, stop});
        return;
    }
    uint64_t bitmap_size =
        count * divide_up(page_count(blocks, tier_block_entries(blocks, tier)), 8);
    struct fields block = load_block(blocks->index, address, "EASB",
                                     blocks->offset_size + bitmap_size +
                                         count * draft_address_size(blocks->index->draft));
    take_skip(&block, blocks->offset_size);
    struct fields bitmap = take_part(&block, bitmap_size);
    take_tier(blocks, &block, tier, &bitmap);
    fields_free(&block);
}

/* The index block holds the first entries itself, then the addresses of the first tiers' data
 * blocks, and then that of a secondary block for each further tier. */
static void read_index_block(struct blocks *blocks, uint64_t address, uint64_t own_entries,
                             unsigned own_tiers, unsigned tiers)
{
    uint64_t addresses = 2 * (tier_blocks(own_tiers) - 1) + tiers - own_tiers;
    struct fields block = load_block(blocks->index, address, "EAIB",
                                     own_entries * blocks->entry_size +
                                         addresses * draft_address_size(blocks->index->draft));
    take_entries(blocks, &block, 0, own_entries);
    blocks->next = own_entries;
    for (unsigned tier = 0; tier < tiers && !block.bad; tier++) {
        if (tier < own_tiers)
            take_tier(blocks, &block, tier, &(struct fields){0});
        else
            read_secondary_block(blocks, take_address(&block), tier);
        blocks->next += tier_blocks(tier) * tier_block_entries(blocks, tier);
    }
    fields_free(&block);
}

/* These count from the first element that is not in the index block. */
static uint64_t tier_start(const struct blocks *blocks, unsigned tier)
{
    return blocks->first_block_entries * ((UINT64_C(1) << tier) - 1);
}

static unsigned tier_of(const struct blocks *blocks, uint64_t element)
{
    return 63 - (unsigned)__builtin_clzll(element / blocks->first_block_entries + 1);
}

static bool is_spoken_for(const struct blocks *blocks, uint64_t start)
{
    const struct array *array = blocks->index->array;
    uint64_t element = USUAL_OWN_ENTRIES + start;
    return ranges_contain(&blocks->settled, element) ||
           (array->columns == 1 && array->max_shape[0] == SHAPE_UNLIMITED &&
            element >= array->grid[0]);
}

/* The element at which a data block starts, or UINT64_MAX. For the blocks of the index block
 * libhdf5 counts the offset in another way, so that two offsets have two meanings. One of those
 * must then be ruled out, which takes parents that are up to date. */
static uint64_t decode_offset(const struct blocks *blocks, const struct survivor *block)
{
    uint64_t plain =
        block->number >= tier_start(blocks, USUAL_OWN_TIERS) ? block->number : UINT64_MAX;
    uint64_t other = UINT64_MAX;
    for (unsigned tier = 0, before = 0; tier < USUAL_OWN_TIERS; tier++) {
        uint64_t entries = tier_block_entries(blocks, tier), start = tier_start(blocks, tier);
        for (uint64_t i = 0; i < tier_blocks(tier); i++, before++)
            if (block->number == start + before * entries)
                other = start + i * entries;
    }
    if (plain == UINT64_MAX || other == UINT64_MAX)
        return MIN(plain, other);
    if (draft_stored_end(blocks->index->draft) > blocks->index->survivors->flushed_end ||
        is_spoken_for(blocks, plain) == is_spoken_for(blocks, other))
        return UINT64_MAX;
    return is_spoken_for(blocks, plain) ? other : plain;
}

/* Reads the blocks whose parent is gone, or is older than they are. */
static void read_survivors(struct blocks *blocks)
{
    struct index *index = blocks->index;
    struct survivor_list owned = survivors_owned_by(index->survivors, index->array->address);
    blocks->visible = 0;
    vec_foreach (block, &owned) {
        uint64_t start =
            block->kind == SURVIVOR_DATA_BLOCK ? decode_offset(blocks, block) : block->number;
        if (start == UINT64_MAX || ranges_contain(&index->nodes, block->address))
            continue;
        blocks->next = USUAL_OWN_ENTRIES + start;
        if (ranges_contain(&blocks->settled, blocks->next) &&
            block->address < index->survivors->flushed_end)
            continue;
        unsigned tier = tier_of(blocks, start);
        if (block->kind == SURVIVOR_SECONDARY_BLOCK)
            read_secondary_block(blocks, block->address, tier);
        else if (block->kind == SURVIVOR_DATA_BLOCK)
            read_data_block(blocks, block->address, blocks->next, tier, &(struct fields){0}, 0);
    }
}

uint64_t arrays_growth(const struct index *index, uint64_t number)
{
    struct blocks blocks = usual_blocks(index);
    uint64_t size = 10 + draft_address_size(index->draft), entries = 0;
    if (index->array->index == INDEX_FIXED_ARRAY) {
        /* A block is allocated just after the first tile that it lists. */
        entries = number == 1 ? fixed_count(index->array) : 0;
        size += divide_up(page_count(&blocks, entries), 8);
    } else if (number == 1) {
        entries = USUAL_OWN_ENTRIES;
    } else if (number > USUAL_OWN_ENTRIES) {
        uint64_t last = number - 1 - USUAL_OWN_ENTRIES;
        unsigned tier = tier_of(&blocks, last);
        if ((last - tier_start(&blocks, tier)) % tier_block_entries(&blocks, tier) == 0)
            entries = tier_block_entries(&blocks, tier);
        size += blocks.offset_size;
    }
    size += entries * blocks.entry_size + page_count(&blocks, entries) * CHECKSUM_SIZE;
    return entries > 0 ? size : 0;
}

void extensible_array_read(struct index *index)
{
    const struct draft *draft = index->draft;
    struct fields header =
        index_load_node(index, index->array->address,
                        16 + 6 * draft_length_size(draft) + draft_address_size(draft), true);
    bool found = take_signature(&header, "EAHD");
    take_skip(&header, 2);
    struct blocks blocks = {.index = index, .entry_size = take_byte(&header)};
    unsigned element_bits = take_byte(&header);
    unsigned own_entries = take_byte(&header);
    blocks.first_block_entries = take_byte(&header);
    unsigned first_tier_blocks = take_byte(&header); /* in a secondary block */
    unsigned page_bits = take_byte(&header);
    take_skip(&header, 4 * (uint64_t)draft_length_size(draft));
    blocks.visible = take_length(&header);
    take_length(&header);
    uint64_t address = take_address(&header);
    fields_free(&header);

    unsigned own_tiers = 2 * (unsigned)__builtin_ctz(first_tier_blocks | 256);
    unsigned first_bits = (unsigned)__builtin_ctzll(blocks.first_block_entries | 256);
    if (!found || blocks.entry_size == 0 || page_bits > PAGE_BITS_LIMIT ||
        element_bits > ELEMENT_BITS_LIMIT || element_bits < first_bits + own_tiers) {
        index->bad_nodes++;
        blocks = usual_blocks(index);
        address = find_index_block(index);
        own_entries = USUAL_OWN_ENTRIES;
        own_tiers = USUAL_OWN_TIERS;
        element_bits = USUAL_ELEMENT_BITS;
        first_bits = USUAL_FIRST_BITS;
    } else {
        blocks.page_entries = UINT64_C(1) << page_bits;
        blocks.offset_size = (element_bits + 7) / 8;
    }
    if (address != ADDRESS_NONE)
        read_index_block(&blocks, address, own_entries, own_tiers, 1 + element_bits - first_bits);
    if (own_entries == USUAL_OWN_ENTRIES && own_tiers == USUAL_OWN_TIERS &&
        first_bits == USUAL_FIRST_BITS && element_bits == USUAL_ELEMENT_BITS)
        read_survivors(&blocks);
    vec_free(&blocks.settled);
}
