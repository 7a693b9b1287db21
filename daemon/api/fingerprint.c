#include "daemon/api/fingerprint.h"

#include "base/text.h"

#include <float.h>

enum {
    MOST_NAMED = 8,   /* differences */
    MOST_SHOWN = 200, /* bytes of a key or value */
    DEEPEST_KEY = 8,
};

struct differences {
    struct buffer text;
    size_t count;
};

/* It cuts between two characters of UTF-8. */
static void add_shortened(struct buffer *out, const char *text)
{
    size_t size = strnlen(text, MOST_SHOWN);
    while (size > 0 && (text[size] & 0xc0) == 0x80)
        size--;
    buffer_printf(out, "%.*s%s", (int)size, text, text[size] != '\0' ? "..." : "");
}

static char *value_text(const json_t *value, unsigned digits)
{
    if (value == NULL)
        return memory_string("absent");
    return json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
}

static void add_values(struct buffer *out, const char *stored, const char *given)
{
    buffer_printf(out, " is ");
    add_shortened(out, stored);
    buffer_printf(out, " in the store and ");
    add_shortened(out, given);
    buffer_printf(out, " here");
}

static void add_difference(struct differences *found, const char *key, const json_t *stored,
                           const json_t *given)
{
    if (++found->count > MOST_NAMED)
        return;
    buffer_printf(&found->text, "%s", found->count > 1 ? "; " : "");
    add_shortened(&found->text, *key != '\0' ? key : "it");
    /* Fewer digits give back what was typed, where all would show 0.1 as 0.10000000000000001. */
    bool told_apart = false;
    for (unsigned digits = DBL_DIG; !told_apart; digits++) {
        char *first = value_text(stored, digits);
        char *second = value_text(given, digits);
        told_apart = digits == DBL_DECIMAL_DIG || strcmp(first, second) != 0;
        if (told_apart)
            add_values(&found->text, first, second);
        free(first);
        free(second);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): DEEPEST_KEY limits it */
static void compare(struct differences *found, const char *path, unsigned depth, json_t *stored,
                    json_t *given)
{
    if (json_equal(stored, given))
        return;
    if (!json_is_object(stored) || !json_is_object(given) || depth == DEEPEST_KEY) {
        add_difference(found, path, stored, given);
        return;
    }
    json_t *both = json_copy(stored);
    json_object_update_missing(both, given);
    const char *key;
    json_t *unused;
    json_object_foreach (both, key, unused) {
        /* A long path is shown shortened, so each of its many keys need not copy all of it. */
        char *inner = text_format("%.*s%s%s", MOST_SHOWN + 1, path, depth > 0 ? "." : "", key);
        compare(found, inner, depth + 1, json_object_get(stored, key), json_object_get(given, key));
        free(inner);
    }
    json_decref(both);
}

int fingerprint_check(const char *stored, const char *given, struct error *err)
{
    if (strcmp(stored, given) == 0)
        return 0;
    /* JSON libraries differ in how they spell a float, so the texts do not decide. */
    json_t *first = json_loads(stored, JSON_DECODE_ANY, NULL);
    json_t *second = json_loads(given, JSON_DECODE_ANY, NULL);
    struct differences found = {0};
    if (first != NULL && second != NULL) {
        compare(&found, "", 0, first, second);
    } else { /* such as with an integer past 64 bits */
        found.count = 1;
        buffer_printf(&found.text, "it");
        add_values(&found.text, stored, given);
    }
    if (found.count > MOST_NAMED)
        buffer_printf(&found.text, "; and %zu more keys differ", found.count - MOST_NAMED);
    if (found.count > 0)
        error_format(err, ERROR_MISMATCH,
                     "it was written with another fingerprint: %s. Run with the store's values to "
                     "go on with it, or write to another file",
                     found.text.items);
    vec_free(&found.text);
    json_decref(first);
    json_decref(second);
    return found.count > 0 ? -1 : 0;
}
