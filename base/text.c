#include "base/text.h"

#include <assert.h>
#include <limits.h>
#include <openssl/asn1.h>
#include <openssl/evp.h>
#include <stdio.h>

char *text_vformat(const char *format, va_list args)
{
    char *text = NULL;
    if (vasprintf(&text, format, args) < 0)
        memory_exhausted();
    return text;
}

char *text_format(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    return text;
}

/* The length of the character at `text`, or 0 if it is a control character or not UTF-8. */
static size_t printable_length(const char *text)
{
    unsigned long code = 0;
    int length = UTF8_getc((const unsigned char *)text, (int)strnlen(text, 4), &code);
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool unicode = code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return length > 0 && unicode && !control ? (size_t)length : 0;
}

char *text_printable(const char *text)
{
    struct buffer out = {0};
    buffer_add(&out, "", 0);
    while (*text != '\0') {
        size_t length = printable_length(text);
        if (length > 0)
            buffer_add(&out, text, length);
        else
            buffer_printf(&out, "\\x%02x", (unsigned char)*text);
        text += MAX(length, 1);
    }
    return out.items;
}

char *text_shell_word(const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-./:@%+,";
    if (*text != '\0' && text[strspn(text, plain)] == '\0')
        return memory_string(text);
    struct buffer out = {0};
    buffer_add(&out, "'", 1);
    while (*text != '\0') {
        size_t length = printable_length(text);
        if (length == 0)
            buffer_printf(&out, "'$'\\x%02x''", (unsigned char)*text);
        else if (*text == '\'')
            buffer_printf(&out, "'\\''");
        else
            buffer_add(&out, text, length);
        text += MAX(length, 1);
    }
    buffer_add(&out, "'", 1);
    return out.items;
}

json_t *text_json(const char *text)
{
    json_t *string = json_string(text);
    if (string == NULL) {
        char *printable = text_printable(text);
        string = json_string(printable);
        free(printable);
    }
    return string;
}

void text_list_add(json_t *list, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = text_vformat(format, args);
    va_end(args);
    json_array_append_new(list, text_json(text));
    free(text);
}

json_t *text_shape_json(const uint64_t *sizes, size_t rank)
{
    json_t *json = json_array();
    for (size_t axis = 0; axis < rank; axis++)
        json_array_append_new(
            json, sizes[axis] == UINT64_MAX ? json_null() : json_integer((json_int_t)sizes[axis]));
    return json;
}

char *text_base64(const void *bytes, size_t size)
{
    assert(size <= INT_MAX / 2);
    unsigned char *text = memory_resize(NULL, divide_up(size, 3) * 4 + 1);
    EVP_EncodeBlock(text, bytes, (int)size);
    return (char *)text;
}

json_t *text_base64_json(const void *bytes, size_t size)
{
    char *text = text_base64(size > 0 ? bytes : "", size);
    json_t *json = json_string_nocheck(text); /* it is ASCII, and may be megabytes */
    free(text);
    return json;
}

bool text_parse_base64(const json_t *string, struct buffer *bytes)
{
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    if (text == NULL || length % 4 != 0 || length > INT_MAX)
        return false;
    bytes->count = 0;
    vec_reserve(bytes, length / 4 * 3 + 1);
    int size =
        EVP_DecodeBlock((unsigned char *)bytes->items, (const unsigned char *)text, (int)length);
    if (size < 0 || (size_t)size != length / 4 * 3)
        return false;
    /* EVP_DecodeBlock counts padding as bytes. */
    bytes->count = (size_t)size;
    for (size_t i = 1; i <= 2 && length > 0 && text[length - i] == '='; i++)
        bytes->count--;
    return true;
}
