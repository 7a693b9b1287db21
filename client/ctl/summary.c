#include "client/ctl/summary.h"

#include "base/text.h"
#include "client/ctl/output.h"
#include "client/ctl/reply.h"
#include "client/ctl/session.h"

#include <float.h>
#include <inttypes.h>

#define FINGERPRINT_COLUMNS 500

char *summary_title(const json_t *status, bool served, unsigned width)
{
    const char *store = json_string_value(json_object_get(status, "store"));
    char *server = served ? text_format("served by pid %" PRIu64, reply_count(status, "pid"))
                          : memory_string("no daemon is running");
    char *line = text_format("%s   %s   %s", store != NULL ? store : "",
                             text_size(reply_count(status, "bytes")).text, server);
    const char *slash = strrchr(line, '/');
    if (width > 0 && strlen(line) >= width && slash != NULL)
        memmove(line, slash + 1, strlen(slash + 1) + 1);
    free(server);
    return line;
}

char *summary_count(const json_t *status)
{
    uint64_t committed = reply_count(status, "committed");
    uint64_t total = reply_count(status, "total");
    if (json_is_integer(json_object_get(status, "total")))
        return text_format("%" PRIu64 " of %" PRIu64 " chunk%s", committed, total,
                           output_plural(total));
    return text_format("%" PRIu64 " chunk%s, total unknown", committed, output_plural(committed));
}

char *summary_progress(const json_t *status, struct progress *progress, unsigned width)
{
    char *label = summary_count(status);
    progress_record(progress, reply_count(status, "committed"), reply_count(status, "bytes"));
    char *line = progress_line(progress, reply_count(status, "total"), label, width);
    free(label);
    return line;
}

char *summary_missing(const json_t *status)
{
    char *missing = reply_ranges(status, "missing");
    if (missing == NULL && json_is_true(json_object_get(status, "complete")))
        return memory_string("complete");
    if (missing == NULL)
        return text_format("next: %" PRIu64, reply_count(status, "next"));
    char *line = text_format("missing: %s", missing);
    free(missing);
    return line;
}

char *summary_fingerprint(const json_t *status, unsigned width)
{
    const json_t *fingerprint = json_object_get(status, "fingerprint");
    if (fingerprint == NULL || json_is_null(fingerprint))
        return NULL;
    /* With the fewest digits that are exact, 0.1 is not shown as 0.10000000000000001. */
    char *text = json_dumps(fingerprint, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG));
    json_t *reread = json_loads(text, JSON_DECODE_ANY, NULL);
    if (!json_equal(reread, fingerprint)) {
        free(text);
        text = json_dumps(fingerprint, JSON_ENCODE_ANY);
    }
    char *line = text_format("fingerprint: %s", text);
    char *fitted = output_fit(line, width > 0 ? width : FINGERPRINT_COLUMNS);
    json_decref(reread);
    free(line);
    free(text);
    return fitted;
}

void summary_print_reductions(const json_t *status)
{
    const json_t *reduced = json_object_get(status, "reduced");
    if (json_array_size(reduced) > 0)
        output_line("reduced on %s:", json_string_value(json_object_get(status, "file_system")));
    for (size_t i = 0; i < json_array_size(reduced); i++)
        output_line("  %s", json_string_value(json_array_get(reduced, i)));
}

int summary_warn_if_unshown(const struct invocation *call, const json_t *status)
{
    struct error why = {0};
    if (error_from_json(json_object_get(status, "publish_error"), &why) == 0)
        return 0;
    char *command = session_command(call, "resume");
    output_note("The change is committed, but h5py still sees the file as it was: %s. Then run: %s",
                why.message, command);
    free(command);
    error_clear(&why);
    return 1;
}
