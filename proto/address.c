#include "proto/address.h"

#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"
#define UNIX_FILE_MARK "?file="

static const char *const schemes[] = {
    [ADDRESS_UNIX] = "unix://", [ADDRESS_TCP] = "tcp://", [ADDRESS_TLS] = "tls://"};

bool address_has_scheme(const char *text)
{
    size_t length = strspn(text, LETTERS);
    return length > 0 && strncmp(text + length, "://", 3) == 0;
}

/* A % that starts no escape stands for itself, and so does %00, which no name can hold. */
static char *percent_decode(const char *text, size_t length)
{
    char *plain = memory_zeroed(length + 1);
    for (size_t from = 0, to = 0; from < length; to++) {
        char digits[3] = {0};
        if (text[from] == '%' && from + 2 < length && isxdigit((unsigned char)text[from + 1]) &&
            isxdigit((unsigned char)text[from + 2]))
            memcpy(digits, text + from + 1, 2);
        plain[to] = (char)strtoul(digits, NULL, 16);
        if (plain[to] != '\0')
            from += 3;
        else
            plain[to] = text[from++];
    }
    return plain;
}

static void percent_encode(struct buffer *out, const char *text, const char *also_plain)
{
    for (; *text != '\0'; text++)
        if (strchr(LETTERS DIGITS "-._~", *text) != NULL || strchr(also_plain, *text) != NULL)
            buffer_add(out, text, 1);
        else
            buffer_printf(out, "%%%02X", (unsigned char)*text);
}

static int parse_host_port(const char *text, struct address *address, struct error *err)
{
    const char *colon = strrchr(text, ':');
    if (colon == NULL || strchr(colon, ']') != NULL)
        return error_set(err, ERROR_USAGE, "the port is missing. Write HOST:PORT");
    size_t digits = strspn(colon + 1, DIGITS);
    const char *rest = colon + 1 + digits;
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (digits == 0 || port > UINT16_MAX || (*rest != '\0' && strcmp(rest, "/") != 0))
        return error_set(err, ERROR_USAGE, "it must end with a port from 0 to 65535");

    size_t length = (size_t)(colon - text);
    if (text[0] == '[' && colon[-1] == ']') {
        text++;
        length -= 2;
    } else if (memchr(text, ':', length) != NULL) {
        return error_set(err, ERROR_USAGE, "an IPv6 host goes in brackets, as in [::1]:7000");
    }
    if (length == 0)
        return error_set(err, ERROR_USAGE,
                         "the host is missing. To listen on every interface, use 0.0.0.0 or [::]");
    /* The zone of an IPv6 host follows %25, or a bare %, as in fe80::1%12. */
    const char *zone = memchr(text, ':', length) != NULL ? memchr(text, '%', length) : NULL;
    bool bare = zone != NULL && (text + length - zone <= 3 || strncmp(zone, "%25", 3) != 0);
    address->name = bare ? text_format("%.*s", (int)length, text) : percent_decode(text, length);
    address->port = (uint16_t)port;
    return 0;
}

int address_parse_host_port(const char *text, struct address *address, struct error *err)
{
    *address = (struct address){.kind = ADDRESS_TCP};
    if (parse_host_port(text, address, err) != 0)
        return error_wrap(err, "bad address '%s'", text);
    return 0;
}

static int parse_path(const char *text, struct address *address, struct error *err)
{
    if (*text == '\0')
        return error_set(err, ERROR_USAGE, "the path of the socket is missing");
    address->name = percent_decode(text, strlen(text));
    return 0;
}

int address_parse(const char *text, struct address *address, struct error *err)
{
    *address = (struct address){0};
    for (size_t kind = 0; kind < COUNT_OF(schemes); kind++) {
        size_t length = strlen(schemes[kind]);
        if (strncasecmp(text, schemes[kind], length) != 0)
            continue;
        address->kind = (enum address_kind)kind;
        int result = kind == ADDRESS_UNIX ? parse_path(text + length, address, err)
                                          : parse_host_port(text + length, address, err);
        if (result != 0)
            return error_wrap(err, "bad address '%s'", text);
        return 0;
    }
    return error_set(err, ERROR_USAGE,
                     "bad address '%s'. Write unix:///PATH, tcp://HOST:PORT or tls://HOST:PORT",
                     text);
}

int address_parse_target(const char *text, struct address *address, char **file, struct error *err)
{
    bool is_unix = strncasecmp(text, schemes[ADDRESS_UNIX], strlen(schemes[ADDRESS_UNIX])) == 0;
    const char *mark = is_unix ? UNIX_FILE_MARK : "/";
    const char *end = address_has_scheme(text) ? strstr(strstr(text, "://") + 3, mark) : NULL;
    *file = NULL;
    if (end == NULL)
        return address_parse(text, address, err);
    char *daemon = text_format("%.*s", (int)(end - text), text);
    int result = address_parse(daemon, address, err);
    const char *name = end + strlen(mark);
    if (result == 0 && *name != '\0')
        *file = percent_decode(name, strlen(name));
    free(daemon);
    return result;
}

void address_clear(struct address *address)
{
    free(address->name);
    address->name = NULL;
}

char *address_format(const struct address *address)
{
    struct buffer out = {0};
    if (address->kind == ADDRESS_UNIX) {
        buffer_printf(&out, "%s", schemes[ADDRESS_UNIX]);
        percent_encode(&out, address->name, "/");
    } else {
        bool ipv6 = strchr(address->name, ':') != NULL;
        buffer_printf(&out, "%s%s", schemes[address->kind], ipv6 ? "[" : "");
        percent_encode(&out, address->name, ":");
        buffer_printf(&out, "%s:%u", ipv6 ? "]" : "", address->port);
    }
    return out.items;
}

char *address_format_target(const struct address *address, const char *file)
{
    char *daemon = address_format(address);
    struct buffer out = {0};
    buffer_printf(&out, "%s%s", daemon, address->kind == ADDRESS_UNIX ? UNIX_FILE_MARK : "/");
    percent_encode(&out, file, "/");
    free(daemon);
    return out.items;
}

int address_resolve(const struct address *address, struct addrinfo **found, struct error *err)
{
    char port[8];
    (void)snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int result = getaddrinfo(address->name, port, &hints, found);
    if (result != 0)
        return error_set(err, ERROR_UNAVAILABLE, "cannot look up the host %s: %s", address->name,
                         result == EAI_SYSTEM ? strerror(errno) : gai_strerror(result));
    return 0;
}
