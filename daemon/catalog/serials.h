/* I5: the results of each client's recent changes, so that a repeat gets the first result.
 *
 * A client is remembered until it says that it is leaving, however many others come and go: once
 * forgotten, its repeats would pass for new requests. */
#ifndef CATALOG_SERIALS_H
#define CATALOG_SERIALS_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#define REMEMBERED_RESULTS 65536 /* for each client */

struct serial {
    uint64_t client;
    uint64_t number;
    uint64_t floor; /* the client has the reply to everything below this */
};

struct result {
    uint64_t value;            /* the chunk of a commit, or the epoch after a message */
    enum error_code rejection; /* or ERROR_NONE */
    const char *message;       /* of a rejection; NULL where it is not known */
};

enum serial_state {
    SERIAL_NEW,
    SERIAL_REPEATED,
    SERIAL_FORGOTTEN, /* below the floor */
};

struct serials *serials_new(void);
void serials_free(struct serials *serials);

/* The message in `*result` lasts until the next change of `serials`. */
enum serial_state serials_find(const struct serials *serials, struct serial serial,
                               struct result *result);
/* Both copy the message. The second is for a result that the manifest does not have yet. */
void serials_add(struct serials *serials, struct serial serial, struct result result);
void serials_add_unrecorded(struct serials *serials, struct serial serial, struct result result);
/* Returns whether the client was known. */
bool serials_forget(struct serials *serials, uint64_t client);

typedef void serials_visitor(void *context, struct serial serial, struct result result);
/* Visits the results in an order in which adding them builds the same state. */
void serials_visit(const struct serials *serials, serials_visitor *visit, void *context);
/* At least as many as serials_take_unrecorded would visit. */
size_t serials_count_unrecorded(const struct serials *serials, uint64_t client);
/* Visits a client's unrecorded results, which from then on count as recorded. The visitor may add
 * them again, which changes nothing. */
void serials_take_unrecorded(struct serials *serials, uint64_t client, serials_visitor *visit,
                             void *context);

#endif
