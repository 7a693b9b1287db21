#include "proto/operations.h"

#include <string.h>

static const struct {
    const char *name;
    unsigned traits;
} table[OPERATION_COUNT] = {[OPERATION_COMMIT] = {NULL, TRAIT_CHANGES},
#define X(operation, name, traits) [operation] = {name, traits},
                            OPERATION_TABLE(X)
#undef X
};

enum operation operation_of(const json_t *message)
{
    if (message == NULL)
        return OPERATION_COMMIT;
    const char *name = json_string_value(json_object_get(message, "op"));
    for (int i = 0; name != NULL && i < OPERATION_COUNT; i++)
        if (table[i].name != NULL && strcmp(table[i].name, name) == 0)
            return (enum operation)i;
    return OPERATION_UNKNOWN;
}

const char *operation_name(enum operation operation)
{
    return table[operation].name;
}

bool operation_has(enum operation operation, enum operation_trait trait)
{
    return (table[operation].traits & trait) != 0;
}
