/* The catalog's names: groups and datasets. */
#include "daemon/catalog/catalog.h"

#include "base/text.h"

#include <assert.h>

struct catalog *catalog_new(uint64_t store_id)
{
    struct catalog *catalog = memory_zeroed(sizeof *catalog);
    catalog->store_id = store_id;
    catalog->declared_total = TOTAL_UNKNOWN;
    catalog->next_id = 1;
    catalog->groups = json_pack("{s{}}", "");
    catalog->serials = serials_new();
    return catalog;
}

void catalog_free(struct catalog *catalog)
{
    if (catalog == NULL)
        return;
    vec_foreach (dataset, &catalog->datasets)
        dataset_destroy(*dataset);
    vec_free(&catalog->datasets);
    vec_free(&catalog->released);
    map_clear(&catalog->datasets_by_name);
    json_decref(catalog->groups);
    json_decref(catalog->origin);
    serials_free(catalog->serials);
    free(catalog->fingerprint);
    free(catalog);
}

static int compare_id(const void *key, const void *item)
{
    uint64_t wanted = *(const uint64_t *)key;
    uint64_t id = (*(struct dataset *const *)item)->id;
    return (wanted > id) - (wanted < id);
}

struct dataset *catalog_dataset(const struct catalog *catalog, uint64_t id)
{
    if (catalog->datasets.count == 0)
        return NULL;
    struct dataset **found = bsearch(&id, catalog->datasets.items, catalog->datasets.count,
                                     sizeof(struct dataset *), compare_id);
    return found != NULL ? *found : NULL;
}

struct dataset *catalog_find(const struct catalog *catalog, const char *name)
{
    return map_get(&catalog->datasets_by_name, name, strlen(name));
}

struct dataset *catalog_spans_of(const struct catalog *catalog, const struct dataset *ragged)
{
    if (ragged->schema->layout != LAYOUT_RAGGED)
        return NULL;
    char *name = text_format("%s_spans", ragged->schema->name);
    struct dataset *spans = catalog_find(catalog, name);
    free(name);
    return spans != NULL && spans->schema->spans ? spans : NULL;
}

bool catalog_belong_together(const struct catalog *catalog, const struct dataset *a,
                             const struct dataset *b)
{
    return a == b || catalog_spans_of(catalog, a) == b || catalog_spans_of(catalog, b) == a;
}

json_t *catalog_attrs(const struct catalog *catalog, const char *path)
{
    const struct dataset *dataset = catalog_find(catalog, path);
    return dataset != NULL ? dataset->attrs : json_object_get(catalog->groups, path);
}

bool path_is_within(const char *path, const char *parent)
{
    size_t length = strlen(parent);
    return length == 0 ||
           (strncmp(path, parent, length) == 0 && (path[length] == '\0' || path[length] == '/'));
}

/* If it is, all above it are groups too. Looking each up would take seconds in deep groups. */
static bool parent_is_group(const struct catalog *catalog, const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash == NULL || json_object_getn(catalog->groups, path, (size_t)(slash - path)) != NULL;
}

int catalog_check_name(const struct catalog *catalog, const char *name, struct error *err)
{
    if (catalog_attrs(catalog, name) != NULL)
        return error_set(err, ERROR_MISMATCH, "the name \"%s\" is taken by a %s", name,
                         catalog_find(catalog, name) != NULL ? "dataset" : "group");
    if (parent_is_group(catalog, name))
        return 0;
    for (const char *slash = strchr(name, '/'); slash != NULL; slash = strchr(slash + 1, '/'))
        if (map_get(&catalog->datasets_by_name, name, (size_t)(slash - name)) != NULL)
            return error_set(err, ERROR_MISMATCH,
                             "\"%s\" cannot be made, since \"%.*s\" is a dataset and not a group",
                             name, (int)(slash - name), name);
    return 0;
}

static void add_group(struct catalog *catalog, const char *path, size_t length)
{
    if (json_object_getn(catalog->groups, path, length) == NULL)
        json_object_setn_new(catalog->groups, path, length, json_object());
}

static void add_parents(struct catalog *catalog, const char *path)
{
    if (parent_is_group(catalog, path))
        return;
    for (const char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/'))
        add_group(catalog, path, (size_t)(slash - path));
}

void catalog_add_group(struct catalog *catalog, const char *path)
{
    add_parents(catalog, path);
    add_group(catalog, path, strlen(path));
}

struct dataset *catalog_add(struct catalog *catalog, uint32_t id, struct schema *schema)
{
    size_t count = catalog->datasets.count;
    assert(count == 0 || catalog->datasets.items[count - 1]->id < id);
    add_parents(catalog, schema->name);
    struct dataset *dataset = dataset_new(id, schema);
    map_add(&catalog->datasets_by_name, schema->name, strlen(schema->name), dataset);
    catalog->next_id = MAX(catalog->next_id, id + 1);
    vec_push(&catalog->datasets, dataset);
    return dataset;
}

void catalog_reshape(struct dataset *dataset, struct schema *schema)
{
    schema_release(dataset->schema);
    dataset->schema = schema;
}

void catalog_delete(struct catalog *catalog, const char *path)
{
    size_t kept = 0;
    vec_foreach (dataset, &catalog->datasets) {
        if (!path_is_within((*dataset)->schema->name, path)) {
            catalog->datasets.items[kept++] = *dataset;
            continue;
        }
        catalog_drop_from(catalog, *dataset, (struct range){0, UINT64_MAX});
        catalog_drop_remnants(catalog, *dataset, &(*dataset)->remnant_rows);
        map_remove(&catalog->datasets_by_name, (*dataset)->schema->name,
                   strlen((*dataset)->schema->name));
        dataset_destroy(*dataset);
    }
    catalog->datasets.count = kept;
    const char *name;
    json_t *attrs;
    void *next;
    json_object_foreach_safe (catalog->groups, next, name, attrs)
        if (path_is_within(name, path))
            json_object_del(catalog->groups, name);
    catalog_add_group(catalog, "");
}
