#include "daemon/catalog/value.h"

#include "base/text.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* numpy's own limit. */
#define ELEMENT_LIMIT (UINT64_C(1) << 31)

bool number_parse(const json_t *json, uint64_t *number)
{
    *number = (uint64_t)json_integer_value(json);
    return json_is_integer(json) && *number < NUMBER_LIMIT;
}

int shape_parse(const json_t *json, uint64_t *shape, unsigned *rank, uint64_t *elements,
                struct error *err)
{
    if (!json_is_array(json))
        return error_set(err, ERROR_MISMATCH, "a shape must be a list of sizes");
    if (json_array_size(json) > RANK_LIMIT)
        return error_set(err, ERROR_LIMIT, "%zu axes are over HDF5's limit of %d",
                         json_array_size(json), RANK_LIMIT);
    *rank = (unsigned)json_array_size(json);
    *elements = 1;
    for (unsigned axis = 0; axis < *rank; axis++) {
        if (!number_parse(json_array_get(json, axis), &shape[axis]))
            return error_set(err, ERROR_MISMATCH,
                             "axis %u must have a size from 0 to 2^62; only axis 0 can grow", axis);
        if (__builtin_mul_overflow(*elements, shape[axis], elements) || *elements >= NUMBER_LIMIT)
            return error_set(err, ERROR_LIMIT, "the shape is over the limit of 2^62 elements");
    }
    return 0;
}

/* A type written as numpy writes it, such as "<f4". */
struct scalar {
    char order, kind;
    uint64_t size;
};

static const struct scalar_kind {
    char kind;
    const char *name;
    uint64_t smallest, largest; /* powers of two, or 0 for any size */
} scalar_kinds[] = {
    {'b', "bool", 1, 1},     {'i', "int", 1, 8}, {'u', "uint", 1, 8}, {'f', "float", 2, 16},
    {'c', "complex", 8, 32}, {'S', "S", 0, 0},   {'V', "V", 0, 0},
};

static bool is_bfloat16(const json_t *type)
{
    return json_is_string(type) && strcmp(json_string_value(type), "bfloat16") == 0;
}

static const struct scalar_kind *scalar_parse(const json_t *type, struct scalar *scalar)
{
    const char *text = json_string_value(type);
    if (text == NULL || strlen(text) < 3 || strchr("<>|", text[0]) == NULL || text[2] == '0' ||
        text[2 + strspn(text + 2, "0123456789")] != '\0')
        return NULL;
    *scalar = (struct scalar){text[0], text[1], strtoull(text + 2, NULL, 10)};
    uint64_t size = scalar->size;
    for (const struct scalar_kind *kind = scalar_kinds;
         kind < scalar_kinds + COUNT_OF(scalar_kinds); kind++) {
        bool sized = size >= kind->smallest && size <= kind->largest && (size & (size - 1)) == 0;
        if (kind->kind == scalar->kind &&
            (kind->largest == 0 || (sized && (size == 1 || scalar->order != '|'))))
            return kind;
    }
    return NULL;
}

static bool enum_is_valid(const json_t *type, uint64_t *size)
{
    struct scalar base;
    json_t *members = json_object_get(type, "members");
    if (scalar_parse(json_object_get(type, "enum"), &base) == NULL ||
        strchr("iu", base.kind) == NULL)
        return false;
    const char *name;
    json_t *number;
    json_object_foreach (members, name, number)
        if (!json_is_integer(number) || *name == '\0')
            return false;
    *size = base.size;
    return json_object_size(members) > 0;
}

static bool type_is_valid(const json_t *type, uint64_t *size, int depth);

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `depth` */
static bool array_is_valid(const json_t *type, uint64_t *size, int depth)
{
    uint64_t shape[RANK_LIMIT];
    unsigned rank = 0;
    uint64_t elements = 0;
    struct error ignored = {0};
    bool valid =
        shape_parse(json_object_get(type, "shape"), shape, &rank, &elements, &ignored) == 0 &&
        rank > 0 && type_is_valid(json_object_get(type, "array"), size, depth + 1) &&
        !__builtin_mul_overflow(*size, elements, size);
    error_clear(&ignored);
    return valid;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `depth` */
static bool record_is_valid(const json_t *type, uint64_t *size, int depth)
{
    const json_t *fields = json_object_get(type, "fields");
    if (!number_parse(json_object_get(type, "size"), size))
        return false;
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i);
        uint64_t offset = 0;
        uint64_t field_size = 0;
        if (json_string_length(json_object_get(field, "name")) == 0 ||
            !number_parse(json_object_get(field, "offset"), &offset) ||
            !type_is_valid(json_object_get(field, "type"), &field_size, depth + 1) ||
            offset + field_size > *size)
            return false;
    }
    return json_array_size(fields) > 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by `depth` */
static bool type_is_valid(const json_t *type, uint64_t *size, int depth)
{
    struct scalar scalar = {.size = 2};
    bool valid = false;
    if (depth > RANK_LIMIT)
        return false;
    if (json_is_string(type)) {
        valid = is_bfloat16(type) || scalar_parse(type, &scalar) != NULL;
        *size = scalar.size;
    } else if (json_object_get(type, "utf8") != NULL) {
        valid = number_parse(json_object_get(type, "utf8"), size);
    } else if (json_object_get(type, "enum") != NULL) {
        valid = enum_is_valid(type, size);
    } else if (json_object_get(type, "array") != NULL) {
        valid = array_is_valid(type, size, depth);
    } else if (json_object_get(type, "fields") != NULL) {
        valid = record_is_valid(type, size, depth);
    } else if (json_is_string(json_object_get(type, "hdf5"))) {
        valid = number_parse(json_object_get(type, "size"), size);
    }
    return valid && *size > 0 && *size < ELEMENT_LIMIT;
}

int type_check(const json_t *type, uint64_t *size, struct error *err)
{
    if (type_is_valid(type, size, 0))
        return 0;
    char *text = json_dumps(type, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    error_format(err, ERROR_UNSUPPORTED, "%.200s is not a type that can be stored",
                 text != NULL ? text : "nothing");
    free(text);
    return -1;
}

/* NOLINTNEXTLINE(misc-no-recursion): the type's depth was checked */
static bool any_part(const json_t *type, bool (*test)(const json_t *part))
{
    if (type == NULL)
        return false;
    const json_t *fields = json_object_get(type, "fields");
    for (size_t i = 0; i < json_array_size(fields); i++)
        if (any_part(json_object_get(json_array_get(fields, i), "type"), test))
            return true;
    return test(type) || any_part(json_object_get(type, "array"), test) ||
           any_part(json_object_get(type, "vlen"), test);
}

static bool is_encoded(const json_t *part)
{
    return json_object_get(part, "hdf5") != NULL;
}

bool type_is_encoded(const json_t *type)
{
    return any_part(type, is_encoded);
}

static bool is_long_double(const json_t *part)
{
    struct scalar scalar;
    return scalar_parse(part, &scalar) != NULL &&
           ((scalar.kind == 'f' && scalar.size == 16) || (scalar.kind == 'c' && scalar.size == 32));
}

void value_note_long_double(json_t *holder, const json_t *type)
{
    if (any_part(type, is_long_double))
        json_object_set_new(holder, "long_double", json_integer(LDBL_MANT_DIG));
}

int value_check_long_double(const json_t *holder, struct error *err)
{
    const json_t *bits = json_object_get(holder, "long_double");
    if (bits == NULL || json_integer_value(bits) == LDBL_MANT_DIG)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "its longdouble is of another architecture, with a precision of %lld bits "
                     "where this machine has %d",
                     json_integer_value(bits), LDBL_MANT_DIG);
}

char *type_name(const json_t *type)
{
    struct scalar scalar;
    const struct scalar_kind *kind = scalar_parse(type, &scalar);
    if (kind != NULL && kind->largest == 1)
        return memory_string(kind->name);
    if (kind != NULL && kind->largest == 0)
        return text_format("%s%" PRIu64, kind->name, scalar.size);
    if (kind != NULL && scalar.order != '>')
        return text_format("%s%" PRIu64, kind->name, scalar.size * 8);
    if (json_is_string(type))
        return memory_string(json_string_value(type));
    if (json_object_get(type, "utf8") != NULL)
        return text_format("utf8[%lld]", json_integer_value(json_object_get(type, "utf8")));
    static const char *const keys[][2] = {
        {"enum", "enum"}, {"array", "array"}, {"fields", "record"}, {"vlen", "vlen"}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (json_object_get(type, keys[i][0]) != NULL)
            return memory_string(keys[i][1]);
    return memory_string("other");
}

/* The quiet NaN of each float, most significant bytes first; the rest are zero. */
static void write_nan(uint8_t *element, uint64_t size, bool big_endian, bool bfloat16)
{
    if (size == 16) {
        static const long double nan = NAN; /* static, so that its padding is zero */
        bool swapped = big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
        for (size_t i = 0; i < MIN(sizeof nan, size); i++)
            element[swapped ? size - 1 - i : i] = ((const uint8_t *)&nan)[i];
        return;
    }
    static const uint8_t leading[][2] = {[2] = {0x7e, 0}, [4] = {0x7f, 0xc0}, [8] = {0x7f, 0xf8}};
    const uint8_t *bytes = leading[bfloat16 ? 4 : size]; /* bfloat16 is the top half of a float32 */
    element[big_endian ? 0 : size - 1] = bytes[0];
    element[big_endian ? 1 : size - 2] = bytes[1];
}

void type_default_fill(const json_t *type, void *element, size_t size)
{
    struct scalar scalar;
    memset(element, 0, size);
    if (is_bfloat16(type))
        write_nan(element, size, false, true);
    else if (scalar_parse(type, &scalar) != NULL && scalar.kind == 'f')
        write_nan(element, size, scalar.order == '>', false);
}

/* The size of what an element of varying length is made of, or 0 for any other type. */
static int varying_unit(const json_t *type, uint64_t *unit, struct error *err)
{
    const char *name = json_string_value(type);
    *unit = name != NULL && (strcmp(name, "str") == 0 || strcmp(name, "bytes") == 0);
    const json_t *base = json_object_get(type, "vlen");
    return base != NULL ? type_check(base, unit, err) : 0;
}

static bool items_are_valid(const json_t *value, uint64_t elements, uint64_t unit)
{
    const json_t *items = json_object_get(value, "items");
    bool is_text = json_is_string(json_object_get(value, "type"));
    bool valid = json_array_size(items) == elements;
    struct buffer bytes = {0};
    for (size_t i = 0; valid && i < elements; i++)
        valid = text_parse_base64(json_array_get(items, i), &bytes) && bytes.count % unit == 0 &&
                !(is_text && memchr(bytes.items, '\0', bytes.count) != NULL);
    vec_free(&bytes);
    return valid;
}

static bool data_is_valid(const json_t *value, uint64_t elements, uint64_t size)
{
    struct buffer bytes = {0};
    bool valid = text_parse_base64(json_object_get(value, "data"), &bytes) &&
                 bytes.count % size == 0 && bytes.count / size == elements;
    vec_free(&bytes);
    return valid;
}

/* Adopted text keeps its H5T_str_t. */
static bool padding_is_valid(const json_t *value, uint64_t unit)
{
    const json_t *padding = json_object_get(value, "padding");
    uint64_t number = 0;
    return padding == NULL || (unit > 0 && json_is_string(json_object_get(value, "type")) &&
                               number_parse(padding, &number) && number <= 2);
}

int value_check(const json_t *value, struct error *err)
{
    const json_t *type = json_object_get(value, "type");
    uint64_t unit = 0;
    uint64_t size = 0;
    if (varying_unit(type, &unit, err) != 0 || (unit == 0 && type_check(type, &size, err) != 0))
        return -1;
    if (value_check_long_double(value, err) != 0)
        return -1;
    if (!padding_is_valid(value, unit))
        return error_set(err, ERROR_MISMATCH, "only text of varying length has a padding, 0 to 2");
    if (json_is_null(json_object_get(value, "shape")))
        return 0;
    uint64_t shape[RANK_LIMIT];
    unsigned rank = 0;
    uint64_t elements = 0;
    if (shape_parse(json_object_get(value, "shape"), shape, &rank, &elements, err) != 0)
        return -1;
    if (size > 0 ? data_is_valid(value, elements, size) : items_are_valid(value, elements, unit))
        return 0;
    return error_set(err, ERROR_MISMATCH,
                     "the value's bytes do not suit its type and shape, or its text holds a NUL");
}
