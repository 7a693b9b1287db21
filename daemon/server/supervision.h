/* What a running server tells systemd: that it is ready, how the run is doing, and that neither
 * the loop nor the commit thread of --store hangs. Under a --root, one file that hangs is no
 * reason to have the daemon killed. */
#ifndef SERVER_SUPERVISION_H
#define SERVER_SUPERVISION_H

#include "daemon/server/folder.h"

/* NULL if no systemd listens. */
struct supervision *supervision_start(struct folder *folder);
/* For when the loop has ended. Takes NULL too. */
void supervision_free(struct supervision *supervision);

#endif
