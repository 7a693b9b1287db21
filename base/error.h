/* Errors, and the one table that feeds the wire, the exit statuses and Python's exceptions. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <jansson.h>

/* X(enumerator, name on the wire, exit status, Python exception) */
#define ERROR_TABLE(X)                                                                             \
    X(ERROR_NONE, "ok", 0, "")                                                                     \
    X(ERROR_USAGE, "usage", 2, "Rejected")                                                         \
    X(ERROR_PROTOCOL, "protocol", 1, "Rejected")                                                   \
    X(ERROR_REFUSED, "refused", 1, "Rejected")                                                     \
    X(ERROR_CONFLICT, "conflict", 1, "Conflict")                                                   \
    X(ERROR_STALE, "stale", 1, "Conflict")                                                         \
    X(ERROR_MISMATCH, "mismatch", 1, "Mismatch")                                                   \
    X(ERROR_NOT_FOUND, "not_found", 1, "Mismatch")                                                 \
    X(ERROR_NO_SPACE, "no_space", 1, "NoSpace")                                                    \
    X(ERROR_UNSUPPORTED, "unsupported", 1, "Unsupported")                                          \
    X(ERROR_LIMIT, "limit", 1, "Unsupported")                                                      \
    X(ERROR_INCOMPLETE, "incomplete", 1, "Incomplete")                                             \
    X(ERROR_DENIED, "denied", 1, "Denied")                                                         \
    X(ERROR_UNAVAILABLE, "unavailable", 3, "Unavailable")                                          \
    X(ERROR_BUSY, "busy", 3, "Unavailable")                                                        \
    X(ERROR_UNKNOWN, "unknown", 3, "OutcomeUnknown")                                               \
    X(ERROR_CORRUPT, "corrupt", 4, "Corrupt")                                                      \
    X(ERROR_STORAGE, "storage", 5, "OutcomeUnknown")

enum error_code {
#define X(code, name, status, exception) code,
    ERROR_TABLE(X)
#undef X
};

/* Starts zeroed and owns its message. A function that takes one returns 0, or fills it and
 * returns -1. Whoever declared it calls error_clear. */
struct error {
    enum error_code code;
    char *message;
    unsigned remedy; /* a next step that is yet to be put into words, or 0 */
    int number;      /* the errno that a program which opened the file itself would get, or 0 */
};

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

void error_format(struct error *err, enum error_code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_suffix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_assign(struct error *to, const struct error *from);

static inline int error_failed(void)
{
    return -1;
}

/* Each of these gives -1, to be returned. error_set replaces the error, error_wrap puts
 * "context: " before its message, and error_advise puts ". Next step" after it. */
#define error_set(...) (error_format(__VA_ARGS__), error_failed())
#define error_wrap(...) (error_prefix(__VA_ARGS__), error_failed())
#define error_advise(...) (error_suffix(__VA_ARGS__), error_failed())
#define error_copy(...) (error_assign(__VA_ARGS__), error_failed())

void error_clear(struct error *err);

const char *error_name(enum error_code code);
/* ERROR_REFUSED for a name that is not known, as those of a later release are. */
enum error_code error_named(const char *name);
int error_exit_status(enum error_code code);

/* The wire's form: {"error": name, "exception": class, "message": text}, and perhaps "errno". */
json_t *error_to_json(const struct error *err);
/* Returns 0 if `message` is not an error, and otherwise fills `err` from it. */
int error_from_json(const json_t *message, struct error *err);

#endif
