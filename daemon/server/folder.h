/* What the clients whose own libhdf5 writes the files have in common. That is the folder of --root,
 * or else the one file of --store, which they borrow. It has no file of its own to close at a stop,
 * since each client closes the one that it has open. */
#ifndef SERVER_FOLDER_H
#define SERVER_FOLDER_H

#include "base/list.h"
#include "daemon/api/file_session.h"
#include "daemon/server/payloads.h"
#include "daemon/server/served.h"

/* `path` is resolved, and must outlive the folder. `served` is NULL with --root. */
struct folder *folder_new(uv_loop_t *loop, const char *path, struct served *served,
                          const struct server_options *options);
/* Takes NULL too. */
void folder_free(struct folder *folder);

/* Asks the daemon to stop. The first reason is kept, and folder_stopping gives it, or NULL. */
void folder_stop(struct folder *folder, const char *why);
const char *folder_stopping(const struct folder *folder);

struct served *folder_served(const struct folder *folder);
const struct root *folder_root(const struct folder *folder);
bool folder_is_private(const struct folder *folder);
uv_loop_t *folder_loop(const struct folder *folder);
struct page_budget *folder_page_budget(struct folder *folder);
struct payloads *folder_spares(struct folder *folder);
/* The list in which file_client.c keeps the folder's clients. */
struct link *folder_clients(struct folder *folder);

#endif
