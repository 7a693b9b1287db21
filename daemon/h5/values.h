/* Between the values of docs/protocol.md and attributes or small datasets. The type in memory is
 * always that of the file, since libhdf5 rounds some numbers wrongly when it converts them. */
#ifndef H5_VALUES_H
#define H5_VALUES_H

#include "daemon/h5/library.h"

int value_write_attribute(hid_t object, const char *name, const json_t *value, struct error *err);
/* New identifiers, or negative ones, with which to create a dataset; and the writing of it. */
hid_t value_type(const json_t *value);
hid_t value_space(const json_t *value);
int value_write_dataset(hid_t dataset, const json_t *value, struct error *err);
/* Reads an attribute or a dataset. ERROR_UNSUPPORTED says what it holds that no value can. */
int value_read(hid_t holder, json_t **value, struct error *err);

#endif
