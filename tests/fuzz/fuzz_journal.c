/* Any changes to the words of a real journal, with its checksums put right. A look and a recovery
 * must agree. A refusal must change nothing, and a recovery must leave a file that opens. */
#include "base/endian.h"
#include "base/hash.h"
#include "daemon/journal/journal.h"
#include "daemon/journal/recovery.h"
#include "tests/sim/disk.h"

#include <assert.h>
#include <errno.h>

#define DISK_JOURNAL DISK_STORE JOURNAL_SUFFIX
#define WORD sizeof(uint64_t)
#define SUPERBLOCK 512

/* The positions of words, as docs/format.md gives them. */
enum {
    HEADER_SALT = 2,
    HEADER_CHECKSUM = 11,
    HEAD_BLOCKS = 1,
    HEAD_BODY_HASH = 11,
    HEAD_CHECKSUM = 12,
    HEAD_WORDS = 13,
};

/* The first byte of an input. A marked file is not compared with the hashes in the entries. */
enum {
    FLAG_MARKED = 1,
    FLAG_UNSEALED = 2,
};

/* The rest of it is a row of these. */
struct edit {
    uint8_t block, word, kind, value[WORD];
};

static ssize_t (*disk_write)(struct io *io, int fd, const void *bytes, size_t size,
                             uint64_t offset);

/* The simulated disk takes memory for a hole too. */
static ssize_t write_near(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    return offset > 16 * MIB ? -EFBIG : disk_write(io, fd, bytes, size, offset);
}

static int fill(struct journal *journal, uint64_t offset, size_t size, struct error *err)
{
    char *bytes = memset(memory_zeroed(size), (char)(offset + size) | 1, size);
    int result = journal_write(journal, bytes, size, offset, err);
    free(bytes);
    return result;
}

/* Three unpublished commits: a small one, a large append, and a cut with a spill. */
static struct disk *crashed_disk(void)
{
    struct disk *disk = disk_new(1);
    struct journal_options options = {
        &disk->io,
        DISK_STORE,
        JOURNAL_CREATE,
        {.small = 1, .pages = 4, .log = 20, .window = 2, .ranges = 4}};
    struct journal *journal;
    struct error err = {0};
    int failed = journal_open(&options, &journal, &err) ||
                 journal_write(journal, "\211HDF\r\n\032\n\2", 9, SUPERBLOCK, &err) ||
                 fill(journal, 600, 3 * BLOCK, &err) || journal_commit(journal, false, &err) ||
                 fill(journal, 610, 10, &err) || journal_commit(journal, false, &err) ||
                 fill(journal, 620, 12, &err) || journal_commit(journal, false, &err) ||
                 fill(journal, 4 * BLOCK, 6 * BLOCK, &err) ||
                 journal_commit(journal, false, &err) ||
                 journal_set_length(journal, 9 * BLOCK, &err) ||
                 fill(journal, BLOCK + 2, 6 * BLOCK, &err) || journal_commit(journal, true, &err);
    assert(!failed);
    struct disk *crashed = disk_after_kill(disk);
    struct journal_finding finding;
    failed = journal_close(journal, &err) ||
             recovery_examine(&crashed->io, DISK_STORE, &finding, &err) || finding.commits != 3;
    assert(!failed);
    disk_free(disk);
    return crashed;
}

static void apply_edit(struct buffer *journal, const struct edit *edit)
{
    size_t offset = edit->block % (journal->count / BLOCK) * BLOCK;
    char *word = journal->items + offset + edit->word % 80 * WORD;
    switch (edit->kind % 8) {
    case 0:
        journal->count = offset + BLOCK;
        break;
    case 1:
    case 2:
        store64(word, load64(edit->value));
        break;
    case 3:
    case 4:
        store64(word, (uint64_t)edit->value[0] << edit->value[1] % 64);
        break;
    default:
        store64(word, load64(word) + edit->value[0] % 16 - 8);
    }
}

static void seal(struct buffer *journal)
{
    char *header = journal->items;
    store64(header + HEADER_CHECKSUM * WORD, XXH3_64bits(header, HEADER_CHECKSUM * WORD));
    uint64_t salt = load64(header + HEADER_SALT * WORD);
    for (uint64_t at = 1, blocks; at < journal->count / BLOCK; at += blocks) {
        char *entry = journal->items + at * BLOCK;
        blocks = load64(entry + HEAD_BLOCKS * WORD);
        bool fits = blocks > 0 && blocks <= journal->count / BLOCK - at;
        if (fits)
            store64(entry + HEAD_BODY_HASH * WORD,
                    XXH3_64bits_withSeed(entry + HEAD_WORDS * WORD,
                                         blocks * BLOCK - HEAD_WORDS * WORD, salt));
        store64(entry + HEAD_CHECKSUM * WORD,
                XXH3_64bits_withSeed(entry, HEAD_CHECKSUM * WORD, salt));
        if (!fits)
            break;
    }
}

static void forge(struct disk *disk, const uint8_t *data, size_t size)
{
    const struct content *old = &disk_find(disk, DISK_JOURNAL)->seen;
    struct buffer journal = {0};
    vec_reserve(&journal, old->length);
    journal.count = old->length;
    content_read(old, journal.items, journal.count, 0);
    for (size_t at = 1; at + sizeof(struct edit) <= size; at += sizeof(struct edit))
        apply_edit(&journal, (const struct edit *)(data + at));
    if (!(data[0] & FLAG_UNSEALED))
        seal(&journal);
    struct content forged = {.length = journal.count};
    content_write(&forged, journal.items, journal.count, 0);
    disk_set_content(disk, DISK_JOURNAL, forged);
    vec_free(&journal);
    if (data[0] & FLAG_MARKED) {
        struct content file = content_copy(&disk_find(disk, DISK_STORE)->seen);
        content_write(&file, &(char){JOURNAL_MARK}, 1, SUPERBLOCK + 8);
        disk_set_content(disk, DISK_STORE, file);
    }
}

static void recover(struct disk *disk)
{
    struct journal_finding looked, found;
    struct error err = {0};
    uint64_t before = disk_hash(disk);
    bool sound = recovery_examine(&disk->io, DISK_STORE, &looked, &err) == 0;
    if (recovery_finish(&disk->io, DISK_STORE, &found, &err) == 0) {
        struct journal_options options = {&disk->io, DISK_STORE, JOURNAL_READ, JOURNAL_LIMITS};
        struct journal *journal;
        bool plain = disk->seen.count == 1 && journal_open(&options, &journal, &err) == 0 &&
                     journal_close(journal, &err) == 0;
        assert(sound && plain);
    } else if (sound) {
        /* The journal asks for a longer file than the disk takes, or for a read-only one. */
        assert(err.code == ERROR_NO_SPACE || err.number == EACCES);
    } else {
        assert(disk_hash(disk) == before);
    }
    assert(looked.condition == found.condition && looked.commits == found.commits);
    error_clear(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct disk *pristine;
    if (pristine == NULL)
        pristine = crashed_disk();
    if (size == 0)
        return 0;
    struct disk *disk = disk_after_kill(pristine);
    disk_write = disk->io.write;
    disk->io.write = write_near;
    forge(disk, data, size);
    recover(disk);
    disk_free(disk);
    return 0;
}
