/* The logs of private daemons, in the runtime folder. */
#ifndef DAEMON_LOGS_H
#define DAEMON_LOGS_H

#include "proto/runtime.h"

/* Opens the log of a store for appending, and returns its descriptor or -1. No daemon removes the
 * log while that is open. */
int logs_open(const struct runtime_entry *entry, struct error *err);
/* Removes the logs that are not open. That of a daemon which died is kept for a week. */
void logs_prune(const struct runtime_entry *entry);

#endif
