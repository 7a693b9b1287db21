/* Turns the model's operations into the requests of docs/protocol.md, as a client would. */
#ifndef SIM_PRODUCER_H
#define SIM_PRODUCER_H

#include "tests/sim/driver.h"
#include "tests/sim/model.h"

struct producer {
    const struct plan *plan;
    struct disk *disk;
    struct store *store;
    json_t *description; /* the reply to `describe` */
    json_t *whole;       /* the reply to `plan` for a large whole array */
    uint64_t epoch, commit;
};

/* Asks the store for its epoch, commit and datasets. False if it has failed. No request may be
 * outstanding. */
bool producer_greet(struct producer *producer);
void producer_clear(struct producer *producer);
/* Fills in the message or commit, and sends the pieces. */
void producer_prepare(struct producer *producer, struct op op, struct request *request,
                      uint64_t *dice);

#endif
