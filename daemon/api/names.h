/* Which files a client of a folder may open. Any thread may call these, and they read the disk. */
#ifndef API_NAMES_H
#define API_NAMES_H

#include "daemon/journal/options.h"

struct root {
    struct io *io;
    const char *path; /* resolved */
    bool is_file;     /* it is the one file of --store, which a client need not name */
    /* Clients reach only the HDF5 files under it. A private daemon has its client's own rights, and
     * so need not confine it. */
    bool confines;
};

/* The resolved path of a name under the root, which the caller frees. If the root is a file, this
 * does not read the disk. */
int names_resolve(const struct root *root, const struct buffer *name, char **path,
                  struct error *err);
/* The reverse: the part of such a path that is its name. It does not read the disk. */
const char *names_of_path(const struct root *root, const char *path);
/* Refuses to open as a store an existing file that is not HDF5, unless it has a manifest that will
 * be asked about it. */
int names_check_store(const struct root *root, const char *path, bool overwrite, struct error *err);
/* Refuses to write to what is not for the journal to change: a store of chunks that is not at rest,
 * or, if the root confines, a file that is not HDF5. */
int names_check_writable(const struct root *root, const char *path, enum journal_mode mode,
                         struct error *err);

/* Whether the file was left by h5py programs that wrote it through a daemon with --store. */
bool names_was_lent(struct io *io, const char *path);
/* Removes a stopped store that has never had a commit, so that h5py programs find no file. */
void names_remove_blank_store(struct io *io, const char *path);
/* For a file that has taken the place of another, which may have been a store. */
void names_set_manifest_aside(struct io *io, const char *path);

#endif
