/* How to open a store. */
#ifndef STORE_OPTIONS_H
#define STORE_OPTIONS_H

#include "base/io.h"
#include "daemon/catalog/catalog.h"

/* What the attributes of a file say, as libhdf5 reads them. */
struct file_identity {
    bool readable; /* libhdf5 opens it and reads all of its metadata */
    bool marked;   /* it has a store id and a commit number */
    uint64_t store_id, commit;
};

struct store_options {
    const char *path;
    struct io *io;
    bool create;               /* if there is no file */
    bool overwrite;            /* make a new store in place of whatever is not a sound one */
    bool repair;               /* publish over a damaged header, if a sample of the data is ours */
    bool examined;             /* start_examine has just taken that sample */
    bool discard_edits;        /* publish over another program's edit too */
    uint64_t compaction_floor; /* a manifest smaller than this is left alone; 0 for the default */

    /* What the stores of a process share. Both must outlast the store. Without workers it is
     * stepped: its work is done by store_step and store_stop. Without a pool it has the least. */
    struct workers *workers;
    struct pool *pool;

    /* The calls that parse a file which we may not have written. Either may be NULL: no file is
     * then readable, or adopted.
     *
     * `adopt` gives a catalog of the file as it is: for a file without a manifest if `take_foreign`
     * is set, with `old` NULL, and for a store that another program has edited. It adds lines
     * for the user to `notices`. The store sets the id, commit, epoch and foreign_end. */
    void (*identify)(const char *path, struct file_identity *identity);
    int (*adopt)(void *context, const char *path, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err);
    void *adopt_context;
    bool take_foreign;

    /* I8: is told, in the form of an error, whatever a start finds or mends. api_open sets these.
     */
    void (*notice)(void *context, const struct error *notice);
    void *notice_context;
    /* Logs an error that nobody has asked about, with its remedy in words. */
    void (*log)(const char *path, struct error *err);
};

#endif
