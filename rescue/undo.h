/* FILE.undo, which holds the bytes of a repair as they were before it and as they are after. It is
 * durable before the file changes, so the file itself tells how far the repair got. */
#ifndef RESCUE_UNDO_H
#define RESCUE_UNDO_H

#include "rescue/plan.h"

#define UNDO_MAGIC "h5writerd undo 1\n"

enum undo_state {
    UNDO_ABSENT,
    UNDO_UNTOUCHED, /* the file is as it was before the repair */
    UNDO_PARTIAL,   /* the repair, or undoing it, was interrupted */
    UNDO_FINISHED,
    UNDO_STALE, /* something else has changed the file since */
};

struct undo {
    uint64_t old_length, new_length;
    struct patches before, after; /* in pairs; past the old length there were zeros */
};

/* False unless these are the bytes of a whole undo file. Call undo_free either way. */
bool undo_parse(const uint8_t *bytes, size_t size, struct undo *undo);
void undo_free(struct undo *undo);

/* In each of these `fd` is the HDF5 file, and `path` its path. */
int undo_inspect(const char *path, int fd, enum undo_state *state, struct error *err);
/* Saves the undo file, then carries the plan out. */
int undo_apply(const char *path, int fd, const struct plan *plan, struct error *err);
/* Puts the old bytes back and removes the undo file, which must not be stale. */
int undo_restore(const char *path, int fd, struct error *err);

#endif
