/* A command of h5writerctl. Its file defines one `const struct command NAME_command`, and
 * COMMANDS below names it. Parsing, --help, the man page and completion follow from that.
 *
 * main.c has arguments.c parse the command line into an invocation, and hands that to the command's
 * `run`. A command reads its options through invocation.h, reaches a daemon through session.h and
 * prints through output.h. It never calls the parser or another command. */
#ifndef CTL_COMMAND_H
#define CTL_COMMAND_H

#include "client/ctl/invocation.h"

/* In the order of --help. */
#define COMMANDS(X)                                                                                \
    X(status)                                                                                      \
    X(watch)                                                                                       \
    X(wait)                                                                                        \
    X(list)                                                                                        \
    X(resume)                                                                                      \
    X(undo)                                                                                        \
    X(resize)                                                                                      \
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

struct command {
    const char *name;
    /* Such as "FILE" or "OUT SHARD...", or NULL. Each word is one required operand, and "..." lets
     * the last repeat. A command whose only operand is "FILE" takes --store FILE in its place.
     * One that uses a daemon and has no operands takes FILE in place of --store FILE. */
    const char *operands;
    const char *summary; /* one short line, without a full stop */
    const char *details; /* paragraphs, separated by "\n\n" and wrapped when printed; or NULL */
    /* Ended by {0}; or NULL. Each stands in for any of daemon_options that has its name. */
    const struct command_option *options;
    bool uses_daemon; /* it takes --store, --connect and their kin */
    /* Returns the exit status, or fills `err` and returns -1. The caller prints the error. */
    int (*run)(const struct invocation *call, struct error *err);
};

#define X(name) extern const struct command name##_command;
COMMANDS(X)
#undef X

#endif
