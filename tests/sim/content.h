/* The bytes of a simulated file: sparse, and cheap to copy, since copies share their blocks. */
#ifndef SIM_CONTENT_H
#define SIM_CONTENT_H

#include "base/memory.h"

/* Empty when zeroed. Bytes may lie past the length, unseen until it grows over them. */
struct content {
    uint64_t length;
    VEC(struct block *) blocks; /* NULL for zeros */
};

struct content content_copy(const struct content *content);
void content_free(struct content *content);

void content_read(const struct content *content, void *bytes, size_t size, uint64_t offset);
/* Neither changes the length. */
void content_write(struct content *content, const void *bytes, size_t size, uint64_t offset);
void content_zero(struct content *content, uint64_t size, uint64_t offset);
/* Sets the length and forgets what lies past it. */
void content_cut(struct content *content, uint64_t length);
/* Takes the other's length, and its blocks from number `first` on. */
void content_take_tail(struct content *content, const struct content *other, uint64_t first);

/* A block's hash is 0 if it was never written. */
uint64_t content_block_hash(const struct content *content, uint64_t number);
uint64_t content_hash(const struct content *content);

#endif
