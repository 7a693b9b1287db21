/* What would mend an error, for the `remedy` of struct error. The catalog and the store say only
 * which it is. daemon/api/advice.c has the words, since they name commands and arguments. */
#ifndef CATALOG_REMEDY_H
#define CATALOG_REMEDY_H

#include "base/error.h"

enum remedy {
    REMEDY_NONE,

    /* For a request */
    REMEDY_PAD,
    REMEDY_REPLACE,
    REMEDY_REPLACE_OR_LEAVE_OUT,
    REMEDY_REPLACE_SHORT_CHUNK,
    REMEDY_DECLARE_AS_IT_IS,
    REMEDY_KEEP_ROWS,
    REMEDY_LET_IT_GROW,
    REMEDY_DECLARE,
    REMEDY_STORE_WITHOUT_CHUNKS,
    REMEDY_GIVE_TOTAL,
    REMEDY_SEND_AGAIN,
    REMEDY_TRY_AGAIN,
    REMEDY_FIND_BAD_CHUNKS,
    REMEDY_DROP_BAD_CHUNKS,
    REMEDY_MAKE_STORE_WRITABLE,
    REMEDY_RESUME,

    /* For a start */
    REMEDY_CHOOSE_OTHER_PATH,
    REMEDY_MAKE_WRITABLE,
    REMEDY_CLOSE_WRITER,
    REMEDY_USE_OWNER,
    REMEDY_USE_OTHER_NAME,
    REMEDY_UPGRADE,
    REMEDY_COPY_TO_SOUND_DISK,
    REMEDY_SEE_STATUS,
    REMEDY_RESUME_AT_THE_DISK,
    REMEDY_VERIFY,
    REMEDY_REPAIR,
    REMEDY_ADOPT,
    REMEDY_BRING_MANIFEST,
    REMEDY_RESTORE_MANIFEST,
    REMEDY_CHOOSE_EDIT_OR_COMMITS,
    REMEDY_CHOOSE_FILE_OR_COMMITS,

    REMEDY_COUNT,
};

/* Gives -1, to be returned. */
static inline int remedy_set(struct error *err, enum remedy remedy)
{
    err->remedy = remedy;
    return -1;
}

#endif
