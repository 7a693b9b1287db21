/* libhdf5 on a file whose every read and write goes through the caller, who can thus show it a
 * mended file, and collect its changes. An open overlay holds the turn at libhdf5. */
#ifndef H5_OVERLAY_H
#define H5_OVERLAY_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

struct h5_source {
    void (*read)(void *context, uint64_t offset, void *bytes, size_t size);
    void (*write)(void *context, uint64_t offset, const void *bytes, size_t size); /* or NULL */
    void *context;
    uint64_t length;
    uint64_t unit; /* in which the file grows */
};

struct h5_overlay;

/* Each error is ERROR_CORRUPT in libhdf5's words, or ERROR_UNSUPPORTED where the file is merely of
 * a later format than this libhdf5. */
int h5_overlay_open(const struct h5_source *source, struct h5_overlay **overlay, struct error *err);
/* Gives the length that the file must now have. */
int h5_overlay_close(struct h5_overlay *overlay, uint64_t *length, struct error *err);

/* Calls `found` with each hard link of a group, and the address of its object's header. */
int h5_overlay_list(const struct h5_overlay *overlay, const char *group,
                    void (*found)(void *context, const char *name, uint64_t address), void *context,
                    struct error *err);
int h5_overlay_unlink(const struct h5_overlay *overlay, const char *path, struct error *err);

/* None of these opens the object, so they work on datasets of a later format too. */
int h5_overlay_check_attrs(const struct h5_overlay *overlay, const char *path, struct error *err);
bool h5_overlay_has_attr(const struct h5_overlay *overlay, const char *path, const char *name);
/* The bytes of text of a fixed size, or numbers as little-endian int64. Otherwise it is empty. */
struct buffer h5_overlay_get_attr(const struct h5_overlay *overlay, const char *path,
                                  const char *name);
/* Sets it to such numbers, or removes it if they are NULL. */
int h5_overlay_set_attr(const struct h5_overlay *overlay, const char *path, const char *name,
                        const struct buffer *numbers, struct error *err);

#endif
