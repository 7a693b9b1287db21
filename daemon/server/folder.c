#include "daemon/server/folder.h"

struct folder {
    uv_loop_t *loop;
    struct served *served;
    const char *stopping;
    struct root root;
    struct link clients;
    struct page_budget page_budget;
    struct payloads spares;
};

struct folder *folder_new(uv_loop_t *loop, const char *path, struct served *served,
                          const struct server_options *options)
{
    struct folder *folder = memory_zeroed(sizeof *folder);
    *folder = (struct folder){
        .loop = loop,
        .served = served,
        .root = {io_system(), path, .is_file = served != NULL, .confines = !options->private},
        .page_budget.limit = options->memory / 2 / BLOCK};
    list_init(&folder->clients);
    return folder;
}

void folder_free(struct folder *folder)
{
    assert(folder == NULL || list_empty(&folder->clients));
    free(folder);
}

void folder_stop(struct folder *folder, const char *why)
{
    if (folder->served != NULL)
        served_stop(folder->served, why);
    else if (folder->stopping == NULL)
        folder->stopping = why;
}

const char *folder_stopping(const struct folder *folder)
{
    return folder->served != NULL ? served_stopping(folder->served) : folder->stopping;
}

struct served *folder_served(const struct folder *folder)
{
    return folder->served;
}

const struct root *folder_root(const struct folder *folder)
{
    return &folder->root;
}

bool folder_is_private(const struct folder *folder)
{
    return !folder->root.confines;
}

uv_loop_t *folder_loop(const struct folder *folder)
{
    return folder->loop;
}

struct page_budget *folder_page_budget(struct folder *folder)
{
    return &folder->page_budget;
}

struct payloads *folder_spares(struct folder *folder)
{
    return &folder->spares;
}

struct link *folder_clients(struct folder *folder)
{
    return &folder->clients;
}
