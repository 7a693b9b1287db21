#include "daemon/server/folder.h"

#include "daemon/server/admission.h"

/* A name on its way to a path. All who ask for the name meanwhile share it, so clients that keep
 * coming back to a disk that hangs cost one thread. */
struct resolution {
    struct errand errand;
    struct folder *folder;
    struct link member, visits;
    struct buffer name;
    char *path;
    struct error error;
};

struct folder {
    const struct commons *commons;
    struct served *only;
    struct served_list files;
    struct link resolutions;
    const char *stopping;
    struct served_list closed; /* held: those that folder_close found busy */

    struct link clients, censuses;
    struct page_budget page_budget;
    struct payloads spares;
};

struct folder *folder_new(const struct commons *commons, struct served *only)
{
    struct folder *folder = memory_zeroed(sizeof *folder);
    *folder = (struct folder){.commons = commons,
                              .only = only,
                              .page_budget.limit = commons->options->memory / 2 / BLOCK};
    list_init(&folder->resolutions);
    list_init(&folder->clients);
    list_init(&folder->censuses);
    if (only != NULL) {
        served_hold(only);
        vec_push(&folder->files, only);
    }
    return folder;
}

void folder_free(struct folder *folder)
{
    if (folder == NULL)
        return;
    assert(list_empty(&folder->clients) && list_empty(&folder->resolutions));
    if (folder->only != NULL)
        served_release(folder->only);
    vec_foreach (served, &folder->closed)
        served_release(*served);
    vec_foreach (served, &folder->files)
        served_free(*served);
    vec_free(&folder->closed);
    vec_free(&folder->files);
    free(folder);
}

/* From a name to a file */

static int find_or_add(struct folder *folder, const char *path, struct served **found,
                       struct error *err)
{
    struct served_list *files = &folder->files;
    size_t at = 0;
    while (at < files->count && strcmp(served_path(files->items[at]), path) < 0)
        at++;
    if (at == files->count || strcmp(served_path(files->items[at]), path) != 0) {
        if (admission_check_file(folder->commons->connections, files->count, err) != 0)
            return error_wrap(err, "%s", path);
        struct served *served = served_new(folder->commons, path);
        vec_insert(files, at, served);
    }
    *found = files->items[at];
    return 0;
}

static void resolve(struct errand *errand)
{
    struct resolution *resolution = MEMBER_OF(errand, struct resolution, errand);
    (void)names_resolve(&resolution->folder->commons->root, &resolution->name, &resolution->path,
                        &resolution->error);
}

static void end_resolution(struct errand *errand)
{
    struct resolution *resolution = MEMBER_OF(errand, struct resolution, errand);
    struct served *served = NULL;
    list_leave(&resolution->member);
    if (resolution->path != NULL)
        (void)find_or_add(resolution->folder, resolution->path, &served, &resolution->error);
    while (!list_empty(&resolution->visits)) {
        struct visit *visit = MEMBER_OF(resolution->visits.next, struct visit, link);
        if (served != NULL)
            served_visit(served, visit);
        else
            visit_refuse(visit, &resolution->error);
    }
    vec_free(&resolution->name);
    error_clear(&resolution->error);
    free(resolution->path);
    free(resolution);
}

static struct resolution *find_or_begin_resolution(struct folder *folder, const struct buffer *name)
{
    for (struct link *link = folder->resolutions.next; link != &folder->resolutions;
         link = link->next) {
        struct resolution *other = MEMBER_OF(link, struct resolution, member);
        if (other->name.count == name->count &&
            (name->count == 0 || memcmp(other->name.items, name->items, name->count) == 0))
            return other;
    }
    struct resolution *resolution = memory_zeroed(sizeof *resolution);
    resolution->errand =
        (struct errand){.kind = ERRAND_RESOLVE, .run = resolve, .done = end_resolution};
    resolution->folder = folder;
    if (name->count > 0)
        buffer_add(&resolution->name, name->items, name->count);
    list_init(&resolution->visits);
    list_init(&resolution->member);
    list_append(&folder->resolutions, &resolution->member);
    errands_start(folder->commons->errands, &resolution->errand);
    return resolution;
}

void folder_visit(struct folder *folder, const struct buffer *name, struct visit *visit)
{
    assert(loop_is_this_thread());
    list_init(&visit->link);
    if (folder->only != NULL && name->count == 0)
        served_visit(folder->only, visit);
    else
        list_append(&find_or_begin_resolution(folder, name)->visits, &visit->link);
}

/* The turn of the loop */

bool folder_collect(struct folder *folder)
{
    bool any = false;
    vec_foreach (served, &folder->files)
        any |= served_collect(*served);
    return any;
}

void folder_advance(struct folder *folder)
{
    size_t kept = 0;
    vec_foreach (served, &folder->files) {
        served_advance(*served);
        if (served_is_at_rest(*served) && !served_is_held(*served))
            served_free(*served);
        else
            folder->files.items[kept++] = *served;
    }
    folder->files.count = kept;
}

void folder_tick(struct folder *folder)
{
    vec_foreach (served, &folder->files)
        served_tick(*served);
}

/* The stop */

void folder_stop(struct folder *folder, const char *why)
{
    if (folder->only != NULL)
        served_stop(folder->only, why);
    else if (folder->stopping == NULL)
        folder->stopping = why;
}

const char *folder_stopping(const struct folder *folder)
{
    return folder->only != NULL ? served_stopping(folder->only) : folder->stopping;
}

void folder_close(struct folder *folder)
{
    vec_foreach (served, &folder->files) {
        if (served_is_at_rest(*served))
            continue;
        served_hold(*served);
        vec_push(&folder->closed, *served);
        served_stop(*served, folder_stopping(folder));
        served_advance(*served);
    }
}

bool folder_has_closed(const struct folder *folder, struct error *failure)
{
    if (!errands_are_done(folder->commons->errands))
        return false;
    vec_foreach (served, &folder->files)
        if (!served_is_at_rest(*served))
            return false;
    vec_foreach (served, &folder->closed)
        if (failure->code == ERROR_NONE && served_failure(*served)->code != ERROR_NONE)
            error_assign(failure, served_failure(*served));
    return true;
}

/* Its parts */

const struct commons *folder_commons(const struct folder *folder)
{
    return folder->commons;
}

struct served *folder_only_file(const struct folder *folder)
{
    return folder->only;
}

const struct served_list *folder_files(const struct folder *folder)
{
    return &folder->files;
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

struct link *folder_censuses(struct folder *folder)
{
    return &folder->censuses;
}
