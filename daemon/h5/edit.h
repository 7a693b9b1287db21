/* Attributes by name, for a repair. None of these opens the object, so they work on datasets of a
 * later format too. Each error is ERROR_CORRUPT in libhdf5's words, or ERROR_UNSUPPORTED where the
 * file is merely of a later format than this libhdf5. */
#ifndef H5_EDIT_H
#define H5_EDIT_H

#include "daemon/h5/reader.h"

/* Fails unless libhdf5 can decode the attributes in the object's header. */
int h5_reader_check_attrs(struct h5_reader *reader, const char *path, struct error *err);
bool h5_reader_has_attr(struct h5_reader *reader, const char *path, const char *name);
/* The bytes of text of a fixed size, or numbers as little-endian int64. Otherwise it is empty. */
struct buffer h5_reader_get_attr(struct h5_reader *reader, const char *path, const char *name);

/* Sets an attribute to such numbers, or removes it if they are NULL. The reader must be open to
 * edit. */
int h5_reader_set_attr(struct h5_reader *reader, const char *path, const char *name,
                       const struct buffer *numbers, struct error *err);

#endif
