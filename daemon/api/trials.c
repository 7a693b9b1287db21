#include "daemon/api/trials.h"

#include "daemon/h5/header.h"

#include <assert.h>

/* A plain type is a name, such as "<f4". */
static bool has_composite_type(const json_t *holder)
{
    return json_is_object(json_object_get(holder, "type"));
}

/* H5Tdecode trusts its bytes. */
static int refuse_encoded(const json_t *type, struct error *err)
{
    if (type_is_encoded(type))
        return error_set(err, ERROR_UNSUPPORTED, "only an adopted file can bring this type");
    return 0;
}

/* What is invalid gets no verdict, here or below, since the handler finds the same fault first. */
static void try_dataset(const json_t *definition, json_t *refusals)
{
    struct schema *schema = NULL;
    struct error err = {0};
    if (schema_plan(definition, &schema, &err) == 0 &&
        (refuse_encoded(schema->type, &err) != 0 || h5_check_schema(schema, &err) != 0))
        json_object_set_new(refusals, schema->name, error_to_json(&err));
    schema_release(schema);
    error_clear(&err);
}

static void try_attribute(const char *name, const json_t *value, json_t *refusals)
{
    json_t *alone = json_pack("{so}", name, json_deep_copy(value));
    struct error err = {0};
    if (strlen(name) <= NAME_LIMIT && value_check(value, &err) == 0 &&
        (refuse_encoded(json_object_get(value, "type"), &err) != 0 ||
         h5_check_attrs(alone, &err) != 0))
        json_object_set_new(refusals, name, error_to_json(&err));
    json_decref(alone);
    error_clear(&err);
}

static bool visit_dataset(const json_t *definition, json_t *refusals)
{
    bool is_composite =
        has_composite_type(definition) || has_composite_type(json_object_get(definition, "value"));
    if (is_composite && refusals != NULL)
        try_dataset(definition, refusals);
    return is_composite;
}

/* Whether the message has any composite type. Each is tried, unless `refusals` is NULL. */
static bool visit_types(const json_t *message, json_t *refusals)
{
    bool any = visit_dataset(json_object_get(message, "dataset"), refusals);
    const json_t *definitions = json_object_get(message, "datasets");
    for (size_t i = 0; i < json_array_size(definitions); i++)
        any |= visit_dataset(json_array_get(definitions, i), refusals);
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(message, "attrs"), name, value) {
        any |= has_composite_type(value);
        if (has_composite_type(value) && refusals != NULL)
            try_attribute(name, value, refusals);
    }
    return any;
}

bool trials_needed(const json_t *message)
{
    return operation_has(operation_of(message), TRAIT_NEW_TYPES) && visit_types(message, NULL);
}

void trials_run(struct request *request)
{
    assert(worker_is(WORKER_BUILD));
    request->private.refusals = json_object();
    visit_types(request->message, request->private.refusals);
}

int trials_check(const struct request *request, const char *name, struct error *err)
{
    assert(operation_has(request->private.operation, TRAIT_NEW_TYPES));
    return error_from_json(json_object_get(request->private.refusals, name), err);
}
