/* Lets a definition choose its own tile. The store plans several columns only for rows of over
 * 1 MiB, which are too slow to judge by the thousand, but it serves any tile of an adopted file.
 * Makefile.am has the linker send the store's calls of schema_plan here. */
#include "daemon/catalog/schema.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(schema_plan) __real_schema_plan, __wrap_schema_plan;

int __wrap_schema_plan(const json_t *definition, struct schema **schema, struct error *err)
{
    if (__real_schema_plan(definition, schema, err) != 0)
        return -1;
    json_t *tiling = json_object_get(definition, "tiling");
    if (tiling == NULL)
        return 0;
    json_t *description = json_deep_copy((*schema)->json);
    json_object_update(description, tiling);
    schema_release(*schema);
    int result = schema_parse(description, schema, err);
    json_decref(description);
    return result;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
