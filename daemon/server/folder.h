/* A served folder (--root): what the clients whose own libhdf5 writes its files have in common. It
 * has no file of its own to close at a stop, since each client closes the one that it has open. */
#ifndef SERVER_FOLDER_H
#define SERVER_FOLDER_H

#include "base/list.h"
#include "daemon/api/names.h"
#include "daemon/server/loop.h"
#include "daemon/server/payloads.h"

/* `path` is resolved, and must outlive the folder. */
struct folder *folder_new(uv_loop_t *loop, const char *path, bool private);
/* Takes NULL too. */
void folder_free(struct folder *folder);

const struct root *folder_root(const struct folder *folder);
bool folder_is_private(const struct folder *folder);
uv_loop_t *folder_loop(const struct folder *folder);
struct payloads *folder_spares(struct folder *folder);
/* The list in which file_client.c keeps the folder's clients. */
struct link *folder_clients(struct folder *folder);

#endif
