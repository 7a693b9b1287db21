/* The command line, and the help that describes it. */
#ifndef CTL_ARGUMENTS_H
#define CTL_ARGUMENTS_H

#include "client/ctl/command.h"

/* Ended by NULL. */
extern const struct command *const commands[];

/* The options of every command. */
extern const struct command_option common_options[];

/* `call->command` is NULL if there is none, which is allowed with --help and --version. Call
 * arguments_clear whatever the result. */
int arguments_parse(int argc, char **argv, struct invocation *call, struct error *err);
void arguments_clear(struct invocation *call);

/* The option of that name in a list, which may be NULL; or else NULL. */
const struct command_option *arguments_find_option(const struct command_option *options,
                                                   const char *name);
/* Whether the command takes FILE for --store FILE. */
bool arguments_file_is_store(const struct command *command);

/* Prints the help of a command, or with NULL that of the program. */
void help_print(const struct command *command);

#endif
