#include "base/short_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

struct short_text text_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024; unit++)
        value /= 1024;
    int decimals = 0;
    if (unit > 0 && value < 100)
        decimals = value < 10 ? 2 : 1;
    struct short_text out;
    (void)snprintf(out.text, sizeof out.text, "%.*f %s", decimals, value, units[unit]);
    return out;
}

struct short_text text_hex(uint64_t value)
{
    struct short_text out = {{0}};
    for (int i = 15; i >= 0; i--, value >>= 4)
        out.text[i] = hex_digits[value & 15];
    return out;
}

bool text_parse_hex(const char *text, uint64_t *value)
{
    if (text == NULL || strspn(text, hex_digits) != 16 || text[16] != '\0')
        return false;
    *value = strtoull(text, NULL, 16);
    return true;
}
