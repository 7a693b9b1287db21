/* Text for people and for JSON. Every returned `char *` is the caller's to free. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/memory.h"
#include "base/short_text.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdbool.h>

__attribute__((format(printf, 1, 2), returns_nonnull)) char *text_format(const char *format, ...);
__attribute__((format(printf, 1, 0), returns_nonnull)) char *text_vformat(const char *format,
                                                                          va_list args);

/* For logs and terminals: control characters and bytes that are not UTF-8 become \xNN. */
char *text_printable(const char *text);
/* One shell word that stands for `text`, for commands that we ask people to copy. */
char *text_shell_word(const char *text);
/* A JSON string of `text`, or of its printable form where it is not UTF-8, as a path may be. */
json_t *text_json(const char *text);
/* Appends such a string to a JSON list. */
__attribute__((format(printf, 2, 3))) void text_list_add(json_t *list, const char *format, ...);
/* A JSON list of the sizes of axes, with null for UINT64_MAX, which stands for no limit. */
json_t *text_shape_json(const uint64_t *sizes, size_t rank);

char *text_base64(const void *bytes, size_t size);
/* The same as a JSON string. `bytes` may be NULL if there are none. */
json_t *text_base64_json(const void *bytes, size_t size);
/* Replaces `bytes` with what a JSON string of base64 holds. False if it is anything else. */
bool text_parse_base64(const json_t *string, struct buffer *bytes);

#endif
