/* The request that tells which chunks the run, or some of its datasets, have. */
#include "daemon/api/handlers.h"

/* A chunk counts as committed if all of these have it. */
struct chunk_sets {
    const struct paged_ranges **items;
    size_t count, capacity;
};

/* Also gives the chunks that they are known to need. */
static int find_sets(struct store *store, const struct request *request, struct chunk_sets *sets,
                     struct range *known, struct error *err)
{
    const struct catalog *catalog = catalog_of(store);
    *known = catalog_known_chunks(catalog);
    if (json_is_integer(json_object_get(request->message, "dataset"))) {
        struct dataset *dataset = NULL;
        if (request_dataset(store, request, &dataset, err) != 0)
            return -1;
        if (!dataset_has_chunks(dataset))
            *known = (struct range){0, dataset->schema->value == NULL};
        vec_push(sets, &dataset->chunks);
        return 0;
    }
    /* A follower may come before its producer has declared anything. */
    bool is_early = catalog->run.datasets == 0 && json_object_get(request->message, "from") != NULL;
    struct datasets named = {0};
    if (!is_early && request_named(store, request, &named, err) != 0)
        return -1;
    vec_foreach (dataset, &named)
        vec_push(sets, &(*dataset)->chunks);
    if (named.count == 0)
        vec_push(sets, catalog_complete(catalog));
    vec_free(&named);
    return 0;
}

static uint64_t first_missing(const struct chunk_sets *sets, uint64_t from)
{
    uint64_t first = UINT64_MAX;
    vec_foreach (set, sets) {
        struct range run = paged_ranges_next(*set, from);
        first = MIN(first, run.start <= from ? run.stop : from);
    }
    return first;
}

static void add_lists(struct request *request, const struct chunk_sets *sets, struct range known)
{
    struct ranges missing = {0};
    vec_foreach (set, sets) {
        struct ranges gaps = paged_ranges_gaps(*set, known);
        ranges_add_all(&missing, &gaps);
        vec_free(&gaps);
    }
    if (!request_is_brief(request))
        request_reply_list(request, "committed", ranges_gaps(&missing, known));
    request_reply_list(request, "missing", missing);
}

int reply_chunks(struct store *store, struct request *request, struct error *err)
{
    uint64_t from = NO_NUMBER;
    struct chunk_sets sets = {0};
    struct range known;
    if (request_optional_number(request, "from", &from, err) != 0 ||
        find_sets(store, request, &sets, &known, err) != 0)
        return -1;
    if (from != NO_NUMBER)
        json_object_set_new(request->reply, "next", number_json(first_missing(&sets, from)));
    else
        add_lists(request, &sets, known);
    vec_free(&sets);
    const struct catalog *catalog = catalog_of(store);
    return json_object_update_new(request->reply, json_pack("{so so}", "total",
                                                            status_total(catalog_total(catalog)),
                                                            "epoch", number_json(catalog->epoch)));
}
