/* Words for a daemon's reply to `file_list`, for `list` and `status`. */
#ifndef CTL_OPEN_FILES_H
#define CTL_OPEN_FILES_H

#include <jansson.h>

/* Prints what the daemon serves, and how many files it has open. */
void open_files_print_title(const json_t *list);
/* How far one of its `stores` has come. The caller frees it. */
char *open_files_progress(const json_t *store);

#endif
