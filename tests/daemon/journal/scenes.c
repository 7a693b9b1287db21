#include "tests/daemon/journal/scenes.h"

#include "daemon/journal/journal.h"
#include "daemon/journal/recovery.h"
#include "tests/daemon/journal/image.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define MOVED "/sim/moved.h5"
#define POWER_CUTS 64 /* at each call */

static struct scene {
    struct disk *disk;
    struct journal *journal;
    struct error err;
    uint64_t dice;
    struct image latest;
    bool acknowledged;
    unsigned marked; /* how many crash states were */
    void (*judge)(struct disk *crashed);
} scene;

static void succeeds(int result)
{
    if (result != 0)
        fail_msg("%s", scene.err.message);
}

static void crash(void *context, const char *call)
{
    (void)context;
    (void)call;
    for (int i = 0; i <= POWER_CUTS; i++) {
        struct disk *crashed =
            i == 0 ? disk_after_kill(scene.disk) : disk_after_power_cut(scene.disk, &scene.dice);
        scene.judge(crashed);
        disk_free(crashed);
    }
}

static void open_file(void)
{
    struct journal_options options = {&scene.disk->io, DISK_STORE, JOURNAL_UPDATE_OR_CREATE,
                                      JOURNAL_LIMITS};
    succeeds(journal_open(&options, &scene.journal, &scene.err));
}

static void commit_random(uint64_t length, uint64_t superblock)
{
    image_free(&scene.latest);
    scene.latest = image_random(&scene.dice, length, superblock);
    succeeds(journal_write(scene.journal, scene.latest.bytes, length, 0, &scene.err));
    succeeds(journal_commit(scene.journal, false, &scene.err));
}

static bool shows_latest(const struct disk *disk, const char *path)
{
    struct image found = image_of(disk, path);
    bool equal = image_equals(&found, &scene.latest);
    image_free(&found);
    return equal;
}

static void end_scene(const char *path)
{
    succeeds(journal_close(scene.journal, &scene.err));
    assert_true(shows_latest(scene.disk, path));
    assert_int_equal(scene.disk->seen.count, 1);
    assert_int_equal(disk_find(scene.disk, path)->stat.mode & 0777, 0644);
    disk_free(scene.disk);
    image_free(&scene.latest);
}

/* Until the journal has followed, the file is left as it was. From its mark on, it needs that. */
static void judge_move(struct disk *crashed)
{
    const char *path = disk_find(crashed, MOVED) != NULL ? MOVED : DISK_STORE;
    struct image found = image_of(crashed, path);
    bool marked = image_is_marked(&found);
    image_free(&found);
    scene.marked += marked;
    if (!marked && !scene.acknowledged)
        return;
    succeeds(recovery_finish(&crashed->io, path, &(struct journal_finding){0}, &scene.err));
    assert_true(shows_latest(crashed, path));
}

void a_journal_follows_a_file_that_is_moved(void **state)
{
    (void)state;
    for (int commits_again = 0; commits_again <= 1; commits_again++) {
        scene = (struct scene){.disk = disk_new(1), .judge = judge_move};
        open_file();
        for (uint64_t blocks = 2; blocks <= 4; blocks++) /* the last is not published */
            commit_random(blocks * BLOCK + 5, 0);
        assert_int_equal(scene.disk->io.rename(&scene.disk->io, DISK_STORE, MOVED, false), 0);
        scene.disk->watch = crash;
        if (commits_again) {
            commit_random(5 * BLOCK, 0);
            scene.acknowledged = true;
            crash(NULL, "");
        }
        end_scene(MOVED);
        assert_true(scene.marked > 0);
    }
}

static void judge_filling(struct disk *crashed)
{
    struct image found = image_of(crashed, DISK_STORE);
    uint64_t superblock = image_superblock(&scene.latest);
    bool is_hdf5 = found.length > superblock + STAMP_VERSION &&
                   memcmp(found.bytes + superblock, "\211HDF", 4) == 0;
    if (is_hdf5 || scene.acknowledged)
        assert_true(image_begins_with(&found, &scene.latest));
    image_free(&found);
}

void an_empty_file_gets_its_signature_last(void **state)
{
    (void)state;
    for (uint64_t superblock = 0; superblock <= 2 * BLOCK; superblock += 2 * BLOCK) {
        scene = (struct scene){.disk = disk_new(1), .judge = judge_filling};
        struct io *io = &scene.disk->io;
        io->close(io, io->open(io, DISK_STORE, IO_WRITE | IO_CREATE));
        const struct inode *made = disk_find(scene.disk, DISK_STORE);
        open_file();
        assert_true(journal_is_new(scene.journal) && !journal_replaces(scene.journal));
        scene.disk->watch = crash;
        commit_random(superblock + 1500, superblock);
        scene.acknowledged = true;
        crash(NULL, "");
        assert_ptr_equal(disk_find(scene.disk, DISK_STORE), made);
        end_scene(DISK_STORE);
    }
}
