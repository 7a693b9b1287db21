/* The model of a file: a plain array of bytes. It shares no code with the engine. */
#ifndef TEST_JOURNAL_IMAGE_H
#define TEST_JOURNAL_IMAGE_H

#include "daemon/journal/options.h"
#include "tests/sim/disk.h"

#define DISK_JOURNAL DISK_STORE JOURNAL_SUFFIX

/* The model's superblock is the signature, a version, padding, and the length of the file. */
enum {
    STAMP_VERSION = 8,
    STAMP_LENGTH = 16,
    STAMP_SIZE = 24
};

/* Zeroed, it stands for an empty file and for an absent one. */
struct image {
    char *bytes;
    uint64_t length;
};

struct image image_copy(const struct image *image);
/* What a process would read at that path. */
struct image image_of(const struct disk *disk, const char *path);
void image_free(struct image *image);

void image_resize(struct image *image, uint64_t length);
void image_write(struct image *image, const char *bytes, size_t size, uint64_t offset);
bool image_begins_with(const struct image *image, const struct image *start);
bool image_equals(const struct image *image, const struct image *other);

void image_make_stamp(char stamp[STAMP_SIZE], unsigned version, uint64_t length);
/* Looks for the superblock as libhdf5 does. The image must have one. */
uint64_t image_superblock(const struct image *image);
bool image_is_marked(const struct image *image);

/* Random bytes with a superblock at that offset. */
struct image image_random(uint64_t *dice, uint64_t length, uint64_t superblock);
void fill_randomly(uint64_t *dice, char *bytes, size_t size);

#endif
