#include "tests/daemon/journal/image.h"

#include "base/endian.h"
#include "tests/sim/dice.h"

#include <assert.h>

#define NO_SUPERBLOCK UINT64_MAX

static const char signature[STAMP_VERSION] = {'\211', 'H', 'D', 'F', '\r', '\n', '\032', '\n'};

struct image image_copy(const struct image *image)
{
    struct image copy = {0};
    image_write(&copy, image->bytes, image->length, 0);
    return copy;
}

struct image image_of(const struct disk *disk, const char *path)
{
    const struct inode *inode = disk_find(disk, path);
    if (inode == NULL)
        return (struct image){0};
    struct image image = {memory_resize(NULL, inode->seen.length + 1), inode->seen.length};
    content_read(&inode->seen, image.bytes, image.length, 0);
    return image;
}

void image_free(struct image *image)
{
    free(image->bytes);
    *image = (struct image){0};
}

void image_resize(struct image *image, uint64_t length)
{
    image->bytes = memory_resize(image->bytes, length + 1);
    if (length > image->length)
        memset(image->bytes + image->length, 0, length - image->length);
    image->length = length;
}

void image_write(struct image *image, const char *bytes, size_t size, uint64_t offset)
{
    if (size == 0)
        return;
    image_resize(image, MAX(image->length, offset + size));
    memcpy(image->bytes + offset, bytes, size);
}

bool image_begins_with(const struct image *image, const struct image *start)
{
    if (start->length == 0 || image->length == 0)
        return image->length == start->length;
    return image->length >= start->length && memcmp(image->bytes, start->bytes, start->length) == 0;
}

bool image_equals(const struct image *image, const struct image *other)
{
    return image->length == other->length && image_begins_with(image, other);
}

void image_make_stamp(char stamp[STAMP_SIZE], unsigned version, uint64_t length)
{
    memcpy(stamp, signature, sizeof signature);
    store64(stamp + STAMP_VERSION, version);
    store64(stamp + STAMP_LENGTH, length);
}

static uint64_t find_superblock(const struct image *image)
{
    for (uint64_t at = 0; at + STAMP_SIZE <= image->length; at = MAX(2 * at, SECTOR))
        if (memcmp(image->bytes + at, signature, sizeof signature) == 0)
            return at;
    return NO_SUPERBLOCK;
}

uint64_t image_superblock(const struct image *image)
{
    uint64_t offset = find_superblock(image);
    assert(offset != NO_SUPERBLOCK);
    return offset;
}

bool image_is_marked(const struct image *image)
{
    uint64_t offset = find_superblock(image);
    return offset != NO_SUPERBLOCK && image->bytes[offset + STAMP_VERSION] == JOURNAL_MARK;
}

struct image image_random(uint64_t *dice, uint64_t length, uint64_t superblock)
{
    assert(superblock + STAMP_SIZE <= length);
    struct image image = {0};
    image_resize(&image, length);
    fill_randomly(dice, image.bytes, length);
    image_make_stamp(image.bytes + superblock, 0, length);
    return image;
}

void fill_randomly(uint64_t *dice, char *bytes, size_t size)
{
    uint64_t state = dice_roll(dice);
    for (size_t i = 0; i < size; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        bytes[i] = (char)(state >> 56);
    }
}
