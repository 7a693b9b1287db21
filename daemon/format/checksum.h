/* The checksum of HDF5's newer structures: Jenkins' lookup3, which libhdf5 does not export. */
#ifndef FORMAT_CHECKSUM_H
#define FORMAT_CHECKSUM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CHECKSUM_SIZE 4

uint32_t checksum_of(const uint8_t *bytes, size_t size);
/* Whether the four bytes after the first `size` are their checksum. */
bool checksum_follows(const uint8_t *bytes, size_t size);

#endif
