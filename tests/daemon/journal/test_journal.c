/* What the journal engine costs and refuses with its real limits, and that it reads format 1. */
#include "base/endian.h"
#include "base/hash.h"
#include "base/text.h"
#include "daemon/journal/journal.h"
#include "daemon/journal/recovery.h"
#include "tests/daemon/journal/image.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define BASE_LENGTH (3 * BLOCK + 100)

/* A disk with a plain file, and a count of what is done to it. */
static struct bench {
    struct disk *disk;
    struct io plain; /* the disk's own calls */
    struct image image;
    struct journal *journal;
    struct error err;
    uint64_t dice;
    struct cost {
        uint64_t file_bytes, journal_bytes, syncs, publishes;
    } cost;
} bench;

static ssize_t count_write(struct io *io, int fd, const void *bytes, size_t size, uint64_t offset)
{
    const struct inode *file = disk_find(bench.disk, DISK_STORE);
    bool to_file = file != NULL && bench.disk->descriptors.items[fd].inode == file->stat.inode;
    *(to_file ? &bench.cost.file_bytes : &bench.cost.journal_bytes) += size;
    if (to_file && offset == 0 && ((const char *)bytes)[STAMP_VERSION] != JOURNAL_MARK)
        bench.cost.publishes++;
    return bench.plain.write(io, fd, bytes, size, offset);
}

static void count_sync(void *context, const char *call)
{
    (void)context;
    bench.cost.syncs += strncmp(call, "sync", 4) == 0;
    bench.disk->calls = 0;
}

static int set_up(void **state)
{
    (void)state;
    bench = (struct bench){.disk = disk_new(1)};
    bench.image = image_random(&bench.dice, BASE_LENGTH, 0);
    disk_put(bench.disk, DISK_STORE, bench.image.bytes, bench.image.length);
    bench.plain = bench.disk->io;
    bench.disk->io.write = count_write;
    bench.disk->watch = count_sync;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    disk_free(bench.disk);
    image_free(&bench.image);
    error_clear(&bench.err);
    return 0;
}

static void succeeds(int result)
{
    if (result != 0)
        fail_msg("%s", bench.err.message);
}

static void fails_with(int result, enum error_code code, const char *words)
{
    assert_int_equal(result, -1);
    if (bench.err.code != code || strstr(bench.err.message, words) == NULL)
        fail_msg("%s: %s", error_name(bench.err.code), bench.err.message);
}

static int try_open(enum journal_mode mode)
{
    struct journal_options options = {&bench.disk->io, DISK_STORE, mode, JOURNAL_LIMITS};
    return journal_open(&options, &bench.journal, &bench.err);
}

static int try_commit(void)
{
    return journal_commit(bench.journal, false, &bench.err);
}

static void close_file(void)
{
    succeeds(journal_close(bench.journal, &bench.err));
}

/* `skew` is how far the memory is from the alignment that saves a copy. */
static void write_random(size_t size, uint64_t offset, size_t skew)
{
    char *memory = memory_blocks(size + BLOCK);
    char *bytes = memory + (offset + skew) % BLOCK;
    fill_randomly(&bench.dice, bytes, size);
    image_write(&bench.image, bytes, size, offset);
    succeeds(journal_write(bench.journal, bytes, size, offset, &bench.err));
    free(memory);
}

static void append(size_t size, size_t skew)
{
    write_random(size, bench.image.length, skew);
    image_make_stamp(bench.image.bytes, 0, bench.image.length);
    succeeds(journal_write(bench.journal, bench.image.bytes, STAMP_SIZE, 0, &bench.err));
}

static bool file_is(const char *path, const struct image *image)
{
    struct image file = image_of(bench.disk, path);
    bool equal = image_equals(&file, image);
    image_free(&file);
    return equal;
}

static void j2_a_large_append_is_written_once(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_UPDATE));
    const size_t sizes[] = {300 * KIB, MIB + 1, 11 * MIB + 4000};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        bench.cost = (struct cost){0};
        bench.disk->clock += 1;
        append(sizes[i / 2], i % 2);
        succeeds(try_commit());
        assert_true(file_is(DISK_STORE, &bench.image));
        assert_in_range(bench.cost.file_bytes, sizes[i / 2], sizes[i / 2] + 6 * BLOCK);
        assert_in_range(bench.cost.journal_bytes, 0, 6 * BLOCK);
    }
    close_file();
}

static void j2_a_large_overwrite_is_written_twice(void **state)
{
    (void)state;
    const size_t size = 20 * MIB;
    succeeds(try_open(JOURNAL_UPDATE));
    append(size, 0);
    succeeds(try_commit());
    bench.cost = (struct cost){0};
    write_random(size, 1000, 0);
    succeeds(try_commit());
    assert_true(file_is(DISK_STORE, &bench.image));
    assert_in_range(bench.cost.file_bytes, size, size + 6 * BLOCK);
    assert_in_range(bench.cost.journal_bytes, size, size + 6 * BLOCK);
    close_file();
}

static void j3_small_commits_cost_one_sync_and_are_published_once_a_second(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_UPDATE));
    append(BLOCK, 0);
    succeeds(try_commit());
    assert_true(file_is(DISK_STORE, &bench.image));
    bench.cost = (struct cost){0};
    for (int commits = 0; commits < 105; commits++) {
        bench.disk->clock += 0.1;
        append(BLOCK, 0);
        succeeds(try_commit());
    }
    assert_int_equal(bench.cost.publishes, 10);
    assert_int_equal(bench.cost.syncs, 105 + 4 * 10);
    assert_false(file_is(DISK_STORE, &bench.image));
    bench.disk->clock += journal_publish_delay(bench.journal);
    succeeds(journal_publish(bench.journal, &bench.err));
    assert_true(file_is(DISK_STORE, &bench.image));
    close_file();
}

static void an_open_costs_only_the_syncs_that_it_needs(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_UPDATE));
    close_file();
    assert_int_equal(bench.cost.syncs, 0);

    succeeds(try_open(JOURNAL_UPDATE));
    for (int commits = 0; commits < 3; commits++)
        succeeds(try_commit());
    close_file();
    assert_int_equal(bench.cost.syncs, 2);

    bench.cost = (struct cost){0};
    succeeds(try_open(JOURNAL_UPDATE));
    append(100, 0);
    succeeds(journal_commit(bench.journal, true, &bench.err));
    close_file();
    assert_int_equal(bench.cost.syncs, 8);
}

static void j6_a_replacement_waits_for_its_commit_and_keeps_owner_and_mode(void **state)
{
    (void)state;
    struct io_stat *old = &disk_find(bench.disk, DISK_STORE)->stat;
    old->mode = (old->mode & ~0777U) | 0660;
    old->user = 7;
    old->group = 8;
    struct image former = bench.image;
    bench.image = (struct image){0};
    succeeds(try_open(JOURNAL_REPLACE));
    append(MIB, 0);
    assert_true(file_is(DISK_STORE, &former));
    succeeds(try_commit());
    assert_true(file_is(DISK_STORE, &bench.image));
    close_file();
    const struct io_stat *now = &disk_find(bench.disk, DISK_STORE)->stat;
    assert_true(now != old && now->mode == old->mode && now->user == 7 && now->group == 8);
    assert_int_equal(bench.disk->seen.count, 1);
    image_free(&former);
}

static void a_file_whose_journal_is_moved_ends_at_its_last_commit(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_UPDATE));
    for (int commits = 0; commits < 2; commits++) {
        append(100, 0);
        succeeds(try_commit());
    }
    succeeds(journal_write(bench.journal, "x", 1, bench.image.length, &bench.err));
    assert_int_equal(bench.plain.rename(&bench.disk->io, DISK_JOURNAL, "/sim/moved", false), 0);
    fails_with(try_commit(), ERROR_REFUSED, "moved");
    close_file();
    assert_true(file_is(DISK_STORE, &bench.image));
}

static void a_timed_publish_waits_while_somebody_reads_the_file(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_UPDATE));
    append(100, 0);
    succeeds(try_commit());
    struct image copied = image_copy(&bench.image);
    append(100, 0);
    succeeds(try_commit());
    bench.disk->clock += 1;
    bench.disk->has_reader = true;
    succeeds(journal_publish(bench.journal, &bench.err));
    assert_true(file_is(DISK_STORE, &copied));
    assert_true(journal_publish_delay(bench.journal) > 0.5);
    bench.disk->has_reader = false;
    succeeds(journal_publish(bench.journal, &bench.err));
    assert_true(file_is(DISK_STORE, &bench.image));
    close_file();
    image_free(&copied);
}

static void what_cannot_be_done_is_refused(void **state)
{
    (void)state;
    succeeds(try_open(JOURNAL_READ));
    fails_with(journal_write(bench.journal, "x", 1, 0, &bench.err), ERROR_REFUSED, "for reading");
    close_file();
    succeeds(try_open(JOURNAL_UPDATE));
    fails_with(journal_write(bench.journal, "x", 1, JOURNAL_LENGTH_LIMIT, &bench.err), ERROR_LIMIT,
               "1 PiB");
    close_file();
    assert_true(file_is(DISK_STORE, &bench.image));

    disk_put(bench.disk, DISK_STORE, "some other kind of file", 23);
    fails_with(try_open(JOURNAL_UPDATE_OR_CREATE), ERROR_REFUSED, "not an HDF5 file");
    disk_find(bench.disk, DISK_STORE)->stat.mode &= ~0222U;
    assert_int_equal(try_open(JOURNAL_REPLACE), -1);
    assert_int_equal(bench.err.number, EACCES);
    assert_int_equal(bench.disk->seen.count, 1);
}

static struct image read_fixture(const char *name)
{
    const char *top = getenv("srcdir"); /* as `make check` sets it */
    char *path = text_format("%s/tests/fixtures/journal_1/%s", top != NULL ? top : ".", name);
    FILE *stream = fopen(path, "rb");
    struct image image = {0};
    image_resize(&image, MIB);
    if (stream == NULL) {
        fail_msg("%s: %s", path, strerror(errno));
    } else {
        image_resize(&image, fread(image.bytes, 1, image.length, stream));
        (void)fclose(stream);
    }
    free(path);
    return image;
}

/* Its log has two commits, with appended, spilled and logged blocks, and a cut. */
static struct image put_format_1(void)
{
    struct image file = read_fixture("crashed.h5");
    struct image journal = read_fixture("crashed.h5.journal");
    disk_put(bench.disk, DISK_STORE, file.bytes, file.length);
    disk_put(bench.disk, DISK_JOURNAL, journal.bytes, journal.length);
    image_free(&file);
    return journal;
}

static void a_journal_of_format_1_is_finished(void **state)
{
    (void)state;
    struct image journal = put_format_1();
    struct image recovered = read_fixture("recovered.h5");
    struct journal_finding finding;
    succeeds(recovery_finish(&bench.disk->io, DISK_STORE, &finding, &bench.err));
    assert_int_equal(finding.commits, 2);
    assert_true(file_is(DISK_STORE, &recovered));
    assert_int_equal(bench.disk->seen.count, 1);
    image_free(&journal);
    image_free(&recovered);
}

static void a_journal_of_a_later_format_is_left_alone(void **state)
{
    (void)state;
    struct image journal = put_format_1();
    store64(journal.bytes + 8, 2);
    store64(journal.bytes + 88, XXH3_64bits(journal.bytes, 88));
    disk_put(bench.disk, DISK_JOURNAL, journal.bytes, journal.length);
    fails_with(try_open(JOURNAL_REPLACE), ERROR_UNSUPPORTED, "format 2");
    assert_true(file_is(DISK_JOURNAL, &journal));
    image_free(&journal);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(j2_a_large_append_is_written_once),
        TEST(j2_a_large_overwrite_is_written_twice),
        TEST(j3_small_commits_cost_one_sync_and_are_published_once_a_second),
        TEST(an_open_costs_only_the_syncs_that_it_needs),
        TEST(j6_a_replacement_waits_for_its_commit_and_keeps_owner_and_mode),
        TEST(a_timed_publish_waits_while_somebody_reads_the_file),
        TEST(a_file_whose_journal_is_moved_ends_at_its_last_commit),
        TEST(what_cannot_be_done_is_refused),
        TEST(a_journal_of_format_1_is_finished),
        TEST(a_journal_of_a_later_format_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
