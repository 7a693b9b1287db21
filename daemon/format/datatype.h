/* The type of a dataset or attribute of any HDF5 file, as far as checking its values needs it: how
 * large an element is, and which of its parts point into heaps. */
#ifndef FORMAT_DATATYPE_H
#define FORMAT_DATATYPE_H

#include "daemon/format/object.h"

enum datatype_kind {
    DATATYPE_PLAIN,    /* the element holds all of its value */
    DATATYPE_SEQUENCE, /* a length and a heap object, whose elements are of the one part's type */
    DATATYPE_REGION,   /* a heap object of any length */
    DATATYPE_NESTED,   /* a record or an array, with the parts that are not plain */
};

struct datatype {
    enum datatype_kind kind;
    uint64_t size;
    uint64_t offset, count; /* as a part: where in its parent it lies, and how many times */
    bool mostly_padding;    /* it has a number that uses under half of its bits */
    VEC(struct datatype) parts;
};

/* Reads the body of a type message, which if `shared` only says where the type lies. False if it
 * is damaged, or in a form that we do not parse. Call datatype_free either way. */
bool datatype_read(struct draft *draft, struct fields body, bool shared, struct datatype *type);
void datatype_free(struct datatype *type);

#endif
