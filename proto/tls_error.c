#include "proto/tls_error.h"

#include <openssl/err.h>
#include <string.h>

/* The first of the errors that OpenSSL has queued is the most precise. */
const char *tls_reason(void)
{
    unsigned long code = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    ERR_clear_error();
    return reason != NULL ? reason : "TLS failed";
}
