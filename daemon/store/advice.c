/* Refusals to start that lead on to another command, which must be one that works. */
#include "daemon/store/diagnose.h"

#include "base/text.h"

static bool is_adoptable(const struct store_options *options, const char *path)
{
    struct error ignored = {0};
    bool adoptable = options->would_adopt != NULL && options->would_adopt(path, &ignored) == 0;
    error_clear(&ignored);
    return adoptable;
}

/* The command with which a file goes on without a manifest. The caller frees it. */
static char *command_without_manifest(bool adoptable, const char *path)
{
    char *word = text_shell_word(path);
    char *command = text_format("`h5writerctl %s %s`", adoptable ? "adopt" : "doctor", word);
    free(word);
    return command;
}

int advise_on_foreign_file(const struct store_options *options, const char *path, struct error *err)
{
    bool adoptable = is_adoptable(options, path);
    char *command = command_without_manifest(adoptable, path);
    error_format(err, ERROR_REFUSED,
                 "%s is not a store: it has no manifest. Nothing was changed. Choose another path, "
                 "or run %s to %s",
                 path, command, adoptable ? "turn it into a store" : "see what it holds");
    free(command);
    return -1;
}

int advise_on_wrong_manifest(const struct store_options *options, const char *path,
                             struct error *err)
{
    char *command = command_without_manifest(is_adoptable(options, path), path);
    error_suffix(err,
                 "Nothing was changed. Put the right manifest back, or move this one away and run "
                 "%s to go on from what the file shows",
                 command);
    free(command);
    return -1;
}

int advise_on_edit(const struct store_options *options, const char *path, struct error *err)
{
    char *command = command_without_manifest(is_adoptable(options, path), path);
    char *word = text_shell_word(path);
    error_suffix(err,
                 "Nothing was changed, since either choice may lose something. To keep the edit "
                 "and give up any commit that the file does not show, move %s" MANIFEST_SUFFIX
                 " away and run %s. To keep the commits and give up the edit, run `h5writerctl "
                 "repair --discard-edits %s`",
                 path, command, word);
    free(word);
    free(command);
    return -1;
}
