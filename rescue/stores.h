/* doctor and repair for a store, whose manifest says what the file should hold. */
#ifndef RESCUE_STORES_H
#define RESCUE_STORES_H

#include "rescue/rescue.h"

#include <stdbool.h>

/* Whether the file has a manifest. */
bool stores_include(const char *path);
/* `writer` is as writers_find gives it. */
void stores_doctor(const char *path, const struct rescue_options *options, const char *writer,
                   json_t *report);
int stores_repair(const char *path, const struct rescue_options *options, json_t **report,
                  struct error *err);

#endif
