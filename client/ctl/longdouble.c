#include "client/ctl/longdouble.h"

#include "base/endian.h"

#include <float.h>

#define VALUE_SIZE 16
#define NATIVE_IS_X87 (LDBL_MANT_DIG == 64)
#define STEP_SIZE MIB

/* What the values seen so far look like. */
struct evidence {
    bool not_x87; /* one is no valid x87 number */
    bool x87;     /* one is an x87 number of everyday size */
    bool other;   /* one is of everyday size as an IEEE quad, or as PowerPC's pair of doubles */
};

/* Whether a sign and a 15-bit exponent, as x87 and IEEE quad both have, lie in float64's range. */
static bool is_everyday(unsigned sign_and_exponent)
{
    return abs((int)(sign_and_exponent & 0x7fff) - 16383) < DBL_MAX_EXP;
}

/* The last six bytes of an x87 value are padding, in which numpy leaves whatever was there. */
static void weigh_value(const char *bytes, bool big_endian, struct evidence *evidence)
{
    char value[VALUE_SIZE];
    for (size_t i = 0; i < VALUE_SIZE; i++)
        value[i] = bytes[big_endian ? VALUE_SIZE - 1 - i : i];
    uint64_t low = load64(value);
    uint64_t high = load64(value + 8);
    unsigned x87_exponent = high & 0x7fff;
    bool leading_one = low >> 63 != 0;
    evidence->not_x87 |= leading_one != (x87_exponent != 0);
    evidence->x87 |= is_everyday(x87_exponent);
    evidence->other |= is_everyday((unsigned)(high >> 48)) || (high == 0 && low >> 52 != 0);
}

/* How many longdouble values a type such as "<f16" is. */
static size_t values_in_code(const char *code)
{
    if (strcmp(code + 1, "c32") == 0)
        return 2;
    return strcmp(code + 1, "f16") == 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): the type's depth was checked */
static bool has_longdouble(const json_t *type)
{
    if (!json_is_object(type))
        return json_is_string(type) && values_in_code(json_string_value(type)) > 0;
    const json_t *fields = json_object_get(type, "fields");
    for (size_t i = 0; i < json_array_size(fields); i++)
        if (has_longdouble(json_object_get(json_array_get(fields, i), "type")))
            return true;
    return has_longdouble(json_object_get(type, "array"));
}

/* Weighs the `count` elements of `type` that lie end to end at `bytes`. */
/* NOLINTNEXTLINE(misc-no-recursion): the type's depth was checked */
static void weigh_elements(const json_t *type, const char *bytes, size_t count,
                           struct evidence *evidence)
{
    const char *code = json_string_value(type);
    if (code != NULL) {
        for (size_t i = 0; i < count * values_in_code(code); i++)
            weigh_value(bytes + i * VALUE_SIZE, code[0] == '>', evidence);
        return;
    }
    const json_t *shape = json_object_get(type, "shape");
    if (shape != NULL) {
        for (size_t axis = 0; axis < json_array_size(shape); axis++)
            count *= (size_t)json_integer_value(json_array_get(shape, axis));
        weigh_elements(json_object_get(type, "array"), bytes, count, evidence);
        return;
    }
    const json_t *fields = json_object_get(type, "fields");
    size_t size = (size_t)json_integer_value(json_object_get(type, "size"));
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        const char *first = bytes + json_integer_value(json_object_get(field, "offset"));
        for (size_t element = 0; element < count; element++)
            weigh_elements(json_object_get(field, "type"), first + element * size, 1, evidence);
    }
}

int longdouble_check_source(struct source *source, struct error *err)
{
    const struct source_array *array = source_array(source);
    const struct npy_header *header = &array->header;
    if (!has_longdouble(header->type))
        return 0;
    struct evidence evidence = {0};
    struct buffer bytes = {0};
    uint64_t end = array->whole_rows * array->row_size;
    uint64_t step = divide_up(STEP_SIZE, header->element_size) * header->element_size;
    int result = 0;
    for (uint64_t at = 0; result == 0 && at < end && !evidence.x87 && !evidence.not_x87;
         at += step) {
        result = source_read(source, at, MIN(step, end - at), &bytes, err);
        if (result == 0)
            weigh_elements(header->type, bytes.items, bytes.count / header->element_size,
                           &evidence);
    }
    vec_free(&bytes);
    bool is_x87 = evidence.x87 && !evidence.not_x87;
    bool is_other = !is_x87 && (evidence.not_x87 || evidence.other);
    if (result != 0 || !(NATIVE_IS_X87 ? is_other : is_x87))
        return result;
    return error_set(err, ERROR_UNSUPPORTED,
                     "%s: its longdouble values are in the format of another architecture, and "
                     "would read as other numbers here. On the machine that made it, save the "
                     "array as float64 or complex128",
                     array->path);
}
