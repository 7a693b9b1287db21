/* The length of the file, which runs sparsely ahead of its use. Writes within it are faster. And a
 * reader takes the length before it reads the superblock, so a header must not go live while a
 * reader may have taken a length that is too short for it (I3). It has no lock. */
#ifndef STORE_LENGTH_H
#define STORE_LENGTH_H

#include "base/file.h"
#include "base/memory.h"

/* On a shared file system, no one call reaches further than this past the end of the file. */
#define LENGTH_SHARED_STEP (32 * MIB)

struct length *length_new(struct file *file);

/* How long the file must be. */
uint64_t length_now(const struct length *length);
/* Makes the file at least `end` long. Returns a negative errno: -ESTALE if someone has cut it. */
int length_extend(struct length *length, uint64_t end, uint64_t used);
int length_cut(struct length *length, uint64_t end, struct error *err);
/* How long a header that needs the length `end` must wait before it goes live. */
double length_seconds_to_wait(struct length *length, uint64_t end);

#endif
