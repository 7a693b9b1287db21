#include "daemon/api/api.h"

int api_open(const struct store_options *options, adoption_check *would_adopt, struct store **store,
             struct error *err)
{
    struct store_options all = *options;
    all.would_adopt = would_adopt;
    return store_open(&all, store, err);
}

int api_examine(const struct store_options *options, adoption_check *would_adopt,
                struct catalog **catalog, json_t *problems, json_t *drops, struct error *err)
{
    struct store_options all = *options;
    all.would_adopt = would_adopt;
    return store_examine(&all, catalog, problems, drops, err);
}

static void append_chain(struct link *list, struct request *chain)
{
    for (; list != NULL && chain != NULL; chain = chain->next) {
        list_init(&chain->link);
        list_append(list, &chain->link);
    }
}

int api_close(struct store *store, struct link *finished, struct error *err)
{
    struct request *chain = NULL;
    int result = store_close(store, &chain, err);
    append_chain(finished, chain);
    return result;
}

void api_submit(struct store *store, struct request *request)
{
    store_submit(store, request);
}

void api_collect(struct store *store, struct link *finished)
{
    append_chain(finished, store_collect(store));
}

struct request *api_next(struct link *finished)
{
    struct link *first = list_take_first(finished);
    return first != NULL ? MEMBER_OF(first, struct request, link) : NULL;
}
