/* A store as its owner uses it: requests of the protocol go in, and replies come out. */
#ifndef API_API_H
#define API_API_H

#include "daemon/store/examine.h"

/* Returns 0 if `h5writerctl adopt` would take the file. It is asked before that is advised. */
typedef int adoption_check(const char *path, struct error *err);

/* Opens the store. `would_adopt` may be NULL. */
int api_open(const struct store_options *options, adoption_check *would_adopt, struct store **store,
             struct error *err);
/* store_examine, with advice. */
int api_examine(const struct store_options *options, adoption_check *would_adopt,
                struct catalog **catalog, json_t *problems, json_t *drops, struct error *err);
/* Closes the store. The list `finished`, unless NULL, gets the requests that were not collected. */
int api_close(struct store *store, struct link *finished, struct error *err);

void api_submit(struct store *store, struct request *request);
/* Appends the finished requests to a list, oldest first. */
void api_collect(struct store *store, struct link *finished);
/* Takes the first request off such a list, or gives NULL. */
struct request *api_next(struct link *finished);

#endif
