/* Who serves a store, and where: see "Finding a daemon" in docs/protocol.md.
 *
 * A store tells this in two ways. FILE.owner is the record of base/ownership.h, which a kill leaves
 * stale and a full disk prevents. The lock on the manifest gives only a pid, but it is never stale
 * and takes no space. Neither is trusted: owner_is_peer judges whoever answers.
 *
 * Closing any descriptor of a file ends a process's POSIX locks on it. So a process that has the
 * store open asks nothing about that lock. */
#ifndef PROTO_OWNER_H
#define PROTO_OWNER_H

#include "proto/runtime.h"

#include <stdbool.h>

/* Whether a daemon serves the store or died while it did. */
bool owner_is_recorded(const char *store);
/* Whether that record says `lent`. */
bool owner_has_lent(const char *store);
/* Whether a process holds the store now. */
bool owner_is_alive(const char *store);
/* A sentence on the process that holds the store, or NULL. The caller frees it. */
char *owner_describe(const char *store);

/* The ways to a daemon's socket, in the order in which to try them. */
enum owner_route {
    ROUTE_RUNTIME, /* in our own runtime folder */
    ROUTE_RECORD,  /* in the daemon's, as its record has it */
    ROUTE_PROCESS, /* through the daemon, which holds it even once it has been removed */
    ROUTE_COUNT,
};

/* A path to connect to, or NULL. The caller frees it. */
char *owner_socket(const struct runtime_entry *entry, enum owner_route route);
/* Whether a connected socket leads to a process of this user that listens for this store. */
bool owner_is_peer(const struct runtime_entry *entry, int fd);

#endif
