/* What all users of libhdf5 share. Everything private to h5/ runs in a LIBRARY_SCOPE. */
#ifndef H5_LIBRARY_H
#define H5_LIBRARY_H

#include "base/error.h"
#include "base/memory.h"

#include <hdf5.h>

/* Holds our lock until the end of the scope, since libhdf5 may be built without its own. Scopes may
 * nest. Identifiers that are declared after it are closed while it is still held. */
#define LIBRARY_SCOPE                                                                              \
    __attribute__((cleanup(library_leave), unused)) const unsigned library_depth = library_enter()
unsigned library_enter(void);
void library_leave(const unsigned *depth);
void library_assert_entered(void);

/* Why the first call that failed since the last library_reason did. The caller frees it. */
char *library_reason(void);
void library_explain(struct error *err, enum error_code code);
#define library_fail(err, code) (library_explain(err, code), error_failed())

/* Closes an identifier of any kind, and ignores an invalid one. */
void library_close(const hid_t *id);
/* Declares an identifier that is closed at the end of its scope. */
#define SCOPED_ID __attribute__((cleanup(library_close), unused)) hid_t

#endif
