#include "daemon/format/checksum.h"

#include "base/endian.h"
#include "base/memory.h"

static uint32_t rotate(uint32_t value, unsigned bits)
{
    return value << bits | value >> (32 - bits);
}

uint32_t checksum_of(const uint8_t *bytes, size_t size)
{
    static const unsigned mixing[] = {4, 6, 8, 16, 19, 4};
    static const unsigned finishing[] = {14, 11, 25, 16, 4, 14, 24};
    uint32_t seed = 0xdeadbeef + (uint32_t)size;
    uint32_t state[3] = {seed, seed, seed};
    for (size_t at = 0; at < size; at += 12) {
        uint8_t block[12] = {0};
        memcpy(block, bytes + at, MIN(size - at, sizeof block));
        for (size_t i = 0; i < 3; i++)
            state[i] += load32(block + 4 * i);
        bool last = size - at <= sizeof block;
        for (size_t i = 0; !last && i < COUNT_OF(mixing); i++) {
            uint32_t *before = &state[(i + 2) % 3];
            state[i % 3] = (state[i % 3] - *before) ^ rotate(*before, mixing[i]);
            *before += state[(i + 1) % 3];
        }
        for (size_t i = 0; last && i < COUNT_OF(finishing); i++) {
            uint32_t before = state[(i + 1) % 3];
            state[(i + 2) % 3] = (state[(i + 2) % 3] ^ before) - rotate(before, finishing[i]);
        }
    }
    return state[2];
}

bool checksum_follows(const uint8_t *bytes, size_t size)
{
    return checksum_of(bytes, size) == load32(bytes + size);
}
