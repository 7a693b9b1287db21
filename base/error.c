#include "base/error.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name;
    int status;
    const char *exception;
} table[] = {
#define X(code, name, status, exception) [code] = {name, status, exception},
    ERROR_TABLE(X)
#undef X
};

/* The wire has their names, since the numbers differ between systems. */
static const struct {
    int number;
    const char *name;
} numbers[] = {
#define X(number)                                                                                  \
    {                                                                                              \
        number, #number                                                                            \
    }
    X(EACCES),       X(EAGAIN), X(EEXIST),  X(EISDIR), X(ELOOP),
    X(ENAMETOOLONG), X(ENOENT), X(ENOTDIR), X(EPERM),  X(EROFS),
#undef X
};

static void replace_message(struct error *err, char *message)
{
    free(err->message);
    err->message = message;
}

void error_format(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    replace_message(err, text_vformat(format, args));
    va_end(args);
    err->code = code;
    err->remedy = 0;
    err->number = 0;
}

void error_assign(struct error *to, const struct error *from)
{
    *to = (struct error){from->code, to->message, from->remedy, from->number};
    replace_message(to, memory_string(from->message));
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *context = text_vformat(format, args);
    va_end(args);
    replace_message(err, text_format("%s: %s", context, err->message));
    free(context);
}

void error_suffix(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *advice = text_vformat(format, args);
    va_end(args);
    replace_message(err, text_format("%s. %s", err->message, advice));
    free(advice);
}

void error_clear(struct error *err)
{
    free(err->message);
    *err = (struct error){0};
}

const char *error_name(enum error_code code)
{
    return table[code].name;
}

enum error_code error_named(const char *name)
{
    for (size_t i = ERROR_NONE + 1; i < COUNT_OF(table); i++)
        if (strcmp(table[i].name, name) == 0)
            return (enum error_code)i;
    return ERROR_REFUSED;
}

int error_exit_status(enum error_code code)
{
    return table[code].status;
}

json_t *error_to_json(const struct error *err)
{
    json_t *json = json_pack("{ss ss so}", "error", table[err->code].name, "exception",
                             table[err->code].exception, "message", text_json(err->message));
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (numbers[i].number == err->number)
            json_object_set_new(json, "errno", json_string(numbers[i].name));
    return json;
}

int error_from_json(const json_t *message, struct error *err)
{
    const char *name = json_string_value(json_object_get(message, "error"));
    if (name == NULL)
        return 0;
    const char *text = json_string_value(json_object_get(message, "message"));
    return error_set(err, error_named(name), "%s", text != NULL ? text : name);
}
