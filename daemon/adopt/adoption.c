#include "daemon/adopt/adoption.h"

#include "daemon/adopt/report.h"
#include "daemon/adopt/to_catalog.h"
#include "daemon/h5/header.h"
#include "daemon/h5/marks.h"

#define NAMED_OBSTACLES 8

static const char *obstacle_of(const struct h5_object *object)
{
    json_t *name = json_string(object->path);
    bool is_text = name != NULL;
    json_decref(name);
    return is_text ? object->obstacle : "a name that is not UTF-8";
}

static int refuse_by_name(const struct h5_objects *objects, struct error *err)
{
    for (size_t i = 0; i < objects->count; i++) {
        const struct h5_object *object = &objects->items[i];
        if (object->damage != NULL)
            return error_set(err, ERROR_CORRUPT, "/%s: %s", object->path, object->damage);
        if (object->later_format)
            return error_set(
                err, ERROR_UNSUPPORTED,
                "/%s is of a later format than this build's libhdf5 reads, or damaged. Build "
                "h5writerd against HDF5 2, or write the file without libver=\"latest\"",
                object->path);
    }
    struct buffer list = {0};
    size_t count = 0;
    for (size_t i = 0; i < objects->count; i++) {
        const char *obstacle = obstacle_of(&objects->items[i]);
        if (obstacle != NULL && count++ < NAMED_OBSTACLES)
            buffer_printf(&list, "%s%s (/%s)", count > 1 ? ", " : "", obstacle,
                          objects->items[i].path);
    }
    if (count > NAMED_OBSTACLES)
        buffer_printf(&list, " and %zu more", count - NAMED_OBSTACLES);
    if (count > 0)
        error_format(
            err, ERROR_UNSUPPORTED,
            "a store cannot keep %s. Write to it with h5writerd.File, which keeps everything, or "
            "adopt a copy without that",
            list.items);
    vec_free(&list);
    return count > 0 ? -1 : 0;
}

static bool has_store_marks(const struct h5_objects *objects)
{
    bool marked = false;
    vec_foreach (object, objects)
        marked |= json_object_get(object->attrs, MARK_STORE) != NULL ||
                  json_object_get(object->attrs, MARK_LAYOUT) != NULL;
    return marked;
}

/* Whatever libhdf5 would refuse later, it refuses now. */
static int try_header(const struct catalog *catalog, struct error *err)
{
    struct snapshot *snapshot = snapshot_take(catalog);
    struct h5_header header = {0};
    int result = h5_build_header(snapshot, block_ceil(snapshot->data_end + 1), &header, err);
    free(header.bytes);
    snapshot_free(snapshot);
    return result == 0 ? 0 : error_wrap(err, "a store's header cannot hold this");
}

int adoption_run(struct h5_reader *reader, struct h5_objects *objects,
                 const struct adopt_options *options, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err)
{
    struct adoption_input input = {
        reader, objects, options, old, old != NULL || has_store_marks(objects), notices};
    struct choices choices = {0};
    struct tallies tallies = {0};
    *catalog = catalog_new(0);
    bool good = refuse_by_name(objects, err) == 0 && layout_choose(&input, &choices, err) == 0 &&
                chunks_count(&input, &choices, &tallies, err) == 0 &&
                tallies_to_catalog(&input, &tallies, *catalog, err) == 0 &&
                try_header(*catalog, err) == 0;
    if (good) {
        adopt_report(&input, &tallies, *catalog);
    } else {
        catalog_free(*catalog);
        *catalog = NULL;
    }
    tallies_free(&tallies);
    choices_free(&choices);
    return good ? 0 : -1;
}
