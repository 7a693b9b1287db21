/* Starts a private daemon. */
#ifndef CLIENT_LAUNCH_H
#define CLIENT_LAUNCH_H

#include "proto/runtime.h"

enum launch_mode {
    LAUNCH_NEVER,
    LAUNCH_EXISTING, /* only if the store exists */
    LAUNCH_CREATE,
    LAUNCH_OVERWRITE, /* the same, in place of whatever is not a sound store */
};

/* Returns once the daemon is ready, or fails with the daemon's own error. The program is
 * $H5WRITERD_DAEMON, else the h5writerd beside this program, on $PATH, or where it was installed.
 * It renews `entry`, since the runtime folder may have gone. */
int launch_daemon(struct runtime_entry *entry, enum launch_mode mode, double timeout,
                  struct error *err);

#endif
