/* A command of h5writerctl. Its file defines one `const struct command NAME_command`, and
 * COMMANDS below names it. Parsing, --help, the man page and completion follow from that. */
#ifndef CTL_COMMAND_H
#define CTL_COMMAND_H

#include "base/error.h"
#include "base/memory.h"

#include <stdbool.h>

/* In the order of --help. */
#define COMMANDS(X)                                                                                \
    X(status)                                                                                      \
    X(watch)                                                                                       \
    X(resume)                                                                                      \
    X(undo)                                                                                        \
    X(trim)                                                                                        \
    X(verify)                                                                                      \
    X(stats)                                                                                       \
    X(stop)                                                                                        \
    X(doctor)                                                                                      \
    X(repair)                                                                                      \
    X(import)                                                                                      \
    X(adopt)                                                                                       \
    X(stitch)                                                                                      \
    /* end of the commands */

struct command_option {
    const char *name;  /* "upto", for --upto */
    const char *value; /* "N", or NULL for a flag. Commands that share a name agree on which. */
    const char *help;
    bool repeats; /* it may be given more than once */
};

struct argument {
    const char *option;
    const char *value; /* "" for a flag */
};

/* A parsed command line. Its strings last as long as the process. */
struct invocation {
    const struct command *command;
    char *const *words; /* as typed, after the program's name and up to a NULL */
    bool json;
    VEC(const char *) operands; /* as many as the command asks for */
    VEC(struct argument) arguments;
};

struct command {
    const char *name;
    /* Such as "FILE" or "OUT SHARD...", or NULL. Each word is one required operand, and "..." lets
     * the last repeat. A command whose only operand is "FILE" takes --store FILE in its place. */
    const char *operands;
    const char *summary; /* one short line, without a full stop */
    const char *details; /* paragraphs, separated by "\n\n" and wrapped when printed; or NULL */
    const struct command_option *options; /* ended by {0}; or NULL */
    bool uses_daemon;                     /* it takes --store, --connect and their kin */
    /* Returns the exit status, or fills `err` and returns -1. The caller prints the error. */
    int (*run)(const struct invocation *call, struct error *err);
};

#define X(name) extern const struct command name##_command;
COMMANDS(X)
#undef X

/* The value of an option, "" for a flag, or NULL if it was not given. */
const char *option_text(const struct invocation *call, const char *name);
bool option_given(const struct invocation *call, const char *name);
/* Reads a whole number, and leaves `value` alone if the option was not given. */
int option_number(const struct invocation *call, const char *name, uint64_t *value,
                  struct error *err);

#endif
