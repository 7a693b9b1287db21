/* The runtime folder, through which a client finds the daemon of a store: see "Finding a daemon"
 * in docs/protocol.md. Its sockets' paths may be long, so use os_bind_unix and os_connect_unix. */
#ifndef PROTO_RUNTIME_H
#define PROTO_RUNTIME_H

#include "base/error.h"
#include "base/memory.h"

#include <sys/types.h>

/* Absolute paths. */
struct runtime_entry {
    char *store;  /* with symbolic links resolved */
    char *socket; /* KEY.sock */
    char *marker; /* KEY.store, which holds `store` and nothing else */
    char *log;    /* KEY.log */
};

struct runtime_entries {
    struct runtime_entry *items;
    size_t count, capacity;
};

/* Names the files of a store, which need not exist yet. Creates the runtime folder if need be,
 * and passes over one that cannot be used. On success the caller calls runtime_entry_clear. */
int runtime_locate(const char *store, struct runtime_entry *entry, struct error *err);
/* The same for the daemon with this pid, which serves a folder. `store` is then that folder, or
 * NULL if `root` is. It has no marker. */
int runtime_locate_folder(const char *root, pid_t pid, struct runtime_entry *entry,
                          struct error *err);
void runtime_entry_clear(struct runtime_entry *entry);

/* For the daemon that holds the store's lock. runtime_register writes the marker, and
 * runtime_unregister removes it and the socket. */
int runtime_register(const struct runtime_entry *entry, struct error *err);
void runtime_unregister(const struct runtime_entry *entry);

/* Every daemon that runs or has died, by the path of its store. */
int runtime_list(struct runtime_entries *entries, struct error *err);
void runtime_entries_clear(struct runtime_entries *entries);

#endif
