#include "client/c/result.h"

#include "base/text.h"

#include <pthread.h>

static pthread_key_t message_key;
static pthread_once_t message_key_once = PTHREAD_ONCE_INIT;

static void make_message_key(void)
{
    if (pthread_key_create(&message_key, free) != 0)
        abort();
}

static char *latest_message(void)
{
    pthread_once(&message_key_once, make_message_key);
    return pthread_getspecific(message_key);
}

const char *h5writer_error(void)
{
    const char *message = latest_message();
    return message != NULL ? message : "no error";
}

static h5writer_result public_result(enum error_code code)
{
    switch (code) {
    case ERROR_CONFLICT:
    case ERROR_STALE:
        return H5WRITER_CONFLICT;
    case ERROR_MISMATCH:
    case ERROR_NOT_FOUND:
        return H5WRITER_MISMATCH;
    case ERROR_NO_SPACE:
        return H5WRITER_NO_SPACE;
    case ERROR_UNSUPPORTED:
    case ERROR_LIMIT:
        return H5WRITER_UNSUPPORTED;
    case ERROR_INCOMPLETE:
        return H5WRITER_INCOMPLETE;
    case ERROR_DENIED:
        return H5WRITER_DENIED;
    case ERROR_UNAVAILABLE:
    case ERROR_BUSY:
        return H5WRITER_UNAVAILABLE;
    case ERROR_UNKNOWN:
    case ERROR_STORAGE:
        return H5WRITER_UNKNOWN;
    case ERROR_CORRUPT:
        return H5WRITER_CORRUPT;
    default:
        return H5WRITER_REJECTED;
    }
}

h5writer_result client_result(int result, struct error *err)
{
    if (result == 0)
        return H5WRITER_OK;
    free(latest_message());
    pthread_setspecific(message_key, text_printable(err->message));
    h5writer_result code = public_result(err->code);
    error_clear(err);
    return code;
}
