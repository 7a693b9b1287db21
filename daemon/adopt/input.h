/* What the steps of an adoption are given. */
#ifndef ADOPT_INPUT_H
#define ADOPT_INPUT_H

#include "daemon/adopt/options.h"
#include "daemon/catalog/catalog.h"
#include "daemon/h5/listing.h"

struct adoption_input {
    struct h5_reader *reader;
    struct h5_objects *objects;
    const struct adopt_options *options;
    const struct catalog *old; /* of the store before an edit, or NULL */
    bool was_store;            /* there is one, or the file has the marks of a store */
    json_t *notices;           /* an array of lines for the user */
};

#endif
