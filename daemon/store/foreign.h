/* Which blocks of an adopted file may be written again (I1).
 *
 * Below the catalog's `foreign_end` lies what another program left. Its tiles are released like any
 * others, but they are not aligned, so a block is held back until its last tile has gone. Some
 * blocks are *kept* until the store is overwritten, since they hold what the catalog does not name:
 *
 * - In a file that came without a manifest, all bytes outside its tiles. They are the header that
 *   `adopt --undo` puts back, hidden rows, and data that its writer never flushed.
 * - The same in an edited store whose tiles may point into heaps. In any other, those bytes are
 *   headers and replaced tiles, which only a reader from before the adoption can still need.
 *
 * The list is a part of the catalog's `origin`. Without one, all below `foreign_end` is kept. */
#ifndef STORE_FOREIGN_H
#define STORE_FOREIGN_H

#include "daemon/catalog/record.h"

/* Records what to keep, in an adopted catalog that has its `foreign_end`. `old` is the catalog from
 * before an edit, or NULL, and `superblock` is the file's. */
void foreign_note(struct catalog *catalog, const struct catalog *old,
                  const uint8_t superblock[SUPERBLOCK_SIZE]);

/* Whether `adopt --undo` may still need the tile where it lies. */
bool foreign_pins(const struct catalog *catalog, const struct tile *tile);

/* It has no lock. */
struct foreign *foreign_new(const struct catalog *catalog);
void foreign_free(struct foreign *foreign);
const struct ranges *foreign_kept(const struct foreign *foreign);
/* The blocks that the catalog's last commit has really let go of, as a new set. */
struct ranges foreign_release(struct foreign *foreign, const struct catalog *catalog);

#endif
