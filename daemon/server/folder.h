/* The files that a daemon serves: those under its --root, or else the one of --store.
 *
 * Every client reaches a file through a visit, and all the names of a file lead to one `struct
 * served`. So the two ways of writing never have it open at once, which its locks could not see
 * to within one process. Under a --root, that struct lasts while the file is in use. */
#ifndef SERVER_FOLDER_H
#define SERVER_FOLDER_H

#include "daemon/api/file_session.h"
#include "daemon/server/payloads.h"
#include "daemon/server/served.h"

struct served_list {
    struct served **items;
    size_t count, capacity;
};

/* It takes over `only`, the file of --store, which is NULL with --root. */
struct folder *folder_new(const struct commons *commons, struct served *only);
/* Takes NULL too. */
void folder_free(struct folder *folder);

/* Begins a visit to the file of that name, which may be empty for the file of --store. */
void folder_visit(struct folder *folder, const struct buffer *name, struct visit *visit);

/* The loop calls these two on each turn, and the third several times a second: see served.h. */
bool folder_collect(struct folder *folder);
void folder_advance(struct folder *folder);
void folder_tick(struct folder *folder);

/* Asks the daemon to stop. The first reason is kept, and folder_stopping gives it, or NULL. */
void folder_stop(struct folder *folder, const char *why);
const char *folder_stopping(const struct folder *folder);
/* Begins that stop for every store. End all connections next. */
void folder_close(struct folder *folder);
/* Whether that is done. If so, `failure` gets the first error of a store that it closed. */
bool folder_has_closed(const struct folder *folder, struct error *failure);

const struct commons *folder_commons(const struct folder *folder);
struct served *folder_only_file(const struct folder *folder); /* NULL with --root */
/* In the order of their paths. Some may be at rest. */
const struct served_list *folder_files(const struct folder *folder);
struct page_budget *folder_page_budget(struct folder *folder);
struct payloads *folder_spares(struct folder *folder);
/* The lists in which file_client.c keeps its clients, and census.c those that wait. */
struct link *folder_clients(struct folder *folder);
struct link *folder_censuses(struct folder *folder);

#endif
