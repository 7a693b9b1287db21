#include "client/ctl/invocation.h"

const char *option_text(const struct invocation *call, const char *name)
{
    vec_foreach (argument, &call->arguments)
        if (strcmp(argument->option, name) == 0)
            return argument->value;
    return NULL;
}

bool option_given(const struct invocation *call, const char *name)
{
    return option_text(call, name) != NULL;
}

struct option_values option_values(const struct invocation *call, const char *name)
{
    struct option_values values = {0};
    vec_foreach (argument, &call->arguments)
        if (strcmp(argument->option, name) == 0)
            vec_push(&values, argument->value);
    return values;
}

int option_number(const struct invocation *call, const char *name, uint64_t *value,
                  struct error *err)
{
    const char *text = option_text(call, name);
    if (text == NULL)
        return 0;
    if (*text == '\0' || text[strspn(text, "0123456789")] != '\0')
        return error_set(err, ERROR_USAGE, "--%s needs a whole number from 0, not '%s'", name,
                         text);
    *value = strtoull(text, NULL, 10);
    if (*value >= UINT64_C(1) << 62)
        return error_set(err, ERROR_USAGE, "--%s %s is over the limit of 2^62", name, text);
    return 0;
}
