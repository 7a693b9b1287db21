/* The two files of a store, as a start finds and locks them. */
#ifndef STORE_FILES_H
#define STORE_FILES_H

#include "daemon/catalog/remedy.h"
#include "daemon/store/manifest.h"
#include "daemon/store/options.h"

struct store_files {
    struct io *io;
    bool owned;                 /* so that `io` is what io.own gave */
    char *path, *manifest_path; /* resolved */
    struct file data;
    struct manifest *manifest;
};

/* Opens neither file. Returns a negative errno. Call files_close either way. */
int files_locate(struct store_files *files, struct io *io, const char *path);
/* I10: comes before any other use of the files by whoever may write them. */
int files_own(struct store_files *files, struct error *err);
void files_close(struct store_files *files);

/* Opens and locks the data file. After a kill it is still without write permission; `mode` is what
 * it had before, or 0. */
int files_open_data(struct store_files *files, uint32_t mode, struct error *err);
bool files_are_writable(const struct store_files *files);

/* Gives the options' `notice` a line of text. */
PRINTF_LIKE(3, 4)
void files_notice(const struct store_options *options, enum remedy remedy, const char *format, ...);

#endif
