/* What doctor and repair say about the rows of a store. */
#ifndef RESCUE_STORE_ROWS_H
#define RESCUE_STORE_ROWS_H

#include "daemon/catalog/record.h"

/* Reports each dataset's rows as lost, unwritten, intact or not read. `drops` is as api_examine
 * gives it. Without `read_all`, only small datasets are read. */
int store_rows_report(const char *path, const struct catalog *catalog, const struct records *drops,
                      bool read_all, json_t *report, struct error *err);

#endif
