/* What the handlers of requests have in common. Commit thread only. */
#ifndef API_ARGUMENTS_H
#define API_ARGUMENTS_H

#include "daemon/api/api.h"

static inline const struct catalog *catalog_of(const struct store *store)
{
    return committer_catalog(store_committer(store));
}

static inline struct room *room_of(const struct store *store)
{
    return committer_resources(store_committer(store))->room;
}

/* These read an argument of the message. The caller frees a path. */
int request_number(const struct request *request, const char *key, uint64_t *number,
                   struct error *err);
int request_path(const struct request *request, const char *key, char **path, struct error *err);
int request_dataset(struct store *store, const struct request *request, struct dataset **dataset,
                    struct error *err);
/* Leaves `*number` as it is if the argument is absent or null. */
int request_optional_number(const struct request *request, const char *key, uint64_t *number,
                            struct error *err);
/* Appends the datasets that "names" lists, if any, each ragged one with its spans. */
int request_named(struct store *store, const struct request *request, struct datasets *named,
                  struct error *err);

/* Whether the reply is to do without the members that can be long. */
bool request_is_brief(const struct request *request);
/* Adds a list of chunks to the reply, and takes it over. `key` is a literal. */
void request_reply_list(struct request *request, const char *key, struct ranges chunks);

/* Fails unless the request is of the store's current epoch. */
int request_check_epoch(const struct store *store, const struct request *request,
                        struct error *err);
/* Makes one commit of the records, if there are any and the epoch is right, and frees them. */
int request_change(struct store *store, const struct request *request, struct records *records,
                   enum urgency urgency, struct error *err);
int request_change_one(struct store *store, const struct request *request, struct record record,
                       enum urgency urgency, struct error *err);
/* Holds the reply back until the file shows all commits so far, and has been trimmed if asked. */
void request_await_publish(struct store *store, struct request *request, enum trim_step trim);

#endif
