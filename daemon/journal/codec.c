#include "daemon/journal/codec.h"

#include "base/endian.h"
#include "base/hash.h"

#include <assert.h>
#include <inttypes.h>

#define FORMAT_VERSION 1
#define WORD sizeof(uint64_t)
/* A bound on the memory that a header can make recovery take. */
#define LONGEST_LOG (256 * MIB / BLOCK)

static const char magic[WORD] = {'H', '5', 'W', 'R', 'J', 'R', 'N', 'L'};

/* The header and the head of an entry are rows of 64-bit words. Each lies within one sector. */
enum header_word {
    HEADER_MAGIC,
    HEADER_FORMAT,
    HEADER_SALT,
    HEADER_LENGTH,
    HEADER_SUPERBLOCK,
    HEADER_VERSION,
    HEADER_WITNESS,
    HEADER_MODE,
    HEADER_KNOWN_COUNT,
    HEADER_LOG,
    HEADER_WINDOW,
    HEADER_CHECKSUM,
};

enum head_word {
    HEAD_NUMBER,
    HEAD_BLOCKS,
    HEAD_LENGTH,
    HEAD_CUT,
    HEAD_OLD_HASH,
    HEAD_APPENDED_HASH,
    HEAD_SPILLED_HASH,
    HEAD_APPENDED_COUNT,
    HEAD_SPILLED_COUNT,
    HEAD_WINDOW_COUNT,
    HEAD_PAGE_COUNT,
    HEAD_BODY_HASH,
    HEAD_CHECKSUM,
    HEAD_WORDS,
};

static uint64_t word(const char *row, size_t index)
{
    return load64(row + index * WORD);
}

static void set_word(char *row, size_t index, uint64_t value)
{
    store64(row + index * WORD, value);
}

void delta_free(struct delta *delta)
{
    vec_free(&delta->appended.blocks);
    vec_free(&delta->spilled.blocks);
    pages_free(&delta->pages);
    *delta = (struct delta){0};
}

void codec_encode_header(const struct sidecar_header *header, char *block)
{
    memset(block, 0, BLOCK);
    memcpy(block, magic, sizeof magic);
    set_word(block, HEADER_FORMAT, FORMAT_VERSION);
    set_word(block, HEADER_SALT, header->salt);
    set_word(block, HEADER_LENGTH, header->baseline.length);
    set_word(block, HEADER_SUPERBLOCK, header->baseline.superblock);
    set_word(block, HEADER_VERSION, header->baseline.version);
    set_word(block, HEADER_WITNESS, header->baseline.witness);
    set_word(block, HEADER_MODE, header->mode);
    set_word(block, HEADER_KNOWN_COUNT, header->known_count);
    set_word(block, HEADER_LOG, header->log);
    set_word(block, HEADER_WINDOW, header->window);
    set_word(block, HEADER_CHECKSUM, XXH3_64bits(block, HEADER_CHECKSUM * WORD));
}

static bool header_makes_sense(const struct sidecar_header *header)
{
    const struct baseline *baseline = &header->baseline;
    return baseline->length <= JOURNAL_LENGTH_LIMIT && baseline->superblock < baseline->length &&
           baseline->length - baseline->superblock >= SUPERBLOCK_PREFIX &&
           baseline->superblock % SUPERBLOCK_SECTOR == 0 && baseline->version < JOURNAL_MARK &&
           header->mode <= 07777 && header->log > 0 && header->log <= LONGEST_LOG &&
           header->window > 0 && header->window <= LONGEST_LOG;
}

int codec_decode_header(const char *block, struct sidecar_header *header, struct error *err)
{
    if (memcmp(block, magic, sizeof magic) != 0)
        return error_set(err, ERROR_CORRUPT, "it does not begin as a journal does");
    if (word(block, HEADER_CHECKSUM) != XXH3_64bits(block, HEADER_CHECKSUM * WORD))
        return error_set(err, ERROR_CORRUPT, "its header has a wrong checksum");
    if (word(block, HEADER_FORMAT) != FORMAT_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has format %" PRIu64 ". Use the release of h5writerd that wrote it",
                         word(block, HEADER_FORMAT));
    *header = (struct sidecar_header){
        .salt = word(block, HEADER_SALT),
        .baseline = {.length = word(block, HEADER_LENGTH),
                     .superblock = word(block, HEADER_SUPERBLOCK),
                     .version = word(block, HEADER_VERSION),
                     .witness = word(block, HEADER_WITNESS)},
        .mode = word(block, HEADER_MODE),
        .known_count = word(block, HEADER_KNOWN_COUNT),
        .log = word(block, HEADER_LOG),
        .window = word(block, HEADER_WINDOW),
    };
    return header_makes_sense(header) ? 0
                                      : error_set(err, ERROR_CORRUPT, "its header is malformed");
}

/* The blocks of an entry that come before the bytes of its pages. */
static uint64_t table_blocks(uint64_t ranges, uint64_t windows, uint64_t pages)
{
    return divide_up((HEAD_WORDS + 2 * ranges + windows + pages) * WORD, BLOCK);
}

static uint64_t body_hash(const struct sidecar_header *header, const char *entry)
{
    size_t size = word(entry, HEAD_BLOCKS) * BLOCK - HEAD_WORDS * WORD;
    return XXH3_64bits_withSeed(entry + HEAD_WORDS * WORD, size, header->salt);
}

static uint64_t head_checksum(const struct sidecar_header *header, const char *entry)
{
    return XXH3_64bits_withSeed(entry, HEAD_CHECKSUM * WORD, header->salt);
}

static void encode_ranges(char *entry, size_t *at, const struct ranges *ranges)
{
    vec_foreach (range, ranges) {
        set_word(entry, (*at)++, range->start);
        set_word(entry, (*at)++, range->stop);
    }
}

char *codec_encode_entry(const struct sidecar_header *header, struct entry_head *head,
                         const struct delta *delta, const struct windows *windows)
{
    uint64_t tables = table_blocks(delta->appended.blocks.count + delta->spilled.blocks.count,
                                   windows->count, delta->pages.count);
    head->blocks = tables + delta->pages.count;
    char *entry = memory_blocks(head->blocks * BLOCK);
    memset(entry, 0, tables * BLOCK);
    set_word(entry, HEAD_NUMBER, head->number);
    set_word(entry, HEAD_BLOCKS, head->blocks);
    set_word(entry, HEAD_LENGTH, delta->length);
    set_word(entry, HEAD_CUT, delta->cut);
    set_word(entry, HEAD_OLD_HASH, delta->old_hash);
    set_word(entry, HEAD_APPENDED_HASH, delta->appended.hash);
    set_word(entry, HEAD_SPILLED_HASH, delta->spilled.hash);
    set_word(entry, HEAD_APPENDED_COUNT, delta->appended.blocks.count);
    set_word(entry, HEAD_SPILLED_COUNT, delta->spilled.blocks.count);
    set_word(entry, HEAD_WINDOW_COUNT, windows->count);
    set_word(entry, HEAD_PAGE_COUNT, delta->pages.count);

    size_t at = HEAD_WORDS;
    encode_ranges(entry, &at, &delta->appended.blocks);
    encode_ranges(entry, &at, &delta->spilled.blocks);
    vec_foreach (window, windows)
        set_word(entry, at++, *window);
    for (size_t i = 0; i < delta->pages.count; i++) {
        set_word(entry, at++, delta->pages.items[i].block);
        memcpy(entry + (tables + i) * BLOCK, delta->pages.items[i].bytes, BLOCK);
    }
    assert(at * WORD <= tables * BLOCK);
    set_word(entry, HEAD_BODY_HASH, body_hash(header, entry));
    set_word(entry, HEAD_CHECKSUM, head_checksum(header, entry));
    return entry;
}

bool codec_decode_head(const struct sidecar_header *header, const char *block,
                       struct entry_head *head)
{
    *head = (struct entry_head){word(block, HEAD_NUMBER), word(block, HEAD_BLOCKS)};
    return word(block, HEAD_CHECKSUM) == head_checksum(header, block) && head->blocks > 0 &&
           head->blocks <= header->log;
}

bool codec_entry_is_whole(const struct sidecar_header *header, const char *entry)
{
    return word(entry, HEAD_BODY_HASH) == body_hash(header, entry);
}

/* False unless the ranges ascend, and lie `within`. */
static bool decode_ranges(const char *entry, size_t *at, uint64_t count, struct range within,
                          struct ranges *ranges)
{
    for (uint64_t i = 0; i < count; i++, *at += 2) {
        struct range range = {word(entry, *at), word(entry, *at + 1)};
        if (range.start < within.start || range.stop <= range.start || range.stop > within.stop)
            return false;
        ranges_add(ranges, range);
        within.start = range.stop;
    }
    return true;
}

static bool counts_fit(const char *entry)
{
    uint64_t blocks = word(entry, HEAD_BLOCKS);
    for (size_t i = HEAD_APPENDED_COUNT; i <= HEAD_PAGE_COUNT; i++)
        if (word(entry, i) > blocks * BLOCK)
            return false;
    uint64_t ranges = word(entry, HEAD_APPENDED_COUNT) + word(entry, HEAD_SPILLED_COUNT);
    uint64_t pages = word(entry, HEAD_PAGE_COUNT);
    return table_blocks(ranges, word(entry, HEAD_WINDOW_COUNT), pages) + pages == blocks;
}

static bool decode_pages(const char *entry, size_t at, uint64_t end, struct pages *pages)
{
    uint64_t count = word(entry, HEAD_PAGE_COUNT);
    const char *bytes = entry + (word(entry, HEAD_BLOCKS) - count) * BLOCK;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t block = word(entry, at + i);
        if (block >= end || (i > 0 && block <= word(entry, at + i - 1)))
            return false;
        pages_put(pages, (struct page){block, 0, memory_copy(bytes + i * BLOCK, BLOCK)});
    }
    return true;
}

bool codec_decode_entry(const char *entry, uint64_t old_length, struct delta *delta,
                        struct windows *windows)
{
    *delta = (struct delta){.length = word(entry, HEAD_LENGTH),
                            .cut = word(entry, HEAD_CUT),
                            .appended.hash = word(entry, HEAD_APPENDED_HASH),
                            .spilled.hash = word(entry, HEAD_SPILLED_HASH),
                            .old_hash = word(entry, HEAD_OLD_HASH)};
    uint64_t old_end = divide_up(old_length, BLOCK);
    uint64_t end = divide_up(delta->length, BLOCK);
    size_t at = HEAD_WORDS;
    if (!counts_fit(entry) || delta->length > JOURNAL_LENGTH_LIMIT ||
        delta->cut > MIN(old_end, end) ||
        !decode_ranges(entry, &at, word(entry, HEAD_APPENDED_COUNT), (struct range){old_end, end},
                       &delta->appended.blocks) ||
        !decode_ranges(entry, &at, word(entry, HEAD_SPILLED_COUNT),
                       (struct range){0, MIN(old_end, end)}, &delta->spilled.blocks))
        return false;
    for (uint64_t i = 0; i < word(entry, HEAD_WINDOW_COUNT); i++)
        vec_push(windows, word(entry, at++));
    return decode_pages(entry, at, end, &delta->pages);
}
