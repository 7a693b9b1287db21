#include "client/ctl/open_files.h"

#include "base/text.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/summary.h"

#include <inttypes.h>

void open_files_print_title(const json_t *list)
{
    size_t count = json_array_size(json_object_get(list, "files")) +
                   json_array_size(json_object_get(list, "stores"));
    output_line("%s   %zu open file%s   served by pid %" PRIu64,
                json_string_value(json_object_get(list, "root")), count, output_plural(count),
                reply_count(list, "pid"));
}

char *open_files_progress(const json_t *store)
{
    const char *state = json_string_value(json_object_get(store, "state"));
    if (state == NULL)
        state = "open";
    if (!json_is_integer(json_object_get(store, "committed")))
        return memory_string(state);
    char *count = summary_count(store);
    if (strcmp(state, "open") == 0)
        return count;
    char *both = text_format("%s, %s", count, state);
    free(count);
    return both;
}
