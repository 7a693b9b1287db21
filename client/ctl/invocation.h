/* A command line once it is parsed, and the options in it. */
#ifndef CTL_INVOCATION_H
#define CTL_INVOCATION_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

struct argument {
    const char *option;
    const char *value; /* "" for a flag */
};

/* Its strings last as long as the process. */
struct invocation {
    const struct command *command; /* see command.h */
    char *const *words;            /* as typed, after the program's name and up to a NULL */
    bool json;
    VEC(const char *) operands; /* as many as the command asks for */
    VEC(struct argument) arguments;
};

struct option_values {
    const char **items;
    size_t count, capacity;
};

/* The value of an option, "" for a flag, or NULL if it was not given. */
const char *option_text(const struct invocation *call, const char *name);
bool option_given(const struct invocation *call, const char *name);
/* Every value of an option that repeats. The caller calls vec_free. */
struct option_values option_values(const struct invocation *call, const char *name);
/* Reads a whole number, and leaves `value` alone if the option was not given. */
int option_number(const struct invocation *call, const char *name, uint64_t *value,
                  struct error *err);

#endif
