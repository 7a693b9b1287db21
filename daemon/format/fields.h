/* Reads and writes the fields of HDF5's structures. A read past the end of a structure gives zeros
 * and marks it bad, so a parser checks once, when it has taken what it needs. */
#ifndef FORMAT_FIELDS_H
#define FORMAT_FIELDS_H

#include "daemon/format/checksum.h"
#include "daemon/format/draft.h"

/* No structure that we parse is larger. */
#define STRUCTURE_SIZE_LIMIT (16 * MIB)

struct fields {
    const struct draft *draft;
    uint8_t *bytes;
    size_t size, at;
    bool bad;
};

/* Bad unless the whole structure is on the disk. Release it with fields_free. */
struct fields fields_load(struct draft *draft, uint64_t address, uint64_t size);
/* The same, and bad unless it ends with its checksum, which `size` includes. */
struct fields fields_load_checked(struct draft *draft, uint64_t address, uint64_t size);
void fields_free(struct fields *fields);

/* A view of the next `size` bytes, which lasts as long as `fields`. */
struct fields take_part(struct fields *fields, uint64_t size);
void take_skip(struct fields *fields, uint64_t size);
/* Whether the next bytes are `signature`. They are taken only if so. */
bool take_signature(struct fields *fields, const char *signature);
/* An integer of up to 8 bytes. */
uint64_t take_number(struct fields *fields, unsigned size);
unsigned take_byte(struct fields *fields);
/* Both give UINT64_MAX, which is ADDRESS_NONE, if all bits are set. */
uint64_t take_address(struct fields *fields);
uint64_t take_length(struct fields *fields);

/* The width that HDF5 gives a field whose values go up to `value`. */
static inline unsigned bytes_to_hold(uint64_t value)
{
    return (unsigned)(63 - __builtin_clzll(value | 1)) / 8 + 1;
}

void put_number(struct buffer *out, uint64_t value, unsigned size);
void put_zeros(struct buffer *out, size_t size);
void put_checksum(struct buffer *out);
void draft_set_number(struct draft *draft, uint64_t address, uint64_t value, unsigned size);
/* Renews the checksum that ends a structure. */
void draft_set_checksum(struct draft *draft, uint64_t address, uint64_t size);

#endif
