#include "daemon/journal/mark.h"

#include "base/hash.h"

static const char signature[SIGNATURE_SIZE] = {'\211', 'H', 'D', 'F', '\r', '\n', '\032', '\n'};

bool superblock_has_signature(const char *block, uint64_t offset)
{
    return memcmp(block + offset % BLOCK, signature, sizeof signature) == 0;
}

bool superblock_is_plain(const char *block, uint64_t offset, uint64_t length)
{
    return offset + sizeof signature < length && superblock_has_signature(block, offset) &&
           superblock_version(block, offset) < JOURNAL_MARK;
}

unsigned superblock_version(const char *block, uint64_t offset)
{
    return (unsigned char)block[offset % BLOCK + sizeof signature];
}

void superblock_set_version(char *block, uint64_t offset, unsigned version)
{
    block[offset % BLOCK + sizeof signature] = (char)version;
}

uint64_t superblock_witness(const char *block, uint64_t offset)
{
    char sector[SUPERBLOCK_SECTOR];
    memcpy(sector, block + offset % BLOCK, sizeof sector);
    superblock_set_version(sector, 0, 0);
    return XXH3_64bits(sector, sizeof sector);
}
