/* Memory for the payloads of write frames. Large ones reuse their memory, since touching fresh
 * pages costs more than receiving into them. */
#ifndef SERVER_PAYLOADS_H
#define SERVER_PAYLOADS_H

#include "proto/frame.h"

struct payload {
    char *memory;
    size_t capacity;
    char *bytes; /* within the memory, and as far into a block as the first write's offset is */
};

/* Spare memory, empty when zeroed. */
struct payloads {
    char **items;
    size_t count, capacity;
};

struct payload payloads_take(struct payloads *spares, const struct writes *writes);
/* Takes a zeroed payload too. */
void payloads_give_back(struct payloads *spares, struct payload payload);
void payloads_free(struct payloads *spares);

#endif
