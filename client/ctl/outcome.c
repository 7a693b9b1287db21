#include "client/ctl/outcome.h"

#include "client/ctl/output.h"
#include "client/ctl/reply.h"

void outcome_print(const struct invocation *call, const json_t *path, const json_t *result)
{
    if (call->json) {
        output_json(result);
        return;
    }
    const json_t *notices = json_object_get(result, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++)
        output_line("%s", json_string_value(json_array_get(notices, i)));

    const json_t *total = json_object_get(result, "total");
    json_int_t committed = json_integer_value(json_object_get(result, "committed"));
    if (json_is_integer(total))
        output_line("%s holds %lld of %lld chunks.", json_string_value(path), committed,
                    json_integer_value(total));
    else
        output_line("%s holds %lld chunk%s; the total is unknown.", json_string_value(path),
                    committed, output_plural((uint64_t)committed));

    char *missing = reply_ranges(result, "missing");
    if (missing != NULL)
        output_line("missing: %s", missing);
    free(missing);
}
