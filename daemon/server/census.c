#include "daemon/server/census.h"

#include "base/text.h"

#include <unistd.h>

#define PATIENCE_SECONDS 2.0

void census_begin(struct census *census, struct folder *folder, void (*done)(struct census *census))
{
    *census = (struct census){.done = done, .folder = folder, .began = clock_now()};
    list_init(&census->link);
    list_append(folder_censuses(folder), &census->link);
}

bool census_finds_stalled(const struct census *census, const struct served *served)
{
    return served_phase(served) == STORE_OPEN && served_report(served)->asked_at < census->began;
}

/* True if there is nothing left to wait for. */
static bool ask_around(const struct census *census)
{
    bool complete = true;
    vec_foreach (served, folder_files(census->folder))
        if (census_finds_stalled(census, *served)) {
            served_refresh(*served);
            complete = false;
        }
    return complete;
}

void censuses_advance(struct folder *folder)
{
    struct link *censuses = folder_censuses(folder);
    for (struct link *link = censuses->next; link != censuses;) {
        struct census *census = MEMBER_OF(link, struct census, link);
        link = link->next;
        if (ask_around(census) || clock_now() - census->began > PATIENCE_SECONDS) {
            list_leave(&census->link);
            census->done(census);
        }
    }
}

static json_t *describe_store(const struct census *census, const struct served *served)
{
    static const char *const states[] = {
        [STORE_OPENING] = "opening", [STORE_OPEN] = "open", [STORE_CLOSING] = "closing"};
    static const char *const progress[] = {"total", "committed", "complete", "bytes"};
    json_t *store =
        json_pack("{so so ss sI}", "path", text_json(served_path(served)), "name",
                  text_json(served_name(served)), "state",
                  census_finds_stalled(census, served) ? "stalled" : states[served_phase(served)],
                  "clients", (json_int_t)served_count_clients(served));
    for (size_t i = 0; i < COUNT_OF(progress); i++) {
        json_t *value = json_object_get(served_report(served)->status, progress[i]);
        json_object_set(store, progress[i], value != NULL ? value : json_null());
    }
    return store;
}

json_t *census_list(const struct census *census, const char *path)
{
    json_t *files = json_array();
    json_t *stores = json_array();
    vec_foreach (served, folder_files(census->folder)) {
        if (path != NULL && strcmp(served_path(*served), path) != 0)
            continue;
        if (served_phase(*served) != STORE_CLOSED)
            json_array_append_new(stores, describe_store(census, *served));
        json_t *borrowers = served_describe_borrowers(*served);
        for (size_t i = 0; i < json_array_size(borrowers); i++)
            json_object_set_new(json_array_get(borrowers, i), "name",
                                text_json(served_name(*served)));
        json_array_extend(files, borrowers);
        json_decref(borrowers);
    }
    return json_pack("{so si so so}", "root", text_json(folder_commons(census->folder)->root.path),
                     "pid", getpid(), "files", files, "stores", stores);
}
