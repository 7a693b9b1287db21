#include "daemon/adopt/adoption.h"

#include "base/text.h"
#include "daemon/h5/header.h"
#include "daemon/h5/marks.h"

#define NAMED_OBSTACLES 8

void adopt_notice(struct adoption *adoption, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    json_array_append_new(adoption->notices, text_json(text));
    free(text);
}

struct member *member_find(const struct adoption *adoption, const char *path)
{
    for (size_t i = 0; i < adoption->members.count; i++) {
        if (strcmp(adoption->members.items[i].object->path, path) == 0)
            return &adoption->members.items[i];
    }
    return NULL;
}

struct ranges member_rows(const struct member *member, const struct ranges *chunks)
{
    uint64_t size = member->schema->chunk_rows;
    uint64_t length = member->object->shape[0];
    uint64_t count = divide_up(length, size);
    struct ranges rows = {0};
    for (size_t i = 0; i < chunks->count && chunks->items[i].start < count; i++)
        ranges_add(&rows, (struct range){chunks->items[i].start * size,
                                         MIN(MIN(chunks->items[i].stop, count) * size, length)});
    return rows;
}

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
            "a store cannot keep %s. Remove that with h5py, or copy the rest to a new file",
            list.items);
    vec_free(&list);
    return count > 0 ? -1 : 0;
}

static void gather_members(struct adoption *adoption)
{
    const struct catalog *old = adoption->old;
    adoption->was_store = old != NULL;
    vec_foreach (object, &adoption->objects) {
        adoption->was_store |= json_object_get(object->attrs, MARK_STORE) != NULL ||
                               json_object_get(object->attrs, MARK_LAYOUT) != NULL;
        if (object->kind != H5_GROUP)
            vec_push(&adoption->members,
                     (struct member){
                         .object = object,
                         .old = old != NULL ? catalog_find(old, object->path) : NULL,
                         .tiles.entry_size = sizeof(struct tile),
                     });
    }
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

static void adoption_clear(struct adoption *adoption)
{
    vec_foreach (member, &adoption->members) {
        json_decref(member->layout);
        schema_release(member->schema);
        table_free(&member->tiles);
        vec_free(&member->stored_rows);
        vec_free(&member->touched_rows);
        vec_free(&member->chunks);
        vec_free(&member->excluded);
        vec_free(&member->remnants);
        vec_free(&member->hidden);
        vec_free(&member->places);
        free(member->decoded.bytes);
    }
    vec_free(&adoption->members);
}

int adoption_run(struct h5_reader *reader, struct h5_objects *objects,
                 const struct adopt_options *options, const struct catalog *old,
                 struct catalog **catalog, json_t *notices, struct error *err)
{
    struct adoption adoption = {
        .old = old, .reader = reader, .objects = *objects, .notices = notices};
    if (options != NULL)
        adoption.options = *options;
    gather_members(&adoption);
    *catalog = catalog_new(0);
    bool good = refuse_by_name(&adoption.objects, err) == 0 &&
                adopt_choose_layouts(&adoption, err) == 0 &&
                adopt_count_chunks(&adoption, err) == 0;
    if (good)
        adopt_find_remnants(&adoption);
    good = good && adopt_keep_placeholders(&adoption, err) == 0 &&
           adopt_fill_catalog(&adoption, *catalog, err) == 0 && try_header(*catalog, err) == 0;
    if (good) {
        adopt_report(&adoption, *catalog);
    } else {
        catalog_free(*catalog);
        *catalog = NULL;
    }
    adoption_clear(&adoption);
    return good ? 0 : -1;
}
