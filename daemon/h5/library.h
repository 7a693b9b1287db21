/* What all users of libhdf5 share. Everything private to h5/ runs between enter and leave. */
#ifndef H5_LIBRARY_H
#define H5_LIBRARY_H

#include "base/error.h"
#include "base/memory.h"

#include <hdf5.h>

/* Takes our turn, since libhdf5 may be built without locks. */
void library_enter(void);
void library_leave(void);

/* Why the first call that failed since the last library_reason did. The caller frees it. */
char *library_reason(void);
void library_explain(struct error *err, enum error_code code);
#define library_fail(err, code) (library_explain(err, code), error_failed())

/* Closes an identifier of any kind, and ignores an invalid one. */
void library_close(const hid_t *id);
/* Declares an identifier that is closed at the end of its scope. */
#define SCOPED_ID __attribute__((cleanup(library_close), unused)) hid_t

#endif
