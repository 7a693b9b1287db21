/* Seeded workloads: what is sent, and what befalls the store meanwhile. */
#ifndef SIM_WORKLOAD_H
#define SIM_WORKLOAD_H

#include "tests/sim/session.h"

/* Sends some operations to a running store, and waits for their answers. */
void workload_send(struct session *session, unsigned count);
/* A store's whole life, from its creation through every kind of fault to a clean stop. */
void workload_run(struct session *session);

#endif
