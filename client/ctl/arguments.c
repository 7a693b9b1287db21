#include "client/ctl/arguments.h"

#include "client/ctl/session.h"

#include <getopt.h>

const struct command *const commands[] = {
#define X(name) &name##_command,
    COMMANDS(X)
#undef X
        NULL};

const struct command_option common_options[] = {
    {"json", NULL, "Print the result as JSON", false},
    {"help", NULL, "Show this help", false},
    {"version", NULL, "Show the version", false},
    {0},
};

struct getopt_table {
    struct option *items;
    size_t count, capacity;
};

/* getopt_long takes entries with the same name and form for one. */
static void add_options(struct getopt_table *table, const struct command_option *options)
{
    for (; options != NULL && options->name != NULL; options++)
        vec_push(table, (struct option){options->name,
                                        options->value != NULL ? required_argument : no_argument,
                                        NULL, 0});
}

/* Options may precede the command, so this knows those of every command. */
static int split_words(int argc, char **argv, struct invocation *call, struct error *err)
{
    struct getopt_table table = {0};
    add_options(&table, common_options);
    add_options(&table, daemon_options);
    for (const struct command *const *command = commands; *command != NULL; command++)
        add_options(&table, (*command)->options);
    vec_push(&table, (struct option){0});

    int result = 0;
    while (result == 0) {
        int index = 0;
        const char *word = argv[optind];
        int found = getopt_long(argc, argv, "-:h", table.items, &index);
        if (found == -1)
            break;
        if (found == 1)
            vec_push(&call->operands, optarg);
        else if (found == 'h')
            vec_push(&call->arguments, (struct argument){"help", ""});
        else if (found == 0)
            vec_push(&call->arguments,
                     (struct argument){table.items[index].name, optarg != NULL ? optarg : ""});
        else if (found == ':')
            result = error_set(err, ERROR_USAGE, "%s needs a value", word);
        else
            result = error_set(err, ERROR_USAGE, "there is no option %s", word);
    }
    while (result == 0 && optind < argc)
        vec_push(&call->operands, argv[optind++]);
    vec_free(&table);
    return result;
}

static int take_command(struct invocation *call, struct error *err)
{
    if (call->operands.count > 0 && strcmp(call->operands.items[0], "help") == 0) {
        vec_erase(&call->operands, 0, 1);
        vec_push(&call->arguments, (struct argument){"help", ""});
    }
    if (call->operands.count == 0)
        return 0;
    const char *name = call->operands.items[0];
    vec_erase(&call->operands, 0, 1);
    for (const struct command *const *command = commands; *command != NULL; command++)
        if (strcmp((*command)->name, name) == 0)
            call->command = *command;
    return call->command != NULL ? 0
                                 : error_set(err, ERROR_USAGE, "there is no command '%s'", name);
}

const struct command_option *arguments_find_option(const struct command_option *options,
                                                   const char *name)
{
    for (; options != NULL && options->name != NULL; options++)
        if (strcmp(options->name, name) == 0)
            return options;
    return NULL;
}

static int check_options(const struct invocation *call, struct error *err)
{
    const struct command *command = call->command;
    vec_foreach (argument, &call->arguments) {
        const struct command_option *option =
            arguments_find_option(command->options, argument->option);
        if (option == NULL)
            option = arguments_find_option(common_options, argument->option);
        if (option == NULL && command->uses_daemon)
            option = arguments_find_option(daemon_options, argument->option);
        if (option == NULL)
            return error_set(err, ERROR_USAGE, "%s has no option --%s", command->name,
                             argument->option);
        if (!option->repeats && strcmp(option_text(call, option->name), argument->value) != 0)
            return error_set(err, ERROR_USAGE, "--%s is given twice", option->name);
    }
    if (option_given(call, "store") && option_given(call, "connect"))
        return error_set(err, ERROR_USAGE, "give --store or --connect, not both");
    if (option_given(call, "store") && *option_text(call, "store") == '\0')
        return error_set(err, ERROR_USAGE, "the name of the file is empty");
    return 0;
}

static void take_store_as_file(struct invocation *call)
{
    for (size_t i = 0; i < call->arguments.count && call->operands.count == 0; i++)
        if (strcmp(call->arguments.items[i].option, "store") == 0) {
            vec_push(&call->operands, call->arguments.items[i].value);
            vec_erase(&call->arguments, i, 1);
        }
}

bool arguments_file_is_store(const struct command *command)
{
    return command->uses_daemon && command->operands == NULL;
}

static int take_file_as_store(struct invocation *call, struct error *err)
{
    const char *file = call->operands.items[0];
    if (call->operands.count > 1)
        return error_set(err, ERROR_USAGE, "%s takes one file, and does not expect '%s'",
                         call->command->name, call->operands.items[1]);
    if (option_given(call, "store") || option_given(call, "connect"))
        return error_set(err, ERROR_USAGE, "give '%s' or --%s, not both", file,
                         option_given(call, "store") ? "store" : "connect");
    vec_push(&call->arguments,
             (struct argument){address_has_scheme(file) ? "connect" : "store", file});
    call->operands.count = 0;
    return 0;
}

static int check_operands(struct invocation *call, struct error *err)
{
    const struct command *command = call->command;
    if (arguments_file_is_store(command) && call->operands.count > 0)
        return take_file_as_store(call, err);
    const char *form = command->operands != NULL ? command->operands : "";
    size_t wanted = *form != '\0';
    for (const char *at = form; *at != '\0'; at++)
        wanted += *at == ' ';
    if (strcmp(form, "FILE") == 0)
        take_store_as_file(call);
    if (call->operands.count < wanted)
        return error_set(err, ERROR_USAGE, "%s needs %s", command->name, form);
    if (call->operands.count == wanted || strstr(form, "...") != NULL)
        return 0;
    error_format(err, ERROR_USAGE, "%s does not expect '%s'", command->name,
                 call->operands.items[wanted]);
    return command->uses_daemon ? error_advise(err, "A store is named with --store") : -1;
}

static int parse(int argc, char **argv, struct invocation *call, struct error *err)
{
    int result = split_words(argc, argv, call, err);
    call->json = option_given(call, "json");
    if (result != 0 || take_command(call, err) != 0)
        return -1;
    if (option_given(call, "help") || option_given(call, "version"))
        return 0;
    if (call->command == NULL)
        return error_set(err, ERROR_USAGE, "a command is needed, such as status");
    return check_operands(call, err) == 0 ? check_options(call, err) : -1;
}

int arguments_parse(int argc, char **argv, struct invocation *call, struct error *err)
{
    *call = (struct invocation){.words = argv + 1};
    if (parse(argc, argv, call, err) == 0)
        return 0;
    return error_advise(err, "See h5writerctl %s%s--help",
                        call->command != NULL ? call->command->name : "",
                        call->command != NULL ? " " : "");
}

void arguments_clear(struct invocation *call)
{
    vec_free(&call->operands);
    vec_free(&call->arguments);
}
