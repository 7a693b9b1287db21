/* What a file does without, on the file system that it is on, in words for `status`. */
#ifndef API_REDUCTIONS_H
#define API_REDUCTIONS_H

#include "base/io.h"

/* Each adds "file_system", and "reduced", a list of sentences, to a status. */
void reductions_of_store(const struct io_disk *disk, json_t *status);
void reductions_of_journal(const struct io_disk *disk, json_t *status);

#endif
