#include "client/ctl/literal.h"

#include "base/memory.h"

#include <errno.h>
#include <openssl/asn1.h>

struct scanner {
    const char *at; /* in text that ends with a NUL */
    bool utf8;
    bool too_deep;
};

static bool take(struct scanner *scanner, const char *word)
{
    scanner->at += strspn(scanner->at, " \t\r\n");
    if (strncmp(scanner->at, word, strlen(word)) != 0)
        return false;
    scanner->at += strlen(word);
    return true;
}

static bool add_character(struct buffer *text, unsigned long code)
{
    unsigned char bytes[8];
    int length = code > 0 ? UTF8_putc(bytes, sizeof bytes, code) : -1;
    buffer_add(text, bytes, (size_t)MAX(length, 0));
    return length > 0;
}

static size_t hex_digits_after(char escape)
{
    switch (escape) {
    case 'x':
        return 2;
    case 'u':
        return 4;
    case 'U':
        return 8;
    default:
        return 0;
    }
}

/* Those that repr() writes. */
static bool add_escape(struct scanner *scanner, struct buffer *text)
{
    static const char letters[] = "\\'\"nrt";
    static const char meanings[] = "\\'\"\n\r\t";
    char kind = *scanner->at;
    if (kind == '\0')
        return false;
    scanner->at++;
    if (strchr(letters, kind) != NULL)
        return add_character(text, (unsigned char)meanings[strchr(letters, kind) - letters]);
    size_t length = hex_digits_after(kind);
    char digits[9] = {0};
    memcpy(digits, scanner->at, strnlen(scanner->at, length));
    if (strspn(digits, "0123456789abcdefABCDEF") != length)
        return false;
    scanner->at += length;
    return add_character(text, strtoul(digits, NULL, 16));
}

static json_t *parse_string(struct scanner *scanner)
{
    char quote = scanner->at[-1];
    struct buffer text = {0};
    buffer_add(&text, "", 0);
    bool valid = true;
    while (valid && *scanner->at != quote && *scanner->at != '\0') {
        char byte = *scanner->at++;
        if (byte == '\\')
            valid = add_escape(scanner, &text);
        else if (scanner->utf8)
            buffer_add(&text, &byte, 1);
        else
            valid = add_character(&text, (unsigned char)byte);
    }
    json_t *string = NULL;
    if (valid && *scanner->at == quote) {
        scanner->at++;
        string = json_string(text.items);
    }
    vec_free(&text);
    return string;
}

static json_t *parse_number(struct scanner *scanner)
{
    if (*scanner->at < '0' || *scanner->at > '9')
        return NULL;
    char *end = NULL;
    errno = 0;
    long long number = strtoll(scanner->at, &end, 10);
    if (errno != 0)
        return NULL;
    scanner->at = end + (*end == 'L'); /* from Python 2 */
    return json_integer(number);
}

static json_t *parse_value(struct scanner *scanner, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by LITERAL_DEPTH_LIMIT */
static bool parse_item(struct scanner *scanner, json_t *container, int depth)
{
    json_t *item = parse_value(scanner, depth);
    if (json_is_array(container))
        return json_array_append_new(container, item) == 0;
    bool valid =
        json_is_string(item) && take(scanner, ":") &&
        json_object_set_new(container, json_string_value(item), parse_value(scanner, depth)) == 0;
    json_decref(item);
    return valid;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by LITERAL_DEPTH_LIMIT */
static json_t *parse_items(struct scanner *scanner, json_t *container, const char *closer,
                           int depth)
{
    for (bool more = true; !take(scanner, closer); more = take(scanner, ","))
        if (!more || !parse_item(scanner, container, depth + 1)) {
            json_decref(container);
            return NULL;
        }
    return container;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by LITERAL_DEPTH_LIMIT */
static json_t *parse_value(struct scanner *scanner, int depth)
{
    scanner->too_deep = depth > LITERAL_DEPTH_LIMIT;
    if (scanner->too_deep)
        return NULL;
    if (take(scanner, "{"))
        return parse_items(scanner, json_object(), "}", depth);
    if (take(scanner, "["))
        return parse_items(scanner, json_array(), "]", depth);
    if (take(scanner, "("))
        return parse_items(scanner, json_array(), ")", depth);
    if (take(scanner, "'") || take(scanner, "\"") || take(scanner, "u'") || take(scanner, "u\""))
        return parse_string(scanner);
    if (take(scanner, "True"))
        return json_true();
    if (take(scanner, "False"))
        return json_false();
    return take(scanner, "None") ? json_null() : parse_number(scanner);
}

int literal_parse(const char *text, size_t size, bool utf8, json_t **value, struct error *err)
{
    struct buffer copy = {0};
    buffer_add(&copy, text, size);
    struct scanner scanner = {.at = copy.items, .utf8 = utf8};
    *value = parse_value(&scanner, 0);
    take(&scanner, "");
    size_t parsed = (size_t)(scanner.at - copy.items);
    vec_free(&copy);
    if (*value != NULL && parsed == size)
        return 0;
    json_decref(*value);
    *value = NULL;
    if (scanner.too_deep)
        return error_set(err, ERROR_LIMIT, "it is nested more than %d deep", LITERAL_DEPTH_LIMIT);
    return error_set(err, ERROR_REFUSED, "it is malformed at character %zu", parsed);
}
