/* Little-endian integers at any alignment. */
#ifndef BASE_ENDIAN_H
#define BASE_ENDIAN_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define LITTLE(bits, value) (value)
#else
#define LITTLE(bits, value) __builtin_bswap##bits(value)
#endif

static inline uint32_t load32(const void *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return LITTLE(32, value);
}

static inline uint64_t load64(const void *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return LITTLE(64, value);
}

static inline void store32(void *at, uint32_t value)
{
    value = LITTLE(32, value);
    memcpy(at, &value, sizeof value);
}

static inline void store64(void *at, uint64_t value)
{
    value = LITTLE(64, value);
    memcpy(at, &value, sizeof value);
}

#endif
