/* I5: the results of each client's recent changes, so that a repeat gets the first result. */
#ifndef CATALOG_SERIALS_H
#define CATALOG_SERIALS_H

#include <stdint.h>

/* The clients that changed the store most recently are remembered, each with its latest results. */
#define REMEMBERED_CLIENTS 16384
#define REMEMBERED_RESULTS 65536

struct serial {
    uint64_t client;
    uint64_t number;
    uint64_t floor; /* the client has the reply to everything below this */
};

enum serial_state {
    SERIAL_NEW,
    SERIAL_REPEATED,
    SERIAL_FORGOTTEN, /* below the floor */
};

struct serials *serials_new(void);
void serials_free(struct serials *serials);

enum serial_state serials_find(const struct serials *serials, struct serial serial,
                               uint64_t *result);
void serials_add(struct serials *serials, struct serial serial, uint64_t result);
/* Visits the results in an order in which adding them builds the same state. */
void serials_visit(const struct serials *serials,
                   void (*visit)(void *context, struct serial serial, uint64_t result),
                   void *context);

#endif
