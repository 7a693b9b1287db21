/* The `own` and `disown` of the real system's io.h: every change waits for ownership.h's leave. */
#ifndef BASE_OWNED_IO_H
#define BASE_OWNED_IO_H

#include "base/io.h"

int owned_io_new(struct io *system, const char *path, struct io **owned, struct error *err);
void owned_io_free(struct io *owned);

#endif
