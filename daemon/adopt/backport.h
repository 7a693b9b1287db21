/* With libver="latest", HDF5 2.0 writes layouts that earlier versions of libhdf5 refuse, although
 * the tiles are the same. A backport shows such a file in older terms, changing it only in memory.
 */
#ifndef ADOPT_BACKPORT_H
#define ADOPT_BACKPORT_H

#include "daemon/format/draft.h"
#include "daemon/h5/reader.h"

struct backport {
    struct draft *draft;
    struct h5_reader *reader;
};

/* Opens any file, backporting what needs it and allows it. For a child process, whose exit
 * releases it. */
int backport_open(const char *path, struct backport *backport, struct error *err);

#endif
