/* --help. The man page and bash completion are made from it, and rely on its layout: headings end
 * with a colon, and entries are indented by two spaces, with two or more before their text. */
#include "base/text.h"
#include "client/ctl/arguments.h"
#include "client/ctl/session.h"

#include <stdio.h>

enum {
    LINE_WIDTH = 79,
    TERM_WIDTH = 22,
};

/* Goes on from `column`, and indents further lines to `indent`. */
static void print_wrapped(const char *text, int column, int indent)
{
    while (*text != '\0') {
        int length = (int)strcspn(text, " \n");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%.*s", column > indent ? " " : "", length, text);
        for (text += length; *text == ' ' || *text == '\n'; text++)
            if (*text == '\n')
                column = printf("\n%*s", indent, "") - 1;
    }
    putchar('\n');
}

static void print_entry(const char *term, int width, const char *text)
{
    print_wrapped(text, printf("  %-*s  ", width - 4, term), width);
}

/* Leaves out those that `shown`, which may be NULL, has too. */
static void print_options(const struct command_option *option, const struct command_option *shown)
{
    for (; option != NULL && option->name != NULL; option++) {
        if (arguments_find_option(shown, option->name) != NULL)
            continue;
        char *term = text_format("--%s %s", option->name, option->value ? option->value : "");
        print_entry(term, TERM_WIDTH, option->help);
        free(term);
    }
}

static void print_program_help(void)
{
    puts("Usage: h5writerctl COMMAND [FILE] [OPTION]...\n\n"
         "Look at, resume, check and mend the HDF5 files that h5writerd writes.\n");
    print_wrapped("Options go before or after the command. FILE is short for --store FILE, or for "
                  "--connect if it is an address. With none of them, a command uses "
                  "$H5WRITERD_STORE, or else the only daemon that is running. Each command has its "
                  "own --help.",
                  0, 0);
    puts("\nCommands:");
    for (const struct command *const *command = commands; *command != NULL; command++)
        print_entry((*command)->name, 10, (*command)->summary);
    puts("\nOptions:");
    print_options(daemon_options, NULL);
    print_options(common_options, NULL);
    puts("\nExit status:\n"
         "  0  Done\n"
         "  1  A check found a problem, a run did not complete, or the request was refused\n"
         "  2  Wrong usage, or several daemons to choose from\n"
         "  3  No daemon answers, no store exists, or another process owns it\n"
         "  4  The store is damaged\n"
         "  5  The storage failed");
}

void help_print(const struct command *command)
{
    if (command == NULL) {
        print_program_help();
        return;
    }
    printf("Usage: h5writerctl %s", command->name);
    if (command->operands != NULL)
        printf(" %s", command->operands);
    else if (arguments_file_is_store(command))
        printf(" [FILE]");
    printf(" [OPTION]...\n\n%s.\n", command->summary);
    if (command->details != NULL) {
        putchar('\n');
        print_wrapped(command->details, 0, 0);
    }
    puts("\nOptions:");
    print_options(command->options, NULL);
    if (command->uses_daemon)
        print_options(daemon_options, command->options);
    print_options(common_options, NULL);
}
