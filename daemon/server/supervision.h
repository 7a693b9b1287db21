/* What a running server tells systemd: that it is ready, how the run is doing, and that neither
 * the loop nor the commit thread hangs. */
#ifndef SERVER_SUPERVISION_H
#define SERVER_SUPERVISION_H

#include "daemon/server/served.h"

/* NULL if no systemd listens. */
struct supervision *supervision_start(uv_loop_t *loop, struct served *served,
                                      const struct connections *connections);
/* For when the loop has ended. Takes NULL too. */
void supervision_free(struct supervision *supervision);

#endif
