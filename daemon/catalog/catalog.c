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
    catalog->members = json_pack("{s{}}", "");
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
    vec_free(&catalog->releasing);
    coverage_free(&catalog->run.committed);
    coverage_free(&catalog->run.protected);
    vec_free(&catalog->run.with_remnants);
    map_clear(&catalog->datasets_by_name);
    json_decref(catalog->groups);
    json_decref(catalog->members);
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

static struct dataset **place_of(const struct catalog *catalog, uint64_t id)
{
    if (catalog->datasets.count == 0)
        return NULL;
    return bsearch(&id, catalog->datasets.items, catalog->datasets.count, sizeof(struct dataset *),
                   compare_id);
}

struct dataset *catalog_dataset(const struct catalog *catalog, uint64_t id)
{
    struct dataset **found = place_of(catalog, id);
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

static int compare_datasets(const void *a, const void *b)
{
    return compare_id(&(uint64_t){(*(struct dataset *const *)a)->id}, b);
}

static void list_one(const struct catalog *catalog, const char *path, struct datasets *datasets,
                     json_t *groups)
{
    struct dataset *dataset = catalog_find(catalog, path);
    if (dataset != NULL)
        vec_push(datasets, dataset);
    else if (json_object_get(catalog->groups, path) != NULL)
        json_array_append_new(groups, json_string(path));
}

static void list_members(const struct catalog *catalog, const char *group,
                         struct datasets *datasets, json_t *groups)
{
    const char *path;
    json_t *unused;
    json_object_foreach (json_object_get(catalog->members, group), path, unused)
        list_one(catalog, path, datasets, groups);
}

void catalog_list(const struct catalog *catalog, const char *path, struct datasets *datasets,
                  json_t *groups)
{
    size_t next = json_array_size(groups);
    if (*path == '\0')
        list_members(catalog, path, datasets, groups);
    else
        list_one(catalog, path, datasets, groups);
    for (; next < json_array_size(groups); next++)
        list_members(catalog, json_string_value(json_array_get(groups, next)), datasets, groups);
    if (datasets->count > 1)
        qsort(datasets->items, datasets->count, sizeof(struct dataset *), compare_datasets);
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

/* The members of the group that holds `path`, of which `length` bytes count. */
static json_t *siblings_of(const struct catalog *catalog, const char *path, size_t length)
{
    while (length > 0 && path[--length] != '/')
        continue;
    return json_object_getn(catalog->members, path, length);
}

static void add_group(struct catalog *catalog, const char *path, size_t length)
{
    if (json_object_getn(catalog->groups, path, length) != NULL)
        return;
    json_object_setn_new(catalog->groups, path, length, json_object());
    json_object_setn_new(catalog->members, path, length, json_object());
    json_object_setn_new(siblings_of(catalog, path, length), path, length, json_null());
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

static bool is_fixed(const struct dataset *dataset)
{
    return dataset_has_chunks(dataset) && !dataset->schema->grows;
}

/* No dataset before the position `from` is fixed. */
static void find_first_fixed(struct catalog *catalog, size_t from)
{
    while (from < catalog->datasets.count && !is_fixed(catalog->datasets.items[from]))
        from++;
    catalog->run.first_fixed =
        from < catalog->datasets.count ? catalog->datasets.items[from] : NULL;
}

size_t catalog_position(const struct catalog *catalog, const struct dataset *dataset)
{
    return (size_t)(place_of(catalog, dataset->id) - catalog->datasets.items);
}

struct dataset *catalog_add(struct catalog *catalog, uint32_t id, struct schema *schema)
{
    size_t count = catalog->datasets.count;
    assert(count == 0 || catalog->datasets.items[count - 1]->id < id);
    add_parents(catalog, schema->name);
    struct dataset *dataset = dataset_new(id, schema);
    size_t length = strlen(schema->name);
    map_add(&catalog->datasets_by_name, schema->name, length, dataset);
    json_object_set_new(siblings_of(catalog, schema->name, length), schema->name, json_null());
    catalog->next_id = MAX(catalog->next_id, id + 1);
    vec_push(&catalog->datasets, dataset);
    catalog->run.datasets += dataset_has_chunks(dataset);
    if (catalog->run.first_fixed == NULL)
        find_first_fixed(catalog, count);
    return dataset;
}

void catalog_reshape(struct catalog *catalog, struct dataset *dataset, struct schema *schema)
{
    schema_release(dataset->schema);
    dataset->schema = schema;
    const struct dataset *first = catalog->run.first_fixed;
    if (dataset == first)
        find_first_fixed(catalog, catalog_position(catalog, dataset));
    else if (is_fixed(dataset) && (first == NULL || dataset->id < first->id))
        catalog->run.first_fixed = dataset;
}

/* Takes datasets, given by rising id, out of the catalog's list. */
static void unlist(struct catalog *catalog, const struct datasets *gone)
{
    if (gone->count == 0)
        return;
    struct datasets *all = &catalog->datasets;
    size_t kept = catalog_position(catalog, gone->items[0]);
    size_t next = kept;
    size_t search_from = SIZE_MAX;
    vec_foreach (dataset, gone) {
        while (all->items[next] != *dataset)
            all->items[kept++] = all->items[next++];
        next++;
        if (*dataset == catalog->run.first_fixed)
            search_from = kept;
        catalog->run.datasets -= dataset_has_chunks(*dataset);
    }
    vec_erase(all, kept, next - kept);
    if (search_from != SIZE_MAX)
        find_first_fixed(catalog, search_from);
}

void catalog_delete(struct catalog *catalog, const char *path)
{
    struct datasets datasets = {0};
    json_t *groups = json_array();
    catalog_list(catalog, path, &datasets, groups);
    catalog_abandon(catalog, &datasets);
    unlist(catalog, &datasets);
    if (*path == '\0') {
        json_object_set_new(catalog->groups, "", json_object());
        json_object_set_new(catalog->members, "", json_object());
    } else {
        json_object_del(siblings_of(catalog, path, strlen(path)), path);
    }
    for (size_t i = 0; i < json_array_size(groups); i++) {
        json_object_del(catalog->groups, json_string_value(json_array_get(groups, i)));
        json_object_del(catalog->members, json_string_value(json_array_get(groups, i)));
    }
    vec_foreach (dataset, &datasets) {
        const char *name = (*dataset)->schema->name;
        map_remove(&catalog->datasets_by_name, name, strlen(name));
        dataset_destroy(*dataset);
    }
    json_decref(groups);
    vec_free(&datasets);
}
