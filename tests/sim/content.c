#include "tests/sim/content.h"

#include "base/hash.h"

struct block {
    unsigned references;
    uint64_t hash; /* 0 until it is asked for */
    char bytes[BLOCK];
};

static struct block *block_at(const struct content *content, uint64_t number)
{
    return number < content->blocks.count ? content->blocks.items[number] : NULL;
}

static void block_release(struct block **block)
{
    if (*block != NULL && --(*block)->references == 0)
        free(*block);
    *block = NULL;
}

static char *block_to_change(struct content *content, uint64_t number)
{
    while (content->blocks.count <= number)
        vec_push(&content->blocks, NULL);
    struct block **at = &content->blocks.items[number];
    if (*at == NULL || (*at)->references > 1) {
        struct block *own =
            *at == NULL ? memory_zeroed(sizeof *own) : memory_copy(*at, sizeof *own);
        own->references = 1;
        block_release(at);
        *at = own;
    }
    (*at)->hash = 0;
    return (*at)->bytes;
}

struct content content_copy(const struct content *content)
{
    struct content copy = {.length = content->length};
    vec_foreach (block, &content->blocks) {
        vec_push(&copy.blocks, *block);
        if (*block != NULL)
            (*block)->references++;
    }
    return copy;
}

void content_free(struct content *content)
{
    vec_foreach (block, &content->blocks)
        block_release(block);
    vec_free(&content->blocks);
    content->length = 0;
}

void content_read(const struct content *content, void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0, step; done < size; done += step, offset += step) {
        step = MIN(size - done, BLOCK - offset % BLOCK);
        const struct block *block = block_at(content, offset / BLOCK);
        if (block == NULL)
            memset((char *)bytes + done, 0, step);
        else
            memcpy((char *)bytes + done, block->bytes + offset % BLOCK, step);
    }
}

void content_write(struct content *content, const void *bytes, size_t size, uint64_t offset)
{
    for (size_t done = 0, step; done < size; done += step, offset += step) {
        step = MIN(size - done, BLOCK - offset % BLOCK);
        memcpy(block_to_change(content, offset / BLOCK) + offset % BLOCK,
               (const char *)bytes + done, step);
    }
}

void content_zero(struct content *content, uint64_t size, uint64_t offset)
{
    uint64_t stop = MIN(offset + size, content->blocks.count * BLOCK);
    for (uint64_t step; offset < stop; offset += step) {
        step = MIN(stop - offset, BLOCK - offset % BLOCK);
        if (step == BLOCK)
            block_release(&content->blocks.items[offset / BLOCK]);
        else if (block_at(content, offset / BLOCK) != NULL)
            memset(block_to_change(content, offset / BLOCK) + offset % BLOCK, 0, step);
    }
}

void content_cut(struct content *content, uint64_t length)
{
    content_zero(content, content->blocks.count * BLOCK, length);
    content->length = length;
}

void content_take_tail(struct content *content, const struct content *other, uint64_t first)
{
    content_cut(content, first * BLOCK);
    for (uint64_t number = first; number < other->blocks.count; number++)
        if (block_at(other, number) != NULL)
            content_write(content, block_at(other, number)->bytes, BLOCK, number * BLOCK);
    content_cut(content, other->length);
}

uint64_t content_block_hash(const struct content *content, uint64_t number)
{
    struct block *block = block_at(content, number);
    if (block == NULL)
        return 0;
    if (block->hash == 0)
        block->hash = XXH3_64bits(block->bytes, BLOCK);
    return block->hash;
}

uint64_t content_hash(const struct content *content)
{
    uint64_t hash = content->length;
    for (uint64_t number = 0; number < content->blocks.count; number++) {
        uint64_t words[] = {hash, number, content_block_hash(content, number)};
        if (words[2] != 0)
            hash = XXH3_64bits(words, sizeof words);
    }
    return hash;
}
