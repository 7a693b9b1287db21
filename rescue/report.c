#include "rescue/report.h"

#include "base/text.h"

json_t *report_new(void)
{
    return json_pack("{s[] s[] s[] s[] s{} s{} s{} s{} s{} si si sn}", "problems", "beyond_repair",
                     "fixes", "notes", "lost_rows", "unwritten_rows", "inferred_rows",
                     "unchecked_rows", "datasets", "unflushed_bytes", 0, "scan_bytes", 0, "next");
}

static json_t *sentence(char *text)
{
    json_t *string = text_json(text);
    free(text);
    return string;
}

void report_add(json_t *report, const char *key, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(json_object_get(report, key), sentence(text_vformat(format, args)));
    va_end(args);
}

void report_hopeless(json_t *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_t *line = sentence(text_vformat(format, args));
    va_end(args);
    json_array_append(json_object_get(report, "problems"), line);
    json_array_append_new(json_object_get(report, "beyond_repair"), line);
}

void report_put_first(json_t *report, json_t *earlier)
{
    const char *key = NULL;
    json_t *sentences = NULL;
    json_object_foreach (earlier, key, sentences)
        for (size_t i = 0; i < json_array_size(sentences); i++)
            json_array_insert(json_object_get(report, key), i, json_array_get(sentences, i));
}

static void set_for_dataset(json_t *report, const char *key, const char *dataset, json_t *value)
{
    json_t *name = text_json(dataset);
    json_object_set_new(json_object_get(report, key), json_string_value(name), value);
    json_decref(name);
}

void report_rows(json_t *report, const char *key, const char *dataset, const struct ranges *rows)
{
    if (rows->count > 0)
        set_for_dataset(report, key, dataset, ranges_to_json(rows));
}

void report_dataset(json_t *report, const char *dataset, uint64_t rows, uint64_t intact)
{
    set_for_dataset(report, "datasets", dataset,
                    json_pack("{sI sI}", "rows", (json_int_t)rows, "intact", (json_int_t)intact));
}

void report_next(json_t *report, const char *command, const char *path)
{
    char *word = text_shell_word(path);
    json_object_set_new(
        report, "next",
        sentence(text_format("h5writerctl %s %s%s", command, path[0] == '-' ? "./" : "", word)));
    free(word);
}

void report_next_repair(json_t *report, const char *path, const struct rescue_options *options)
{
    report_next(report, options->read_all ? "repair --read-all" : "repair", path);
}

void report_advise_reading(json_t *report, const char *path)
{
    report_add(report, "notes", "Some rows are present, not read. doctor --read-all reads them.");
    if (json_is_null(json_object_get(report, "next")))
        report_next(report, "doctor --read-all", path);
}

void report_writer(json_t *report, const char *path, const char *writer)
{
    report_hopeless(report,
                    "It is still open for writing in %s, so it was not examined. Let that "
                    "finish, or stop it, and ask again.",
                    writer);
    report_next(report, "doctor", path);
}

size_t report_count(const json_t *report, const char *key)
{
    const json_t *value = json_object_get(report, key);
    return json_array_size(value) + json_object_size(value);
}

uint64_t report_unflushed_bytes(const json_t *report)
{
    return (uint64_t)json_integer_value(json_object_get(report, "unflushed_bytes"));
}
