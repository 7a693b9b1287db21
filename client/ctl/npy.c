#include "client/ctl/npy.h"

#include "base/endian.h"
#include "base/text.h"
#include "client/ctl/literal.h"

#define SIZE_LIMIT (UINT64_C(1) << 62)
/* Of the types of ml_dtypes, only bfloat16 has two bytes. */
#define BFLOAT16_CODE "<V2"

static const char magic[] = "\x93NUMPY";

bool npy_begins(const char *bytes, size_t size)
{
    return size > 0 && memcmp(bytes, magic, MIN(size, strlen(magic))) == 0;
}

static int malformed(struct error *err, const char *what)
{
    return error_set(err, ERROR_REFUSED, "its %s is malformed", what);
}

/* Multiplies `*size` by each length. */
static int measure_shape(const json_t *shape, uint64_t *size, struct error *err)
{
    if (!json_is_array(shape))
        return malformed(err, "shape");
    if (json_array_size(shape) > RANK_LIMIT)
        return error_set(err, ERROR_LIMIT, "it has more than HDF5's %d axes", RANK_LIMIT);
    for (size_t i = 0; i < json_array_size(shape); i++) {
        const json_t *length = json_array_get(shape, i);
        if (!json_is_integer(length))
            return malformed(err, "shape");
        if (__builtin_mul_overflow(*size, (uint64_t)json_integer_value(length), size) ||
            *size >= SIZE_LIMIT)
            return error_set(err, ERROR_LIMIT, "its shape is over the limit of 2^62 bytes");
    }
    return 0;
}

/* Whether this is how numpy saves a type of ml_dtypes. Bytes that are really opaque have no byte
 * order, as in "|V2". */
static bool is_extension(const char *code)
{
    return (code[1] == 'V' && code[0] != '|') || strcmp(code + 1, "f1") == 0 ||
           strcmp(code + 1, "c4") == 0;
}

static int convert_code(const char *code, json_t **type, uint64_t *size, struct error *err)
{
    static const struct {
        char kind;
        const char *what, *advice;
    } foreign[] = {
        {'O', "Python objects", "Save an array of numbers, bytes or records"},
        {'U', "UTF-32 text", "Save numpy.char.encode(array, 'utf-8')"},
        {'M', "datetime64", "Save array.astype('int64'), and note the unit"},
        {'m', "timedelta64", "Save array.astype('int64'), and note the unit"},
    };
    if (strspn(code, "<>|") != 1 || code[1] == '\0')
        return malformed(err, "dtype");
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (code[1] == foreign[i].kind)
            return error_set(err, ERROR_UNSUPPORTED,
                             "it holds %s (dtype %s), for which HDF5 has no type. %s",
                             foreign[i].what, code, foreign[i].advice);
    if (strcmp(code + 1, "f12") == 0 || strcmp(code + 1, "c24") == 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it holds the longdouble of a 32-bit machine (dtype %s). On that machine, "
                         "save the array as float64 or complex128",
                         code);
    if (is_extension(code) && strcmp(code, BFLOAT16_CODE) != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it holds numbers of ml_dtypes, such as float8, int4 or big-endian "
                         "bfloat16, and its dtype %s does not say which. Save them as float32",
                         code);
    *type = json_string(is_extension(code) ? "bfloat16" : code);
    return type_check(*type, size, err);
}

static int convert_type(json_t *descr, json_t **type, uint64_t *size, struct error *err);

/* A field is (name, type) or (name, type, shape). Its name may be (title, name), and is empty for
 * padding. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by LITERAL_DEPTH_LIMIT */
static int add_field(json_t *fields, const json_t *field, uint64_t *offset, struct error *err)
{
    json_t *name = json_array_get(field, 0);
    json_t *shape = json_array_get(field, 2);
    if (json_is_array(name))
        name = json_array_get(name, 1);
    if (!json_is_string(name) || json_array_size(field) > 3)
        return malformed(err, "dtype");
    json_t *type = NULL;
    uint64_t size = 0;
    if (convert_type(json_array_get(field, 1), &type, &size, err) != 0 ||
        (shape != NULL && measure_shape(shape, &size, err) != 0)) {
        json_decref(type);
        return error_wrap(err, "field '%s'", json_string_value(name));
    }
    if (json_array_size(shape) > 0)
        type = json_pack("{so sO}", "array", type, "shape", shape);
    if (json_string_length(name) > 0)
        json_array_append_new(fields, json_pack("{sO sI sO}", "name", name, "offset",
                                                (json_int_t)*offset, "type", type));
    json_decref(type);
    *offset += size;
    return *offset < SIZE_LIMIT ? 0 : malformed(err, "dtype");
}

/* The caller releases `*type` whatever the result. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by LITERAL_DEPTH_LIMIT */
static int convert_type(json_t *descr, json_t **type, uint64_t *size, struct error *err)
{
    if (json_is_string(descr))
        return convert_code(json_string_value(descr), type, size, err);
    if (!json_is_array(descr))
        return malformed(err, "dtype");
    json_t *fields = json_array();
    int result = 0;
    *size = 0;
    for (size_t i = 0; i < json_array_size(descr) && result == 0; i++)
        result = add_field(fields, json_array_get(descr, i), size, err);
    *type = json_pack("{sI so}", "size", (json_int_t)*size, "fields", fields);
    return result;
}

static int read_dictionary(const json_t *dictionary, struct npy_header *header, struct error *err)
{
    const json_t *shape = json_object_get(dictionary, "shape");
    const json_t *order = json_object_get(dictionary, "fortran_order");
    if (!json_is_boolean(order))
        return malformed(err, "header");
    if (convert_type(json_object_get(dictionary, "descr"), &header->type, &header->element_size,
                     err) != 0 ||
        type_check(header->type, &header->element_size, err) != 0)
        return -1;
    header->data_size = header->element_size;
    if (measure_shape(shape, &header->data_size, err) != 0)
        return -1;
    header->rank = json_array_size(shape);
    for (size_t i = 0; i < header->rank; i++)
        header->shape[i] = (uint64_t)json_integer_value(json_array_get(shape, i));
    header->fortran_order = json_is_true(order) && header->rank > 1;
    return 0;
}

static int find_dictionary(const char *bytes, size_t size, size_t *start, size_t *length,
                           struct error *err)
{
    enum {
        AT_VERSION = 6,
        AT_LENGTH = 8,
    };
    if (size >= 2 && memcmp(bytes, "PK", 2) == 0)
        return error_set(err, ERROR_REFUSED,
                         "this is a zip archive, such as a .npz. Unzip it, and import each .npy");
    if (!npy_begins(bytes, size))
        return error_set(err, ERROR_REFUSED, "this is not a .npy file, such as numpy.save writes");
    if (size >= AT_LENGTH + 4) {
        unsigned version = (unsigned char)bytes[AT_VERSION];
        if (version < 1 || version > 3)
            return error_set(err, ERROR_UNSUPPORTED,
                             "it has version %u of the .npy format, not 1, 2 or 3", version);
        *start = AT_LENGTH + (version == 1 ? 2 : 4);
        *length = load32(bytes + AT_LENGTH) & (version == 1 ? UINT16_MAX : UINT32_MAX);
        if (*start + *length > NPY_HEADER_LIMIT)
            return error_set(err, ERROR_LIMIT, "its header is over the limit of %s",
                             text_size(NPY_HEADER_LIMIT).text);
        if (*start + *length <= size)
            return 0;
    }
    return error_set(err, ERROR_REFUSED, "it is cut short within its header, and has no rows");
}

int npy_parse(const char *bytes, size_t size, struct npy_header *header, struct error *err)
{
    size_t start = 0;
    size_t length = 0;
    json_t *dictionary = NULL;
    *header = (struct npy_header){0};
    if (find_dictionary(bytes, size, &start, &length, err) != 0)
        return -1;
    if (literal_parse(bytes + start, length, bytes[strlen(magic)] == 3, &dictionary, err) != 0)
        return error_wrap(err, "cannot read its header");
    header->data_offset = start + length;
    int result = read_dictionary(dictionary, header, err);
    json_decref(dictionary);
    if (result != 0) {
        json_decref(header->type);
        header->type = NULL;
    }
    return result;
}
