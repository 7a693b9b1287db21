#include "client/ctl/reply.h"

bool reply_is_whole(const json_t *dataset)
{
    const char *rows = json_string_value(json_object_get(dataset, "rows"));
    return rows != NULL && strcmp(rows, "whole") == 0;
}

uint64_t reply_count(const json_t *reply, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(reply, key));
}

struct ranges reply_set(const json_t *reply, const char *key)
{
    struct ranges set = {0};
    ranges_from_json(json_object_get(reply, key), &set);
    return set;
}

char *reply_ranges(const json_t *reply, const char *key)
{
    struct ranges set = reply_set(reply, key);
    char *text = set.count > 0 ? memory_string(ranges_text(&set).text) : NULL;
    vec_free(&set);
    return text;
}
