#include "daemon/api/advice.h"

#include "base/text.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/manifest.h"

#include <assert.h>
#include <inttypes.h>

/* Those that name a call or an argument. Where a language has none, the user cannot take the step.
 */
static const char *const calls[REMEDY_COUNT][LANGUAGE_COUNT] = {
    [REMEDY_PAD] = {[LANGUAGE_PYTHON] = "Pass pad=True to fill it up",
                    [LANGUAGE_C] = "Fill it up to that many rows"},
    [REMEDY_REPLACE] = {[LANGUAGE_PYTHON] = "If the new values are the right ones, pass "
                                            "replace=True. To skip it, loop over missing()",
                        [LANGUAGE_C] = "If the new values are the right ones, pass "
                                       "H5WRITER_REPLACE. To skip it, ask h5writer_missing",
                        [LANGUAGE_SHELL] = "Leave the stored chunks out, or write to another file"},
    [REMEDY_REPLACE_OR_LEAVE_OUT] =
        {[LANGUAGE_PYTHON] = "Leave that dataset out, or pass replace=True to replace it",
         [LANGUAGE_C] = "Leave that dataset out, or pass H5WRITER_REPLACE to replace it",
         [LANGUAGE_SHELL] = "Leave that dataset out"},
    [REMEDY_REPLACE_SHORT_CHUNK] = {[LANGUAGE_PYTHON] =
                                        "Put it again with replace=True, in full or with pad=True",
                                    [LANGUAGE_C] = "Put it again in full, with H5WRITER_REPLACE"},
    [REMEDY_KEEP_ROWS] =
        {[LANGUAGE_PYTHON] = "Declare it with the rows that it has. A batch of another size can "
                             "still be written: ds[a:b] = x takes any number of whole chunks, and "
                             "store.chunk(i) takes one in parts",
         [LANGUAGE_C] = "Declare it with the rows that it has. A batch of another size can still "
                        "be written: h5writer_submit takes it chunk by chunk, and a stream takes "
                        "a chunk in parts",
         [LANGUAGE_SHELL] = "Give the rows that it has, or another name"},
    [REMEDY_LET_IT_GROW] = {[LANGUAGE_PYTHON] = "Give shape[0] as None",
                            [LANGUAGE_C] = "Give shape[0] as H5WRITER_GROWS"},
    [REMEDY_DECLARE] = {[LANGUAGE_PYTHON] = "Declare it with require_dataset",
                        [LANGUAGE_C] = "Declare it with h5writer_require_dataset"},
    [REMEDY_STORE_WITHOUT_CHUNKS] =
        {[LANGUAGE_PYTHON] =
             "An array that is no part of the run is stored with store[name] = array",
         [LANGUAGE_C] =
             "An array that is no part of the run is stored with h5writer_set_attribute"},
    [REMEDY_GIVE_TOTAL] = {[LANGUAGE_PYTHON] = "Give it with finish(total=N)",
                           [LANGUAGE_C] = "Give it to h5writer_finish",
                           [LANGUAGE_SHELL] = "Give it with `h5writerctl resize FILE --total N`"},
};

/* The other short ones, which do not name the file. */
static const char *const wordings[REMEDY_COUNT] = {
    [REMEDY_DECLARE_AS_IT_IS] = "Declare it as it is, or use another name or file",
    [REMEDY_SEND_AGAIN] = "Send it again",
    [REMEDY_TRY_AGAIN] = "Try it again",
    [REMEDY_MAKE_STORE_WRITABLE] = "To change the store, make it and its manifest writable",
    [REMEDY_CHOOSE_OTHER_PATH] = "Choose another path",
    [REMEDY_MAKE_WRITABLE] = "Make it writable first",
    [REMEDY_CLOSE_WRITER] = "Close it there",
    [REMEDY_USE_OTHER_NAME] = "Use that name, or give it to `h5writerctl stop`",
    [REMEDY_RESUME_AT_THE_DISK] = "Run `h5writerctl resume FILE` on it where the disk is",
    [REMEDY_UPGRADE] = "Upgrade h5writerd; nothing was changed",
};

/* Those that are one command. It names the file, since it would otherwise act on whichever store
 * has a daemon. */
static const struct advised_command {
    const char *before, *command, *after;
} commands[REMEDY_COUNT] = {
    [REMEDY_FIND_BAD_CHUNKS] = {"Run ", "verify", " to find them"},
    [REMEDY_VERIFY] = {"", "verify", " tells whether its data has changed"},
    [REMEDY_DROP_BAD_CHUNKS] = {"Run ", "verify",
                                " to list the bad chunks. If no copy of the store has them, add "
                                "--drop-bad so that they can be written again"},
    [REMEDY_REPAIR] = {"Nothing was changed. Run ", "repair",
                       " to rebuild the header from the manifest"},
    [REMEDY_RESUME] = {"Nothing more is acknowledged; when the cause is mended, run ", "resume",
                       ""},
    [REMEDY_USE_OWNER] = {"Use that daemon, or end it with ", "stop", ""},
    [REMEDY_SEE_STATUS] = {"", "status", " says what else is reduced there"},
};

static bool is_adoptable(const char *path, adoption_check *would_adopt)
{
    struct error ignored = {0};
    bool adoptable = would_adopt != NULL && would_adopt(path, &ignored) == 0;
    error_clear(&ignored);
    return adoptable;
}

/* These go on without the manifest: by adopting the file, or else by asking what it holds. */
static void advise_without_manifest(struct error *err, const char *path, const char *word,
                                    bool adoptable)
{
    const char *command = adoptable ? "adopt" : "doctor";
    if (err->remedy == REMEDY_ADOPT && adoptable)
        error_suffix(
            err,
            "Nothing was changed, and as a plain HDF5 file it needs nothing. To write "
            "chunks, choose another path, or run `h5writerctl adopt %s` to turn it into a store",
            word);
    else if (err->remedy == REMEDY_ADOPT)
        error_suffix(err,
                     "Nothing was changed. Choose another path, or run `h5writerctl doctor %s` to "
                     "see what it holds",
                     word);
    else if (err->remedy == REMEDY_BRING_MANIFEST)
        error_suffix(err,
                     "Nothing was changed. If the file was renamed, moved or copied, do the same "
                     "with its manifest, which has its checksums and must be %s" MANIFEST_SUFFIX
                     ". If that is lost, run `h5writerctl %s %s`",
                     path, command, word);
    else if (err->remedy == REMEDY_RESTORE_MANIFEST)
        error_suffix(err,
                     "Nothing was changed. Put the right manifest back, or move this one away and "
                     "run `h5writerctl %s %s` to go on from what the file shows",
                     command, word);
    else if (err->remedy == REMEDY_CHOOSE_FILE_OR_COMMITS)
        error_suffix(err,
                     "Nothing was changed. To keep the file as it is, put its own manifest back, "
                     "or move %s" MANIFEST_SUFFIX
                     " away and run `h5writerctl %s %s`. To apply the later commits to it and give "
                     "up whatever they removed, run `h5writerctl repair --discard-edits %s`",
                     path, command, word, word);
    else
        error_suffix(
            err,
            "Nothing was changed, since either choice may lose something. To keep the edit "
            "and give up any commit that the file does not show, move %s" MANIFEST_SUFFIX
            " away and run `h5writerctl %s %s`. To keep the commits and give up the edit, "
            "run `h5writerctl repair --discard-edits %s`",
            path, command, word, word);
}

void advice_add(struct error *err, const char *path, adoption_check *would_adopt)
{
    if (err->remedy == REMEDY_NONE)
        return;
    char *word = text_shell_word(path);
    const struct advised_command *advised = &commands[err->remedy];
    switch (err->remedy) {
    case REMEDY_COPY_TO_SOUND_DISK:
        error_suffix(
            err,
            "Nothing was changed. Try again. If the error stays, copy the file and its manifest to "
            "a sound disk with ddrescue; a start there names the chunks that are lost");
        break;
    case REMEDY_ADOPT:
    case REMEDY_BRING_MANIFEST:
    case REMEDY_RESTORE_MANIFEST:
    case REMEDY_CHOOSE_EDIT_OR_COMMITS:
    case REMEDY_CHOOSE_FILE_OR_COMMITS:
        advise_without_manifest(err, path, word, is_adoptable(path, would_adopt));
        break;
    default:
        assert((advised->command != NULL) != (wordings[err->remedy] != NULL));
        if (advised->command != NULL)
            error_suffix(err, "%s`h5writerctl %s %s`%s", advised->before, advised->command, word,
                         advised->after);
        else
            error_suffix(err, "%s", wordings[err->remedy]);
    }
    err->remedy = REMEDY_NONE;
    free(word);
}

void advice_add_in(enum language language, struct error *err, const char *path)
{
    if (calls[err->remedy][LANGUAGE_PYTHON] == NULL) {
        advice_add(err, path, NULL);
        return;
    }
    if (calls[err->remedy][language] != NULL)
        error_suffix(err, "%s", calls[err->remedy][language]);
    err->remedy = REMEDY_NONE;
}

static char *resize_call(enum language language, const char *word, uint64_t total, uint64_t length)
{
    if (language == LANGUAGE_C)
        return text_format("h5writer_resize(store, %" PRIu64 ", %" PRIu64 ")", total, length);
    if (language == LANGUAGE_PYTHON && length == 0)
        return text_format("store.resize(%" PRIu64 ")", total);
    if (language == LANGUAGE_PYTHON)
        return text_format("store.resize(%" PRIu64 ", length=%" PRIu64 ")", total, length);
    if (length == 0)
        return text_format("`h5writerctl resize %s --total %" PRIu64 "`", word, total);
    return text_format("`h5writerctl resize %s --total %" PRIu64 " --length %" PRIu64 "`", word,
                       total, length);
}

void advice_add_resize(const struct request *request, struct error *err, uint64_t total,
                       uint64_t length)
{
    char *word = text_shell_word(store_path(request->private.store));
    char *call = resize_call(request->language, word, total, length);
    error_suffix(err, "To change the length of the run and keep its chunks, first use %s", call);
    free(call);
    free(word);
}

void advice_add_rollback(const struct request *request, struct error *err, uint64_t first)
{
    char *word = text_shell_word(store_path(request->private.store));
    error_suffix(err,
                 "Nothing was changed. To go without the chunks from %" PRIu64
                 " on, first run `h5writerctl resume %s --from %" PRIu64
                 "`, which keeps them for `undo`",
                 first, word, first);
    free(word);
}
