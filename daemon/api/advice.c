#include "daemon/api/advice.h"

#include "base/text.h"
#include "daemon/catalog/remedy.h"
#include "daemon/store/manifest.h"

#include <assert.h>

/* The short ones, which do not name the file. */
static const char *const wordings[REMEDY_COUNT] = {
    [REMEDY_PAD] = "Pass pad=True to fill it up",
    [REMEDY_REPLACE] = "Pass replace=True to replace it",
    [REMEDY_REPLACE_OR_LEAVE_OUT] = "Leave that dataset out, or pass replace=True to replace it",
    [REMEDY_REPLACE_SHORT_CHUNK] = "Put it again with replace=True, in full or with pad=True",
    [REMEDY_DECLARE_AS_IT_IS] = "Declare it as it is, or start afresh with overwrite=True",
    [REMEDY_SEND_AGAIN] = "Send it again",
    [REMEDY_TRY_AGAIN] = "Try it again",
    [REMEDY_FIND_BAD_CHUNKS] = "Run `h5writerctl verify` to find them",
    [REMEDY_DROP_BAD_CHUNKS] = "Run `h5writerctl verify --drop-bad`",
    [REMEDY_MAKE_STORE_WRITABLE] = "To change the store, make it and its manifest writable",
    [REMEDY_RESUME] =
        "Nothing more is acknowledged; when the cause is mended, run `h5writerctl resume`",
    [REMEDY_CHOOSE_OTHER_PATH] = "Choose another path",
    [REMEDY_MAKE_WRITABLE] = "Make it writable first",
    [REMEDY_CLOSE_WRITER] = "Close it there",
    [REMEDY_USE_OWNER] = "Use that daemon, or end it with `h5writerctl stop`",
    [REMEDY_USE_OTHER_NAME] = "Use that name, or end its daemon with `h5writerctl stop`",
    [REMEDY_UPGRADE] = "Upgrade h5writerd; nothing was changed",
    [REMEDY_RESUME_AT_THE_DISK] = "Run `h5writerctl resume` on it where the disk is",
    [REMEDY_SEE_STATUS] = "`h5writerctl status` says what else is reduced there",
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
    if (err->remedy == REMEDY_ADOPT)
        error_suffix(err,
                     "Nothing was changed. Choose another path, or run `h5writerctl %s %s` to %s",
                     command, word, adoptable ? "turn it into a store" : "see what it holds");
    else if (err->remedy == REMEDY_RESTORE_MANIFEST)
        error_suffix(err,
                     "Nothing was changed. Put the right manifest back, or move this one away and "
                     "run `h5writerctl %s %s` to go on from what the file shows",
                     command, word);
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
    switch (err->remedy) {
    case REMEDY_COPY_TO_SOUND_DISK:
        error_suffix(
            err,
            "Nothing was changed. Try again. If the error stays, copy the file and its manifest to "
            "a sound disk with ddrescue; a start there names the chunks that are lost");
        break;
    case REMEDY_VERIFY:
        error_suffix(err, "If its data may have changed, run `h5writerctl verify --store %s`",
                     word);
        break;
    case REMEDY_REPAIR:
        error_suffix(err,
                     "Nothing was changed. Run `h5writerctl repair %s` to rebuild the header from "
                     "the manifest",
                     word);
        break;
    case REMEDY_ADOPT:
    case REMEDY_RESTORE_MANIFEST:
    case REMEDY_CHOOSE_EDIT_OR_COMMITS:
        advise_without_manifest(err, path, word, is_adoptable(path, would_adopt));
        break;
    default:
        assert(wordings[err->remedy] != NULL);
        error_suffix(err, "%s", wordings[err->remedy]);
    }
    err->remedy = REMEDY_NONE;
    free(word);
}
